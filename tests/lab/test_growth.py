"""A cluster of one master and one node grows, loses hosts and shrinks. The tests share it, in this order."""

import pytest

from tests.lab.installs import installed_from
from tests.lab.rig import busybox, deployment, eventually, failed
from tests.lab.surroundings import blank_hosts, read_record


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """As on a cluster of thousands, most hosts are logged in to for each step."""
    with blank_hosts(1, 1, spare=3, SSH_KEPT_CONNECTIONS=1) as rig:
        rig.configure(CONTROLLER_MANAGER_EXTRA_ARGS="--node-monitor-grace-period=25s")
        rig.run(*installed_from("git", tmp_path_factory.mktemp("git"), rig), "up")
        rig.add_workload()
        yield rig


def test_adding_a_node_restarts_nothing_elsewhere(rig):
    starts = rig.starts([0, 1])
    rig.configure(NODES=rig.hosts(1, 2))
    rig.kbs("up")
    assert rig.restarted(starts) == set()
    assert rig.ready_nodes() == {"test-0", "test-1", "test-2"}


def test_one_master_grows_to_three(rig):
    rig.configure(MASTERS=rig.hosts(3, 0, 4))
    rig.kbs("up")
    assert rig.etcd_members(0) == {"10.77.0.11": "infra0", "10.77.0.14": "infra1", "10.77.0.15": "infra2"}
    rig.kbs("validate")
    rig.check_workload()


def test_the_first_master_is_destroyed_removed_and_replaced(rig):
    rig.lab.power_off(0)
    assert "still in the config" in rig.kbs("remove", "10.77.0.11", "--yes", status=1)
    with rig.nothing_changes([1, 2, 3, 4]), rig.configured(MASTERS=rig.hosts(0, 3)):
        assert "would lose quorum" in rig.kbs("remove", "test-4", "--yes", status=1)
    # A node that is to take its place waits for the next up, and one that SSH cannot reach is named.
    rig.sh(2, "systemctl stop ssh")
    with rig.configured(MASTERS=rig.hosts(3, 4, 1), NODES=rig.hosts(2)):
        output = rig.kbs("remove", "10.77.0.11", "--yes", status=1)
    for words in ("not touched", "10.77.0.12 is in MASTERS but still a node", "error: centos@10.77.0.13"):
        assert words in output
    rig.sh(2, "systemctl start ssh")
    rig.configure(MASTERS=rig.hosts(3, 4))
    assert set(rig.etcd_members(3)) == {"10.77.0.14", "10.77.0.15"}
    assert "test-0" not in rig.kubectl("get", "nodes")
    rig.check_workload()

    assert [member["pod_subnet"] for member in read_record(rig, 3)["retired"]] == ["172.16.0.0/24"]
    rig.lab.power_on(0)
    eventually(lambda: "test-0" in rig.kubectl("get", "nodes"))
    assert "kbs remove 10.77.0.11" in rig.kbs("plan", status=None)
    assert "and clean" in rig.kbs("remove", "10.77.0.11", "--yes")
    assert "test-0" not in rig.kubectl("get", "nodes") and read_record(rig, 3)["retired"] == []
    rig.configure(MASTERS=rig.hosts(3, 4, 0))
    rig.kbs("up")
    assert len(rig.etcd_members(0)) == 3
    rig.kbs("validate")
    rig.check_workload()


def test_a_wiped_master_with_its_old_address_is_replaced_as_a_member(rig):
    members = rig.etcd_members(0)
    rig.lab.wipe(4)
    starts = rig.starts([0, 3])
    assert "does not pass its gate" in rig.kbs("up", "--set", "ADMISSION_CONTROL=AlwaysDeny", status=1)
    assert rig.sh(4, "systemctl show -P ActiveState kube-apiserver") == "inactive"
    assert "kube-apiserver" not in {unit for _, unit in rig.restarted(starts)}
    rig.kbs("up")
    assert rig.etcd_members(4) == members
    assert "treasure" in rig.etcdctl(4, "get /registry/secrets/default/ --prefix --keys-only")
    rig.check_workload()


def test_a_host_missing_from_the_config_is_reported_and_left_alone(rig):
    rig.configure(MASTERS=rig.hosts(3, 4), NODES=rig.hosts(1))
    with rig.nothing_changes():
        assert "10.77.0.13 is in the cluster but not in the config" in rig.kbs("up")
        assert "no host of this cluster" in rig.kbs("remove", "10.77.0.99", "--yes", status=1)


def test_remove_stops_for_what_a_drain_would_destroy(rig):
    rig.pod("lonely", 2)
    cache = busybox("cache", "exec /bin/busybox sleep 1d")
    cache["spec"] |= {
        "volumes": [{"name": "scratch", "emptyDir": {}}],
        "nodeSelector": {"kubernetes.io/hostname": "test-2"},
    }
    rig.apply(deployment(cache))
    rig.kubectl("rollout", "status", "deployment/cache")
    with rig.nothing_changes():
        output = rig.kbs("remove", "test-2", "--yes", status=1)
    assert "default/lonely on test-2 has no controller" in output and "would lose its emptyDir scratch" in output
    assert "SchedulingDisabled" not in rig.kubectl("get", "nodes")


def test_a_live_master_and_a_node_are_removed_with_no_failed_write(rig):
    with rig.writer(1) as writes:
        rig.kbs("remove", "test-2", "test-0", "--yes", "--delete-emptydir-data", "--delete-unmanaged-pods")
    assert failed(writes) == []
    assert len(rig.etcd_members(3)) == 2
    assert rig.ready_nodes() == {"test-1", "test-3", "test-4"}
    assert rig.sh(2, "ls -A /opt /srv").split() == ["/opt:", "/srv:"]
    assert not list(rig.lab.cert_dir.glob("hosts/test-2/*"))
    rig.kbs("plan")
    rig.check_workload()


@pytest.mark.campaign
def test_two_masters_grow_to_five_and_a_node_becomes_one(rig):
    rig.configure(MASTERS=rig.hosts(3, 4, 0, 1, 2))
    rig.kbs("up")
    assert len(rig.etcd_members(2)) == 5
    rig.check_workload()
