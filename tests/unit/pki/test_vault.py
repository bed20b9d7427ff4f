from dataclasses import replace
from datetime import timedelta

import pytest

from bootstrap.errors import KbsError
from bootstrap.pki import certificates, store
from bootstrap.pki.certificates import Identity
from bootstrap.pki.vault import DROP, REISSUE, ROOTS, TRUST, Vault
from tests.unit.builder import NOW

YEAR = timedelta(days=365)
SERVER = Identity("web", "web", names=frozenset({"10.0.0.1", "web"}))
FRESH = Vault({}).with_roots(NOW)


def issued(vault=FRESH, identity=SERVER, now=NOW, **options):
    return vault.with_certificates([("", identity)], now, YEAR, **options)


def authorities(vault, name="ca.crt"):
    return certificates.parse(vault.shared[name])


def issuer(vault):
    return certificates.parse(vault.files["web.crt"])[0].issuer


def test_authorities_last_ten_years_and_the_rest_one():
    assert (authorities(FRESH)[0].not_valid_after_utc - NOW).days == 3653
    assert certificates.parse(issued().files["web.crt"])[0].not_valid_after_utc == NOW + YEAR


@pytest.mark.parametrize(
    ("change", "reissued"),
    [
        ({}, False),
        ({"now": NOW + timedelta(days=270)}, False),
        ({"now": NOW + timedelta(days=280)}, True),
        ({"now": NOW + 2 * YEAR}, True),
        ({"renew": True}, True),
        ({"identity": replace(SERVER, names=frozenset({"web"}))}, True),
        ({"identity": replace(SERVER, group="other")}, True),
        ({"identity": replace(SERVER, authority="etcd-ca")}, True),
    ],
)
def test_a_certificate_is_kept_while_it_fits(change, reissued):
    first = issued()
    assert (issued(first, **change) != first) == reissued


def test_of_two_certificates_that_fit_the_newer_is_kept():
    def pair(vault):
        return vault.files["web.crt"], vault.files["web.key"]

    later = NOW + timedelta(days=1)
    old, new, foreign = issued(), issued(now=later), issued(Vault({}).with_roots(NOW), now=later)
    for ours, theirs, kept in ((FRESH, old, old), (old, new, new), (new, old, new), (old, foreign, old)):
        assert pair(ours.adopting([("", SERVER, *pair(theirs))], later)) == pair(kept)
    assert old.adopting([("", SERVER, b"", b"")], later) == old


def test_a_rotation_trusts_both_then_reissues_then_drops():
    trust = issued(issued().rotating(NOW))
    old, new = authorities(trust)
    reissue = issued(trust.at_step(REISSUE))
    drop = issued(reissue.at_step(DROP))
    done = issued(drop.after_rotation())
    steps = (trust, reissue, drop, done)
    assert [authorities(vault) for vault in steps] == [[old, new], [old, new], [new], [new]]
    assert [issuer(vault) for vault in steps] == [old.subject, new.subject, new.subject, new.subject]
    assert done.shared == drop.shared and set(done.roots.files) == set(ROOTS)
    assert done.files["encryption.key"] == FRESH.files["encryption.key"]


def test_a_vault_owns_hosts_that_are_behind_it_in_a_rotation_and_none_ahead():
    trust = FRESH.rotating(NOW)
    steps = [FRESH, trust, trust.at_step(REISSUE), trust.at_step(DROP)]
    for index, vault in enumerate(steps):
        assert [vault.owns(other.root_checksums) for other in steps] == [n <= index for n in range(4)]
    assert [trust.after_rotation().owns(other.root_checksums) for other in steps] == [False, False, False, True]


def test_expired_authorities_are_replaced_in_one_step():
    late = NOW + 11 * YEAR
    with pytest.raises(KbsError, match="rotate-ca"):
        issued(now=late)
    assert (FRESH.rotating(NOW).step, FRESH.rotating(late).step) == (TRUST, DROP)
    assert issued(FRESH.rotating(late), now=late).owns(FRESH.root_checksums)


def test_a_rotation_goes_to_the_users_own_authority_but_not_to_a_spent_one():
    own = Vault({}).with_roots(NOW)
    for source, taken in ((own, True), (FRESH, False)):
        given = Vault({**FRESH.files, **{f"ca.next.{end}": source.files[f"ca.{end}"] for end in ("crt", "key")}})
        assert (authorities(given.rotating(NOW))[1] == authorities(source)[0]) == taken


def test_a_chain_in_any_order_is_published_but_not_trusted():
    other = Vault({}).with_roots(NOW)
    chained = Vault({**FRESH.files, "ca.crt": (other.files["ca.crt"] + FRESH.files["ca.crt"]).replace(b"\n", b"\r\n")})
    assert authorities(chained) == authorities(FRESH)
    assert authorities(chained, "ca-chain.crt") == authorities(FRESH) + authorities(other)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"ca.key": "etcd-ca.key"}, "not the key of ca.crt"),
        ({"ca.key": "ca.crt"}, "cannot be read"),
        ({"ca.crt": "web.crt", "ca.key": "web.key"}, "may not sign"),
        ({"etcd-ca.crt": "ca.crt", "etcd-ca.key": "ca.key"}, "have one key"),
    ],
)
def test_an_unfit_authority_is_refused(files, cause):
    sound = issued().files
    with pytest.raises(KbsError, match=cause):
        issued(Vault({**sound, **{name: sound[source] for name, source in files.items()}}))


def test_roots_travel_as_one_file_without_the_rest():
    rotating = issued().rotating(NOW)
    assert Vault.loads(rotating.dumps()) == rotating.roots and "web.key" not in rotating.roots.files
    assert [Vault.loads(text) for text in ("", "[]", '{"format": 1, "files": {}}')] == [None] * 3


def test_cert_dir_is_usable_wherever_the_end_of_a_rotation_is_cut_off(tmp_path, monkeypatch):
    drop = FRESH.rotating(NOW).at_step(DROP)
    store.save(tmp_path, drop, Vault({}))
    seen = []

    def noting(change):
        def changed(*arguments, **options):
            change(*arguments, **options)
            seen.append(store.load(tmp_path).shared)

        return changed

    for name in ("replace", "unlink"):
        monkeypatch.setattr(type(tmp_path), name, noting(getattr(type(tmp_path), name)))
    store.save(tmp_path, drop.after_rotation(), store.load(tmp_path))
    assert len(seen) > 12 and all(shared == drop.shared for shared in seen)
    assert {path.name for path in tmp_path.iterdir()} == {*ROOTS, "format", ".gitignore"}
    assert {path.stat().st_mode & 0o077 for path in (tmp_path, *tmp_path.iterdir())} == {0}


def test_a_newer_cert_dir_is_refused(tmp_path):
    (tmp_path / "format").write_text("2")
    with pytest.raises(KbsError, match="newer kbs"):
        store.load(tmp_path)


@pytest.mark.parametrize("made", [NOW - 11 * YEAR, NOW + YEAR])
def test_a_rotation_to_an_authority_that_is_not_valid_now_is_refused(made):
    own = Vault({}).with_roots(made)
    with pytest.raises(KbsError, match=r"ca\.next\.crt is valid only"):
        Vault({**FRESH.files, **{f"ca.next.{end}": own.files[f"ca.{end}"] for end in ("crt", "key")}}).rotating(NOW)


def test_a_users_key_with_no_certificate_is_refused():
    own = certificates.key_pem(certificates.new_key())
    with pytest.raises(KbsError, match=r"ca\.key has no ca\.crt"):
        Vault({"ca.key": own}).with_roots(NOW)
    with pytest.raises(KbsError, match=r"ca\.next\.key has no"):
        Vault({**FRESH.files, "ca.next.key": own}).rotating(NOW)


def test_keys_that_an_interrupted_run_left_are_kept():
    successor = {"ca.next.key": FRESH.rotating(NOW).files["ca.next.key"]}
    assert successor.items() < Vault({**FRESH.files, **successor}).rotating(NOW).files.items()
    keys = {name: content for name, content in FRESH.files.items() if name.endswith(".key")}
    resumed = issued(Vault(keys).with_roots(NOW))
    assert keys.items() < resumed.files.items()
    assert resumed.files["service-account.pub"] == FRESH.files["service-account.pub"]


@pytest.mark.parametrize("ignored", ["*.log", "*\n!*.key", "# keep *"])
def test_keys_are_not_put_where_git_would_take_them(tmp_path, ignored):
    (tmp_path / ".gitignore").write_text(ignored)
    stored = store.load(tmp_path)
    with pytest.raises(KbsError, match="gitignore"):
        store.save(tmp_path, stored.with_roots(NOW), stored)
    assert [path.name for path in tmp_path.iterdir()] == [".gitignore"]


@pytest.mark.parametrize("size", [0, 20])
@pytest.mark.parametrize("name", ROOTS)
def test_a_truncated_root_is_named(name, size):
    with pytest.raises(KbsError, match=name):
        issued(Vault({**FRESH.files, name: FRESH.files[name][:size]}).with_roots(NOW))
