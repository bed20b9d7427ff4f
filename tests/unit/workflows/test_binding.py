from dataclasses import replace

import pytest

from bootstrap.errors import KbsError
from bootstrap.pki import store
from bootstrap.pki.vault import Vault
from bootstrap.workflows import binding, keys
from tests.unit.builder import address, blank, live, settings

BUILT = live("m1", "n1 n2")
RECORD = BUILT.cluster.record
VAULT = keys.for_operator(BUILT.vault, BUILT.cluster.settings, RECORD)
BOUND = binding.get_binding(RECORD, settings())


def get_facts(names):
    return {address(name): blank(name) for name in names.split()}


def is_creation_allowed(bound, reached, unreachable=""):
    try:
        binding.check_creation(bound, settings(), get_facts(reached), get_facts(unreachable).keys())
    except KbsError:
        return False
    return True


@pytest.mark.parametrize(
    ("cleaned", "reached", "unreachable", "expected"),
    [
        pytest.param("", "m2", "", False, id="another cluster"),
        pytest.param("", "m1", "n1 n2", False, id="blank master, nodes unreachable"),
        pytest.param("", "m1 n1", "", False, id="a node is no longer listed"),
        pytest.param("", "m1 n1 n2", "n3", False, id="a node that a colleague added is unreachable"),
        pytest.param("", "m1 n1 n2", "", True, id="all reinstalled"),
        pytest.param("m1 n1", "m1 n1", "", False, id="down missed a node"),
        pytest.param("m1 n1 n2", "m1", "n1", True, id="after down"),
        pytest.param("m1 n1 n2", "m2 n3", "", False, id="another cluster after down"),
    ],
)
def test_creation(tmp_path, cleaned, reached, unreachable, expected):
    store.save(tmp_path, VAULT, Vault({}))
    binding.mark_cleaned(settings(CERT_DIR=tmp_path), RECORD, get_facts(cleaned))
    assert is_creation_allowed(binding.read_binding(store.load(tmp_path)), reached, unreachable) == expected


@pytest.mark.parametrize(
    ("names", "facts"),
    [
        ({"SSH_JUMP_HOST": "staging.test"}, get_facts("m1 n1 n2")),
        ({}, {f"{name}.staging.test": blank(name) for name in ("m1", "n1", "n2")}),
    ],
    ids=["another jump host", "other endpoints"],
)
def test_another_network_with_the_same_private_addresses_is_another_cluster(tmp_path, names, facts):
    store.save(tmp_path, VAULT, Vault({}))
    staging = settings(CERT_DIR=tmp_path, **names)
    with pytest.raises(KbsError):
        binding.check_creation(BOUND, staging, facts, ())
    assert binding.mark_cleaned(staging, None, facts) == []
    assert binding.read_binding(store.load(tmp_path)) == BOUND


def test_an_empty_cert_dir_or_one_with_only_the_users_ca_is_unbound(tmp_path):
    binding.mark_cleaned(settings(CERT_DIR=tmp_path / "missing"), RECORD, get_facts("m1"))
    assert not (tmp_path / "missing").exists()
    assert is_creation_allowed(binding.read_binding(VAULT.roots), "m2", "n3")


@pytest.mark.parametrize("content", [None, b"", b"\0" * 9, b"[]", b'{"format": 1}'])
def test_without_a_readable_file_the_binding_is_derived_from_the_certificates(content):
    files = {name: text for name, text in {**VAULT.files, store.BINDING: content}.items() if text is not None}
    assert binding.read_binding(Vault(files)) == replace(BOUND, jump_host=None)


def test_a_pulled_cert_dir_of_format_1_is_bound_by_its_kubeconfig():
    bound = binding.read_binding(Vault({**VAULT.roots.files, store.KUBECONFIG: VAULT.files[store.KUBECONFIG]}))
    assert bound == replace(BOUND, hosts=BOUND.hosts[:1], jump_host=None)


def test_a_newer_format_is_refused():
    with pytest.raises(KbsError, match="install a newer kbs"):
        binding.read_binding(Vault({store.BINDING: b'{"format": 2}'}))


def test_a_live_cluster_is_refused_only_if_another_has_taken_its_cert_dir():
    binding.check_live_cluster(replace(BOUND, cluster_id="earlier"), settings(), RECORD)
    other = replace(binding.get_binding(live("m2", "").cluster.record, settings()), cluster_id="other")
    with pytest.raises(KbsError, match="rotate-ca"):
        binding.check_live_cluster(other, settings(), RECORD)


def test_of_two_runs_that_create_keys_at_once_the_second_is_refused(tmp_path):
    store.save(tmp_path, VAULT, Vault({}))
    with pytest.raises(KbsError):
        store.save(tmp_path, Vault({"encryption.key": b"other"}), Vault({}))
    assert store.load(tmp_path).files["encryption.key"] == VAULT.files["encryption.key"]
