"""Lost keys, lost data and lost hosts. The tests share a cluster, in this order."""

import json
import re
import shutil
import zipfile

import pytest

from bootstrap.cluster import backup_file
from tests.lab.rig import Rig, eventually, service

PASSWORD = "never-shown-4711"


@pytest.fixture(scope="module")
def rig():
    """Its CA is an intermediate of the user's own, and its first certificates last a minute."""
    rig = Rig()
    try:
        rig.start(1, 1, spare=4, SUDO_PASSWORD=PASSWORD)
        rig.run(
            "bash",
            "-ec",
            f"""mkdir -p {rig.lab.cert_dir}; cd {rig.lab.home}
            new="openssl req -x509 -newkey rsa:2048 -nodes -days 900"
            $new -subj /CN=company -keyout root.key -out root.crt
            $new -subj /CN=branch -CA root.crt -CAkey root.key -keyout {rig.lab.cert_dir}/ca.key -out branch.crt
            $new -subj /O=system:masters/CN=stranger -CA root.crt -CAkey root.key -keyout other.key -out other.crt
            cat branch.crt root.crt >{rig.lab.cert_dir}/ca.crt""",
        )
        rig.kbs("up", "--set", "CERT_LIFETIME=1m")
        rig.add_workload()
        yield rig
    finally:
        rig.stop()


def test_expired_certificates_are_renewed_over_ssh_alone(rig):
    eventually(lambda: "expired at" in rig.kbs("validate", status=None))
    rig.kubectl("get", "nodes", status=1)
    # However often the last host fails, the master never gets its expired certificates back.
    obstacle = "/run/systemd/system/kubelet.service.d"
    rig.sh(1, f"mkdir {obstacle}; printf '[Service]\\nExecStartPre=false' >{obstacle}/x.conf; systemctl daemon-reload")
    for command in ("certs renew", "up"):
        assert "kubelet keeps exiting" in rig.kbs(*command.split(), status=1)
        rig.kubectl("get", "nodes")
    rig.sh(1, f"rm -r {obstacle}; systemctl daemon-reload")
    rig.kbs("up")
    rig.kbs("validate")
    rig.check_workload()


def test_the_users_intermediate_signs_and_its_root_lets_nobody_in(rig):
    home, url = rig.lab.home, "https://10.77.0.11:6443/api/v1/secrets"
    published = rig.file("published.crt", rig.get("configmap", "kube-root-ca.crt")["data"]["ca.crt"])
    assert (home / "root.crt").read_text() in published.read_text()
    as_stranger = ("--client-certificate", home / "other.crt", "--client-key", home / "other.key")
    alone = (
        "--kubeconfig=/dev/null",
        "--server",
        url.removesuffix("/api/v1/secrets"),
        "--certificate-authority",
        published,
    )
    assert "must be logged in" in rig.kubectl(*alone, *as_stranger, "get", "--raw=/api/v1/secrets", status=1)
    listed = json.loads(rig.kbs("certs", "list", "--output=json", quiet=True))
    assert {"CN=branch", "CN=system:node:test-1,O=system:nodes"} <= {each["subject"] for each in listed}


def test_a_deleted_cert_dir_is_pulled_and_nothing_restarts(rig):
    keys = {path.name: path.read_bytes() for path in rig.lab.cert_dir.glob("*.key") if path.name != "admin.key"}
    shutil.rmtree(rig.lab.cert_dir)
    starts = rig.starts([0, 1])
    rig.kbs("certs", "pull")
    assert {name: (rig.lab.cert_dir / name).read_bytes() for name in keys} == keys
    assert "nothing to change" in rig.kbs("up")
    assert rig.restarted(starts) == set()
    rig.check_workload()
    other = rig.file("other/encryption.key", "the only copy")
    assert "never overwrites" in rig.kbs("certs", "pull", "--set", f"CERT_DIR={other.parent}", status=1)


def test_a_report_holds_no_secret(rig):
    rig.kbs("report", path := rig.lab.home / "report.zip")
    with zipfile.ZipFile(path) as report:
        texts = {name: report.read(name).decode() for name in report.namelist()}
    assert "test-1" in texts["cluster/nodes.json"] and "ready to serve" in texts["hosts/10.77.0.11/logs/etcd.log"]
    assert "--etcd-servers" in texts["hosts/10.77.0.11/etc/systemd/system/kube-apiserver.service"]
    keys = rig.key_lines()
    for secret in (*keys, PASSWORD, "swordfish", "c3dvcmRmaXNo", "PRIVATE KEY"):
        assert [name for name, text in texts.items() if secret in text] == []
    assert "left alone" in rig.kbs("report", rig.lab.config, status=1)


def test_validate_reports_a_full_etcd_with_a_fix_that_works(rig):
    rig.kbs("up", "--set", quota := "ETCD_EXTRA_ARGS=--quota-backend-bytes=20000000")
    fill = "head -c 1000000 /dev/zero | tr '\\0' x | /opt/kubernetes/bin/etcdctl --cacert etcd-ca.crt"
    rig.sh(0, f"cd /srv/kubernetes; while {fill} --cert etcdctl.crt --key etcdctl.key put filler; do :; done")
    report = json.loads(rig.kbs("validate", "--set", quota, "--output=json", status=1, quiet=True))
    (problem,) = next(check for check in report["checks"] if check["name"] == "etcd")["problems"]
    assert "NOSPACE" in problem["what"] and "--quota-backend-bytes=40000000" in problem["next"]
    rig.kbs("up")
    for command in re.findall(r"(?:run|turn|one): ([^;]+)", problem["next"]):
        rig.sh(0, command)
    eventually(lambda: '"healthy"' in rig.kbs("validate", "--output=json", status=None, quiet=True))
    rig.check_workload()


def test_a_truncated_backup_is_refused_with_nothing_touched(rig):
    rig.kbs("backup", path := rig.lab.home / "good.backup")
    assert path.stat().st_mode & 0o777 == 0o600
    (short := rig.lab.home / "short.backup").write_bytes(path.read_bytes()[:-2000])
    with rig.nothing_changes([0, 1]):
        assert "cut short" in rig.kbs("restore", short, "--yes", status=1)


def test_after_a_restore_that_up_finishes_revisions_move_forward_and_services_are_the_backups(rig):
    address = rig.get("service", "web")["spec"]["clusterIP"]
    rig.kubectl("delete", "service/web", "secret/treasure")
    rig.apply(service("later", selector={"app": "web"}))
    later = rig.get("service", "later")
    said = rig.kbs("restore", rig.lab.home / "good.backup", "--yes", "--set", "SCHEDULER_EXTRA_ARGS=--nope", status=1)
    assert "earlier data is kept" in said and "the data is restored, but" in said
    rig.kbs("up")
    rig.check_workload()
    rig.kubectl("create", "configmap", "new")
    assert int(rig.get("configmap", "new")["metadata"]["resourceVersion"]) > int(later["metadata"]["resourceVersion"])
    assert rig.sh(1, f"curl -sm5 {address}") == "hello"
    assert later["spec"]["clusterIP"] + " " not in rig.sh(1, "nft list ruleset")
    assert rig.sh(0, "ls /var/lib/etcd/before-*/member").split() == ["snap", "wal"]


@pytest.mark.campaign
def test_down_saves_a_backup_which_brings_the_cluster_back_even_with_a_damaged_record(rig):
    rig.sh(0, "truncate -s0 /var/lib/kbs/record.json")
    backup = rig.kbs("down", "--yes").split()[-1]
    rig.kbs("restore", backup, "--yes")
    rig.check_workload()


@pytest.mark.campaign
def test_a_backup_alone_brings_the_cluster_up_on_blank_hosts(rig):
    rig.lab.power_off(0)
    rig.lab.power_off(1)
    shutil.rmtree(rig.lab.cert_dir)
    rig.configure(MASTERS=rig.hosts(2, 3, 4), NODES=rig.hosts(5))
    rig.kbs("restore", rig.lab.home / "good.backup", "--yes")
    assert len(rig.etcd_members(2)) == 3
    assert [node["metadata"]["name"] for node in rig.get("nodes")["items"]] == [f"test-{n}" for n in range(2, 6)]
    rig.check_workload()
    rig.kbs("validate")
    rig.kbs("plan")


@pytest.mark.campaign
def test_a_former_master_is_refused_and_a_member_is_not_removed_by_another_address(rig):
    rig.lab.power_on(0)
    rig.sh(5, "ip address add 10.77.0.99/24 dev eth0")
    try:
        with rig.nothing_changes([2, 3, 4, 5]):
            assert "kbs remove 10.77.0.11" in rig.kbs("up", "--set", f"MASTERS={rig.hosts(0, 2, 3, 4)}", status=1)
            alias = ("remove", "centos@10.77.0.99", "--yes", "--accept-new-host-keys")
            assert "is the cluster's host 10.77.0.16" in rig.kbs(*alias, status=1)
    finally:
        rig.lab.power_off(0)
        rig.sh(5, "ip address del 10.77.0.99/24 dev eth0")


@pytest.mark.campaign
def test_a_masters_own_snapshot_brings_back_a_cluster_that_lost_quorum(rig):
    assert "kbs-snapshot.timer" in rig.sh(2, "systemctl list-timers")
    rig.sh(2, "for turn in 1 2 3 4 5; do sleep 1; bash /opt/kubernetes/cfg/etcd-snapshot.sh; done")
    snapshots = sorted((rig.lab.root(2) / "var/lib/kbs/snapshots").iterdir())
    assert len(snapshots) == 4
    rig.lab.power_off(3)
    rig.lab.wipe(4)
    assert "kbs restore" in rig.kbs("up", status=1)
    rig.configure(MASTERS=rig.hosts(2), NODES=rig.hosts(4, 5))
    assert "member/snap/db" in rig.kbs("backup", rig.lab.home / "no-quorum.backup")
    rig.kbs("restore", snapshots[-1], "--yes")
    assert rig.ready_nodes() == {"test-2", "test-4", "test-5"}
    rig.check_workload()


@pytest.mark.campaign
def test_remove_saves_the_data_of_a_master_that_a_restore_dropped(rig):
    rig.lab.power_on(3)
    rig.kbs("remove", rig.lab.address(3), "--yes")
    (path,) = rig.lab.cert_dir.glob("backups/*-remove.backup")
    assert "test-3" in backup_file.read(path).read_content().node_names
