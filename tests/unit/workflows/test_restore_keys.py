import itertools
from pathlib import Path

import pytest

from bootstrap.cluster import layout
from bootstrap.cluster.backup_file import Backup
from bootstrap.cluster.record import Owner
from bootstrap.errors import KbsError
from bootstrap.pki import store
from bootstrap.pki.key_order import KeyLocation
from bootstrap.pki.vault import DROP, REISSUE, Vault
from bootstrap.workflows.restore_keys import archive_replaced_keys, choose_keys, collect_keys, merge_keys
from tests.unit.snapshots import FOREIGN, NEW, OLD, get_day, issue_admin, rotate_cas, supply_cas

EMPTY = Vault({})
TRUSTING = OLD.rotating(get_day(5))
FINISHED = issue_admin(TRUSTING.after_rotation(), 5)
# One user-supplied CA that is older than all others; kbs generates the other two.
BACKDATED = rotate_cas(supply_cas(FINISHED, -900, names=["ca"]), 20)
HISTORY = [OLD, TRUSTING, TRUSTING.at_step(REISSUE), TRUSTING.at_step(DROP), FINISHED, BACKDATED]
ALL_BACKDATED = rotate_cas(supply_cas(OLD, -900), 10)


def collect(stored=EMPTY, backup=None, hosts=None, nodes=None, backup_day=30):
    file = Backup(Path("file"), get_day(backup_day) if backup else None, "", roots=backup.roots if backup else None)
    certificate = hosts.files["admin.crt"].decode() if hosts else ""
    files = [{layout.ROOTS: hosts.dumps().decode(), f"{layout.CERTS}/kube-apiserver.crt": certificate}] if hosts else []
    return collect_keys(stored, file, files, [Owner("id", vault.root_checksums) for vault in (hosts, nodes) if vault])


def resolve(stored=EMPTY, preferred=None, **sources):
    return merge_keys(stored, choose_keys(collect(stored, **sources), preferred)).roots


def test_the_newest_keys_win_wherever_they_are():
    for indices in itertools.product(range(len(HISTORY)), repeat=3):
        stored, backup, hosts = (HISTORY[index] for index in indices)
        assert resolve(stored, backup=backup, hosts=hosts) == HISTORY[max(indices)].roots, indices


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        ({"backup": NEW}, NEW),
        ({"backup": OLD, "hosts": NEW}, NEW),
        ({"stored": OLD, "hosts": NEW}, NEW),
        # Certificates that were issued later do not make revoked CAs current.
        ({"stored": issue_admin(OLD, 40), "backup": NEW}, NEW),
        ({"stored": OLD, "backup": NEW, "preferred": KeyLocation.CERT_DIR}, NEW),
        # The nodes' marks show that the backup's rotation was completed.
        ({"backup": TRUSTING, "nodes": FINISHED}, TRUSTING.at_step(DROP)),
        # The keys that the hosts trust stay, as they were in use after the others.
        ({"stored": ALL_BACKDATED, "backup": OLD, "backup_day": 5, "nodes": ALL_BACKDATED}, ALL_BACKDATED),
        ({"stored": OLD, "hosts": ALL_BACKDATED}, ALL_BACKDATED),
        # The stale copy already had the next CAs, or the backup has both generations.
        ({"stored": (staged := supply_cas(OLD, -900)), "backup": (after := rotate_cas(staged, 10))}, after),
        ({"stored": after, "backup": staged.rotating(get_day(10))}, after),
        # The user's CAs did not exist yet when the others were in use.
        ({"stored": OLD, "backup": (recent := rotate_cas(supply_cas(OLD, 9), 10))}, recent),
    ],
)
def test_what_proves_that_keys_are_newer(sources, expected):
    assert resolve(**sources) == expected.roots


@pytest.mark.parametrize(("stored", "backup"), [(OLD, ALL_BACKDATED), (ALL_BACKDATED, OLD)])
def test_an_unknown_order_is_refused_until_the_user_names_the_newer_keys(stored, backup):
    with pytest.raises(KbsError) as raised:
        resolve(stored, backup=backup)
    for location, expected in ((KeyLocation.CERT_DIR, stored), (KeyLocation.BACKUP, backup)):
        assert f"--keys={location}" in raised.value.fix
        assert resolve(stored, location, backup=backup) == expected.roots


@pytest.mark.parametrize(
    "sources",
    [
        {"stored": FOREIGN, "backup": OLD},
        {"stored": FOREIGN, "hosts": OLD},
        {"backup": FOREIGN, "hosts": OLD},
        {"backup": FOREIGN, "nodes": OLD},
        {"stored": supply_cas(EMPTY, 0, suffix="", names=["ca"]), "backup": OLD},
        {},
    ],
)
def test_foreign_or_missing_keys_are_refused(sources):
    with pytest.raises(KbsError):
        collect(**sources)


def test_each_replaced_key_is_archived_once(tmp_path):
    stored = supply_cas(OLD, -900)
    for hosts, expected in ((OLD, [stored]), (FINISHED, [stored, FINISHED])):
        copies = collect(stored, backup=BACKDATED, hosts=hosts)
        vault = merge_keys(stored, choose_keys(copies, None))
        archives = list(map(store.load, archive_replaced_keys(tmp_path, stored, copies, vault)))
        assert [archive.roots for archive in archives] == [each.roots for each in expected]
        assert archives[0].files["ca.next.key"] == stored.files["ca.next.key"]
        assert "ca.next.key" not in vault.files
    assert archive_replaced_keys(tmp_path, NEW, collect(NEW, backup=OLD, hosts=NEW), NEW) == []
