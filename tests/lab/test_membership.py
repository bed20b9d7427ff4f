"""Which cluster a CERT_DIR, a host and an etcd member belong to. Each test has its own hosts."""

import json
import re
import shutil

import pytest

from tests.lab.rig import KBS, eventually
from tests.lab.surroundings import change_address, interrupt_kbs, read_record


def test_cert_dir_belongs_to_one_cluster_and_no_empty_cluster_takes_its_ca(blank):
    rig = blank(1, 1, spare=1)
    rig.kbs("up")
    rig.add_workload()
    staging = ("--config", shutil.copy(rig.lab.config, rig.lab.config.with_name("staging.env")))
    with staging[1].open("a") as file:
        file.write(f'MASTERS={rig.hosts(2)}\nNODES=""\nKUBE_ENABLE_CLUSTER_DNS=false\n')
    with rig.nothing_changes():
        for verb in ("plan", "up", "kubeconfig"):
            assert "set CERT_DIR in this config to a new directory" in rig.kbs(verb, *staging, status=1)
    rig.kbs("up", *staging, "--set", f"CERT_DIR={rig.lab.home / 'staging-certs'}")
    keys = "cd /srv/kubernetes; sha256sum ca.key service-account.key"
    assert not set(rig.sh(0, keys).splitlines()) & set(rig.sh(2, keys).splitlines())

    rig.kbs("backup", backup := rig.lab.home / "production.backup")
    rig.sh(1, "systemctl stop ssh")
    rig.lab.wipe(0)
    with rig.nothing_changes([1]):
        assert "kbs restore FILE" in rig.kbs("up", status=1)
        assert "kbs restore FILE" in rig.kbs("up", "--set", "NODES=", status=1)
    assert rig.sh(0, "ls -A /srv") == ""
    interrupt_kbs(rig, "unpacking", "restore", backup, "--yes")
    assert "kbs restore FILE" in rig.kbs("up", status=1)
    rig.sh(1, "systemctl start ssh")
    rig.kbs("restore", backup, "--yes")
    rig.check_workload()


@pytest.mark.campaign
def test_the_only_master_gets_a_new_address(blank):
    rig = blank(1, 1)
    rig.kbs("up")
    rig.add_workload()
    change_address(rig, 0, "10.77.0.11", "10.77.0.99")
    rig.configure(MASTERS="centos@10.77.0.99")
    rig.kbs("up", "--accept-new-host-keys")
    assert rig.etcd_members(0) == {"10.77.0.99": "infra0"}
    rig.check_workload()
    rig.kbs("validate")


@pytest.mark.campaign
def test_one_of_three_masters_gets_a_new_address_and_one_that_left_etcd_rejoins(blank):
    rig = blank(3, 0)
    rig.kbs("up")
    change_address(rig, 2, "10.77.0.13", "10.77.0.99")
    rig.configure(MASTERS=f"{rig.hosts(0, 1)} centos@10.77.0.99")
    rig.kbs("up", "--accept-new-host-keys")
    expected = {"10.77.0.11": "infra0", "10.77.0.12": "infra1", "10.77.0.99": "infra2"}
    assert rig.etcd_members(2) == expected

    # As kbs remove leaves a master if it is killed just after the member has left etcd.
    rig.sh(1, "systemctl disable --now kube-apiserver")
    member_id = next(line for line in rig.etcdctl(0, "member list").splitlines() if "infra1" in line).split(",")[0]
    eventually(lambda: "removed" in rig.etcdctl(0, f"member remove {member_id} || true"))
    rig.kbs("up")
    assert rig.etcd_members(1) == expected
    assert len(read_record(rig)["voters"]) == 3
    rig.kbs("validate")


@pytest.mark.campaign
def test_a_master_that_dies_while_it_joins_is_removed(blank):
    rig = blank(1, 0, spare=2, PROCESS_CHECK_TIMEOUT=30)
    rig.kbs("up")
    rig.configure(MASTERS=rig.hosts(0, 1, 2))
    with rig.spawn(KBS, "up") as process:
        joining = (line for line in process.stdout if "joining etcd" in line)
        survivor, dead = (1, 2) if "10.77.0.12" in next(joining) else (2, 1)
        rig.lab.power_off(dead)
        process.stdout.read()
    assert "kbs remove" in rig.kbs("up", status=1)
    rig.configure(MASTERS=rig.hosts(0, survivor))
    rig.kbs("remove", rig.lab.address(dead), "--yes")
    assert set(rig.etcd_members(0)) == {rig.lab.address(0), rig.lab.address(survivor)}
    rig.kbs("validate")


@pytest.mark.campaign
def test_up_fails_during_a_corruption_alarm_and_its_advice_replaces_the_member(blank):
    rig = blank(3, 0)
    rig.kbs("up")
    member_id = json.loads(rig.etcdctl(2, "endpoint status -wjson"))[0]["Status"]["header"]["member_id"]
    request = json.dumps({"action": "ACTIVATE", "memberID": str(member_id), "alarm": "CORRUPT"})
    # etcd's HTTP gateway is the only client that can raise an alarm.
    credentials = "--cacert etcd-ca.crt --cert etcdctl.crt --key etcdctl.key"
    rig.sh(0, f"cd /srv/kubernetes; curl -fsS {credentials} https://127.0.0.1:2379/v3/maintenance/alarm -d '{request}'")
    (problem,) = json.loads(rig.kbs("up", "--output=json", status=1, quiet=True))["problems"]
    for index, command in zip((2, 0), re.findall(r"(?:run|one): ([^;]+)", problem["next"]), strict=True):
        rig.sh(index, command)
    rig.kbs("up")
    assert len(rig.etcd_members(2)) == 3
    rig.kbs("validate")


@pytest.mark.campaign
def test_a_larger_quota_is_rolled_out_during_the_alarm_even_if_the_run_is_killed(blank):
    rig = blank(3, 0, ETCD_EXTRA_ARGS="--quota-backend-bytes=20000000")
    rig.kbs("up")
    put = "/opt/kubernetes/bin/etcdctl --cacert etcd-ca.crt --cert etcdctl.crt --key etcdctl.key put filler"
    rig.sh(0, f"cd /srv/kubernetes; while head -c 1000000 /dev/zero | tr '\\0' x | {put}; do :; done")
    for verb in (["up"], ["certs", "renew"], ["reboot", "--yes"]):
        assert "--quota-backend-bytes=40000000" in rig.kbs(*verb, status=1)
    rig.configure(ETCD_EXTRA_ARGS="--quota-backend-bytes=40000000")
    interrupt_kbs(rig, "passed its gate", "up")
    rig.kbs("up")
    rig.kubectl("create", "configmap", "after-the-alarm")
