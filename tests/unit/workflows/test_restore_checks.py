from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

from bootstrap.cluster.backup_file import Backup
from bootstrap.cluster.etcd_copies import DataCopy, sort_newest_first
from bootstrap.errors import KbsError
from bootstrap.rollout.older_pods import mounts_secret
from bootstrap.workflows.orphaned_nodes import parse_api_addresses
from bootstrap.workflows.restore_checks import check_network, check_origin, check_quota, check_version
from tests.unit.builder import address, live, settings
from tests.unit.snapshots import FOREIGN, NEW, OLD, build_content

BARE = Backup(Path("snapshot.db"), None, "")


def expect(is_accepted):
    return nullcontext() if is_accepted else pytest.raises(KbsError)


@pytest.mark.parametrize(
    ("saved_with", "options", "uid_matches", "is_accepted"),
    [
        (NEW, {}, [True], True),
        (OLD, {}, [], True),
        (OLD, {"secrets": False}, [False, True], True),
        (OLD, {"secrets": False}, [], True),
        (OLD, {"node": "replaced"}, [True], True),
        # The cluster was recreated on the same hosts with the same keys.
        (NEW, {"secrets": False}, [False], True),
        (FOREIGN, {}, [], False),
        (FOREIGN, {}, [True], False),
        (FOREIGN, {"secrets": False}, [False], False),
        (FOREIGN, {"secrets": False, "node": "other"}, [], False),
        # Two clusters that share a CERT_DIR.
        (NEW, {"node": "staging"}, [False], False),
    ],
)
def test_whose_snapshot_it_is(saved_with, options, uid_matches, is_accepted):
    copies = [DataCopy(None, "path", 0, has_cluster_uid) for has_cluster_uid in uid_matches]
    with expect(is_accepted):
        check_origin(BARE, build_content(saved_with, **options), [NEW], copies, {"m1"})


def test_a_snapshot_without_kubernetes_objects_is_refused():
    with pytest.raises(KbsError):
        check_origin(BARE, replace(build_content(NEW), values={}), [NEW], [], {"m1"})


@pytest.mark.parametrize(
    ("subnet", "service_range", "is_accepted"),
    [
        ("172.16.5.0/24", "192.168.3.0/24", True),
        ("10.9.0.0/24", "192.168.3.0/24", False),
        ("172.16.5.0/24", "10.96.0.0/16", False),
    ],
)
def test_the_address_ranges_must_fit(subnet, service_range, is_accepted):
    with expect(is_accepted):
        check_network(BARE, build_content(NEW, subnet=subnet), settings(SERVICE_CLUSTER_IP_RANGE=service_range))


@pytest.mark.parametrize(
    ("saved", "is_accepted"), [("v1.33.0", False), ("v1.34.9", True), ("v1.35.9+x", True), ("v1.36.0", False)]
)
def test_kubernetes_must_be_the_snapshots_minor_version_or_the_next(saved, is_accepted):
    versions = replace(live().cluster.versions, kubernetes="1.35.1")
    with expect(is_accepted):
        check_version(BARE, build_content(NEW, version=saved), versions)


def test_the_suggested_quota_fits():
    with pytest.raises(KbsError, match="--quota-backend-bytes=198 "):
        check_quota(99, 100)
    check_quota(99, 198)


def test_copies_are_ordered_by_revision_unless_one_is_unknown():
    stale, current = DataCopy(None, "stale", 20, revision=1), DataCopy(None, "current", 10, revision=2)
    assert sort_newest_first([stale, current]) == [current, stale]
    unknown = replace(stale, revision=None)
    assert sort_newest_first([current, unknown]) == [unknown, current]


@pytest.mark.parametrize("masters", ["m1", "m1 m2 m3"])
def test_a_nodes_files_name_its_masters(masters):
    texts = [
        file.content.decode()
        for path, file in live(masters).files("n1").items()
        if path.endswith(("kubelet.kubeconfig", "haproxy.cfg"))
    ]
    assert parse_api_addresses(texts) == set(map(address, masters.split()))


@pytest.mark.parametrize(
    ("volume", "expected"),
    [
        ({"secret": {"secretName": "token"}}, True),
        ({"projected": {"sources": [{"configMap": {"name": "other"}}, {"secret": {"name": "token"}}]}}, True),
        ({"secret": {"secretName": "other"}}, False),
        ({"configMap": {"name": "token"}}, False),
    ],
)
def test_which_pods_read_the_ca_from_a_token_secret(volume, expected):
    pod = {"metadata": {"namespace": "default"}, "spec": {"volumes": [volume]}, "status": {}}
    assert mounts_secret(pod, {"default/token"}) is expected
