"""Changing and damaging a cluster of three masters and three nodes. The tests share it, in this order."""

import json
import random
import signal
import time
from datetime import datetime
from itertools import pairwise

import pytest

from tests.lab.rig import KBS, cluster, eventually, failed

API_SERVERS = {(index, "kube-apiserver") for index in range(3)}


@pytest.fixture(scope="module")
def rig():
    with cluster(3, 3) as rig:
        yield rig


def context(rig, master):
    return f"--context={rig.kubectl('config', 'current-context').strip()}-test-{master}"


def pull_policy(rig, master):
    run = ("run", "probe", "--image=x:1", "--dry-run=server", "--output=json")
    return json.loads(rig.kubectl(context(rig, master), *run))["spec"]["containers"][0]["imagePullPolicy"]


def wait_for_line(process, text):
    assert any(text in line for line in process.stdout)


def test_it_works_and_order_does_not_matter(rig):
    assert len(rig.ready_nodes()) == 6
    rig.check_pods_talk(server=3, client=5)
    rig.run("bash", "-c", f'source "$KBS_CONFIG" && {KBS} validate')
    with rig.nothing_changes(), rig.configured(MASTERS=rig.hosts(2, 0, 1), NODES=rig.hosts(5, 3, 4)):
        assert "nothing to change" in rig.kbs("up")
    assert rig.etcd_members(0) == {f"10.77.0.1{n + 1}": f"infra{n}" for n in range(3)}


def test_an_admission_change_reaches_every_api_server_and_no_write_fails(rig):
    starts = rig.starts()
    with rig.configured(ADMISSION_CONTROL="AlwaysPullImages"):
        assert "strand" in rig.kbs("plan", status=2)
        with rig.writer(3) as writes:
            rig.kbs("redeploy", "masters")
    assert failed(writes) == []
    assert [pull_policy(rig, master) for master in range(3)] == ["Always"] * 3
    assert rig.restarted(starts) == API_SERVERS
    rig.kbs("validate")
    rig.configure(ADMISSION_CONTROL="AlwaysPullImages")


def test_a_misspelt_plugin_changes_nothing(rig):
    with rig.nothing_changes():
        assert "did you mean" in rig.kbs("redeploy", "masters", "--set", "ADMISSION_CONTROL=LimitRange", status=1)


@pytest.mark.parametrize(
    ("setting", "why"),
    [("ADMISSION_CONTROL=AlwaysDeny", "denying all"), ("APISERVER_EXTRA_ARGS=--nope", "unknown flag: --nope")],
)
def test_a_bad_setting_is_tried_on_one_master_and_undone(rig, setting, why):
    with rig.nothing_changes([1, 2, 3, 4, 5]):
        output = rig.kbs("redeploy", "masters", "--set", setting, status=1)
    assert why in output and "undone on centos@10.77.0.11," in output
    assert pull_policy(rig, 0) == "Always"
    rig.kbs("plan")


@pytest.mark.campaign
def test_a_failure_on_a_later_master_puts_back_the_earlier_ones(rig):
    rig.sh(0, "touch /etc/only-here")
    output = rig.kbs(
        "up",
        "--set",
        "SCHEDULER_EXTRA_ARGS=--log-flush-frequency=3s",
        "--set",
        "APISERVER_EXTRA_ARGS=--token-auth-file=/etc/only-here",
        status=1,
    )
    assert "10.77.0.12: kube-apiserver keeps exiting" in output
    assert "undone on centos@10.77.0.12, centos@10.77.0.11," in output
    rig.kbs("plan")


def test_a_second_run_is_told_who_holds_the_lock_and_ctrl_c_stops_cleanly(rig):
    rig.configure(ADMISSION_CONTROL=None)
    with rig.spawn(KBS, "redeploy", "masters") as first:
        wait_for_line(first, "restarting kube-apiserver")
        assert f"(kbs redeploy, pid {first.pid})" in rig.kbs("up", status=1)
        first.send_signal(signal.SIGINT)
        rest = first.stdout.read()
    assert first.returncode == 1 and "interrupted" in rest and "Traceback" not in rest
    rig.kbs("up")
    assert [pull_policy(rig, master) for master in range(3)] == ["IfNotPresent"] * 3


@pytest.mark.campaign
def test_a_frozen_run_loses_the_lock_and_then_changes_nothing(rig):
    with rig.spawn(KBS, "redeploy", "masters", "--set", "APISERVER_EXTRA_ARGS=--event-ttl=2h") as frozen:
        wait_for_line(frozen, "restarting kube-apiserver")
        frozen.send_signal(signal.SIGSTOP)
        try:
            eventually(lambda: "is up" in rig.kbs("up", status=None))
        finally:
            files = rig.files()
            frozen.send_signal(signal.SIGCONT)
        frozen.stdout.read()
    assert frozen.returncode == 1
    assert rig.files() == files


def test_up_brings_back_etcd_stopped_on_all_masters(rig):
    for index in range(3):
        rig.halt(index, "etcd")
    assert "no quorum" in rig.kbs("validate", status=1)
    rig.kbs("up")
    rig.kubectl("create", "configmap", "after-the-outage")
    eventually(lambda: "is healthy" in rig.kbs("validate", status=None))


@pytest.mark.parametrize("dead", [0, *(pytest.param(index, marks=pytest.mark.campaign) for index in (1, 2))])
def test_any_one_master_can_be_lost(rig, dead):
    alive = [index for index in range(3) if index != dead]
    plugin, policy = ("LimitRanger", "IfNotPresent") if dead % 2 else ("AlwaysPullImages", "Always")
    with rig.writer(3) as writes:
        rig.lab.power_off(dead)
        cut = time.time()
        assert f"{rig.lab.address(dead)}: cannot connect" in rig.kbs("validate", status=2)
        files, starts = rig.files(alive), rig.starts(alive)
        assert "lose quorum" in rig.kbs("up", "--set", "ETCD_EXTRA_ARGS=--log-level=warn", status=1)
        assert rig.files(alive) == files
        # A leader that loses its lease in the outage exits by design.
        assert {unit for _, unit in rig.restarted(starts)} <= {"kube-controller-manager", "kube-scheduler"}
        time.sleep(max(0, cut + 16 - time.time()))
    successes = [cut, *(when for when, result in writes if result == "ok")]
    assert max(later - earlier for earlier, later in pairwise(successes)) < 15
    assert [when for when, _ in failed(writes) if when > cut + 15] == []

    assert rig.lab.address(dead) in rig.kbs("up", "--set", f"ADMISSION_CONTROL={plugin}", status=1).split("error:")[1]
    assert [pull_policy(rig, master) for master in alive] == [policy] * 2
    # A node stays Ready for as long as it renews its lease.
    leases = rig.get(context(rig, alive[0]), "leases", "--namespace=kube-node-lease")["items"]
    renewed = {each["metadata"]["name"]: datetime.fromisoformat(each["spec"]["renewTime"]) for each in leases}
    assert [name for name, when in renewed.items() if when.timestamp() < cut + 15] == [f"test-{dead}"]
    rig.lab.power_on(dead)
    rig.kbs("up", "--set", f"ADMISSION_CONTROL={plugin}")
    assert pull_policy(rig, dead) == policy


@pytest.mark.campaign
def test_a_redeploy_killed_at_any_moment_is_finished_by_the_next_up(rig):
    moments = random.Random(3)
    for turn in range(10):
        plugin, policy = ("AlwaysPullImages", "Always") if turn % 2 else ("LimitRanger", "IfNotPresent")
        rig.configure(ADMISSION_CONTROL=plugin)
        with rig.spawn(KBS, "redeploy", "masters") as doomed:
            time.sleep(moments.uniform(0.5, 18))
            doomed.kill()
        rig.kbs("up")
        assert [pull_policy(rig, master) for master in range(3)] == [policy] * 3
        rig.kbs("plan")


def test_validate_notices_a_master_that_serves_another_etcd_cluster(rig):
    rig.etcdctl(2, "snapshot save /root/own.db")
    alone = "--name infra2 --initial-cluster infra2=https://10.77.0.13:2380 --initial-cluster-token other"
    alone += " --initial-advertise-peer-urls https://10.77.0.13:2380"
    rig.halt(2, "kube-apiserver etcd")
    rig.sh(2, "rm -r /var/lib/etcd")
    rig.sh(2, f"/opt/kubernetes/bin/etcdutl snapshot restore /root/own.db --data-dir /var/lib/etcd {alone}")
    rig.sh(2, "systemctl start etcd")
    assert "serve different etcd clusters" in rig.kbs("validate", status=1)
