"""Restore keeps the newest keys and refuses foreign data; down keeps the last copy. Host 2 is a blank spare."""

import base64
import os
import re
import shlex
import shutil

import pytest

from bootstrap.cluster import backup_file
from tests.lab.rig import KBS, cluster, eventually

SNAPSHOTS = "var/lib/kbs/snapshots"
TOKEN_SECRET = {
    "apiVersion": "v1",
    "kind": "Secret",
    "type": "kubernetes.io/service-account-token",
    "metadata": {"name": "legacy", "annotations": {"kubernetes.io/service-account.name": "default"}},
}


@pytest.fixture(scope="module")
def rig():
    with cluster(1, 1, spare=1) as rig:
        rig.add_workload()
        rig.apply(TOKEN_SECRET)
        yield rig


def save_backup(rig, name):
    rig.kbs("backup", path := rig.lab.home / name)
    return path


def save_snapshot(rig, name, index=0):
    rig.sh(index, "systemctl start kbs-snapshot")
    return shutil.copy(max((rig.lab.root(index) / SNAPSHOTS).glob("*Z.db")), rig.lab.home / name)


def parse_restore_arguments(output):
    """Returns the arguments of the last `kbs restore` command that `output` suggests."""
    return ["restore", *shlex.split(re.findall(r"kbs restore (\S*/\S+)", output)[-1]), "--yes"]


def decline_prompt(rig, *arguments):
    keyboard, terminal = os.openpty()
    try:
        os.write(keyboard, b"n\n")
        with rig.spawn(KBS, *arguments, stdin=terminal) as process:
            return process.communicate(timeout=120)[0]
    finally:
        os.close(keyboard)
        os.close(terminal)


def list_config_maps(rig):
    return {item["metadata"]["name"] for item in rig.get("configmaps")["items"]}


def read_cas(directory):
    return {name: (directory / f"{name}.crt").read_text() for name in ("ca", "front-proxy-ca", "etcd-ca")}


def assert_trusts_only(rig, cas):
    assert read_cas(rig.lab.cert_dir) == cas
    assert {name: (rig.lab.root(0) / f"srv/kubernetes/{name}.crt").read_text() for name in cas} == cas
    data = rig.get("configmap", "-n", "kube-system", "extension-apiserver-authentication")["data"]
    assert (data["client-ca-file"], data["requestheader-client-ca-file"]) == (cas["ca"], cas["front-proxy-ca"])
    copies = rig.get("configmaps", "--all-namespaces", "--field-selector=metadata.name=kube-root-ca.crt")["items"]
    assert {copy["data"]["ca.crt"] for copy in copies} == {cas["ca"]}
    assert base64.b64decode(rig.get("secret", "legacy")["data"]["ca.crt"]).decode() == cas["ca"]
    rig.check_workload()


def test_restore_keeps_the_cas_of_a_rotation_whichever_side_has_them(rig):
    # The pod keeps the CA that it saw at its start, as most clients do.
    rig.pod("reader", 1, "/bin/busybox cat /var/run/secrets/*/serviceaccount/ca.crt; exec /bin/busybox sleep 1d")
    old_snapshot = save_snapshot(rig, "old.db")
    stale = shutil.copytree(rig.lab.cert_dir, rig.lab.home / "stale-certs")
    rig.kubectl("delete", "pod", "reader")
    rig.kbs("certs", "rotate-ca", "--yes", "--restart-pods")
    new_cas, new_backup = read_cas(rig.lab.cert_dir), save_backup(rig, "new.backup")

    def install_stale_cert_dir():
        shutil.rmtree(rig.lab.cert_dir)
        shutil.copytree(stale, rig.lab.cert_dir)

    # Only the hosts have the new keys.
    install_stale_cert_dir()
    rig.kbs("restore", old_snapshot, "--yes")
    assert_trusts_only(rig, new_cas)
    assert (
        eventually(lambda: re.search(r"(?s)-----BEGIN.*", rig.kubectl("logs", "reader", status=None)))[0]
        == new_cas["ca"]
    )
    (archive,) = (rig.lab.cert_dir / "backups").glob("*-replaced-keys")
    assert (archive / "ca.key").read_bytes() == (stale / "ca.key").read_bytes()

    # Only the backup has them.
    rig.kbs("down", "--yes", "--no-backup")
    install_stale_cert_dir()
    rig.kbs("restore", new_backup, "--yes")
    assert_trusts_only(rig, new_cas)


@pytest.mark.campaign
def test_a_backup_from_an_unfinished_rotation_restores_before_and_after_its_end(rig):
    # The workload's older pods stop the rotation after its first step.
    rig.kbs("certs", "rotate-ca", "--yes", status=1)
    backup = save_backup(rig, "rotating.backup")
    assert "kbs certs rotate-ca" in rig.kbs("restore", backup, "--yes")
    rig.kbs("certs", "rotate-ca", "--yes", "--restart-pods")
    new_cas = read_cas(rig.lab.cert_dir)
    rig.kbs("restore", backup, "--yes")
    assert_trusts_only(rig, new_cas)


def test_a_running_cluster_is_not_restored_onto_other_hosts_nor_its_nodes_cleaned(rig):
    backup, empty = save_backup(rig, "production.backup"), rig.lab.home / "empty-certs"
    with rig.configured(MASTERS=rig.hosts(2), NODES=""), rig.nothing_changes():
        assert rig.lab.address(0) in rig.kbs("restore", backup, "--yes", status=1).split("error:")[1]
        rig.kbs("restore", backup, "--yes", "--set", f"CERT_DIR={empty}", status=1)
        rig.kbs("down", "--yes", "--set", f"CERT_DIR={empty}", "--set", f"NODES={rig.hosts(1)}", status=1)
    assert not empty.exists()


def test_data_of_another_cluster_is_refused_before_anything_stops(rig):
    other = {"MASTERS": rig.hosts(2), "NODES": "", "CERT_DIR": rig.lab.home / "other-certs"}
    try:
        with rig.configured(**other, ENABLE_CLUSTER_DNS="false"):
            rig.kbs("up")
            paths = [save_snapshot(rig, "other.db", 2), save_backup(rig, "other.backup")]
        with rig.nothing_changes([0, 1]):
            for path in paths:
                assert "another cluster" in rig.kbs("restore", path, "--yes", status=1)
    finally:
        with rig.configured(**other):
            rig.kbs("down", "--yes", "--no-backup")


def test_manifests_that_up_would_refuse_are_refused_before_anything_stops(rig):
    backup = save_backup(rig, "manifests.backup")
    text = "{apiVersion: v1, kind: ConfigMap, metadata: {namespace: kube-system, name: coredns}}"
    manifest = rig.file("manifests/dns.yaml", text)
    with rig.configured(MANIFESTS_DIR=manifest.parent), rig.nothing_changes([0, 1]):
        assert str(manifest) in rig.kbs("restore", backup, "--yes", status=1)


def test_pruning_keeps_the_snapshots_from_before_a_loss_of_the_keyspace(rig):
    snapshot, directory = save_snapshot(rig, "pruned.db"), rig.lab.root(0) / SNAPSHOTS
    for year in range(2001, 2006):
        shutil.copy(snapshot, directory / f"{year}0101T000000Z.db")
    kept = {directory / "20000101T000000Z.db", directory / "0-the-users.db"}
    for path in kept:
        path.write_text("has no UID of this cluster")
    rig.sh(0, "systemctl start kbs-snapshot")
    assert kept < set(directory.iterdir()) and len(set(directory.iterdir()) - kept) == 4
    for path in kept:
        path.unlink()


def test_a_failed_restore_names_a_command_that_rolls_it_back(rig):
    snapshot = save_snapshot(rig, "rollback.db")
    os.utime(snapshot, (0, 0))
    prompt = decline_prompt(rig, "restore", snapshot)
    assert f"{backup_file.read(snapshot).read_content().time:%Y-%m-%d %H:%M}" in prompt and "1970" not in prompt
    rig.kubectl("create", "configmap", "after-snapshot")
    output = rig.kbs("restore", snapshot, "--yes", "--set", "APISERVER_EXTRA_ARGS=--nope", status=1)
    rig.kbs(*parse_restore_arguments(output))
    assert "after-snapshot" in list_config_maps(rig)
    rig.check_workload()


def test_a_backup_with_the_nospace_alarm_restores_to_a_writable_cluster(rig):
    etcdctl = "/opt/kubernetes/bin/etcdctl --cacert etcd-ca.crt --cert etcdctl.crt --key etcdctl.key"
    with rig.configured(ETCD_EXTRA_ARGS="--quota-backend-bytes=20000000"):
        rig.kbs("up")
        rig.sh(0, f"cd /srv/kubernetes; while head -c 1000000 /dev/zero | {etcdctl} put filler/$n; do n+=x; done")
        backup = rig.lab.home / "full.backup"
        assert "NOSPACE" in rig.kbs("backup", backup)
    with rig.configured(ETCD_EXTRA_ARGS="--quota-backend-bytes=10000000"), rig.nothing_changes([0, 1]):
        refusal = rig.kbs("restore", backup, "--yes", status=1)
    # A blank master has no etcd binary yet with which to clear the alarm.
    rig.kbs("down", "--yes", "--no-backup")
    rig.kbs(
        "restore", backup, "--yes", "--set", f"ETCD_EXTRA_ARGS={re.search(r'--quota-backend-bytes=\d+', refusal)[0]}"
    )
    assert rig.etcdctl(0, "alarm list") == ""
    rig.kubectl("create", "configmap", "writable")
    rig.etcdctl(0, "del --prefix filler/")


def test_down_saves_the_newest_copy_of_a_broken_etcd_and_can_be_run_again(rig):
    rig.kubectl("create", "configmap", "in-snapshot")
    save_snapshot(rig, "scheduled.db")
    rig.kubectl("create", "configmap", "in-member")
    rig.halt(0, "kube-apiserver")
    rig.halt(0, "etcd")
    from_member = rig.lab.home / "member.backup"
    assert "member/snap/db" in rig.kbs("backup", from_member)
    with backup_file.read(from_member).snapshot() as file:
        assert b"/registry/configmaps/default/in-member" in file.read()

    # A power cut can leave the newest snapshot empty.
    rig.sh(0, f"rm -rf /var/lib/etcd/{{member,before-*}}; touch /{SNAPSHOTS}/29990101T000000Z.db")
    content = from_member.read_bytes()
    rig.kbs("backup", from_member, status=1)
    assert from_member.read_bytes() == content

    # Without the record, the data is saved as a bare snapshot and nothing is removed.
    rig.sh(0, "cd /var/lib/kbs; cp record.json /root/; truncate -s0 record.json")
    rig.kbs("down", "--yes", status=1)
    (bare,) = rig.lab.cert_dir.glob("backups/*-snapshot.db")
    assert backup_file.read(bare).read_content().node_names == {"test-0", "test-1"}
    rig.sh(0, "mv /root/record.json /var/lib/kbs/")

    # The first run is killed once its teardown has begun.
    with rig.spawn(KBS, "down", "--yes") as process:
        eventually(lambda: not (rig.lab.root(0) / "var/lib/kbs/proven").exists() or process.poll() is not None)
        process.kill()
    saved = set((rig.lab.cert_dir / "backups").glob("*-down.backup"))
    output = rig.kbs("down", "--yes")
    assert set((rig.lab.cert_dir / "backups").glob("*-down.backup")) == saved
    rig.kbs(*parse_restore_arguments(output))
    assert list_config_maps(rig) & {"in-snapshot", "in-member"} == {"in-snapshot"}
    rig.check_workload()


def test_down_cleans_the_nodes_of_a_reinstalled_master_without_cert_dir(rig):
    backup = save_backup(rig, "reinstall.backup")
    rig.lab.wipe(0)
    shutil.rmtree(rig.lab.cert_dir)
    rig.kbs("down", "--yes")
    assert rig.sh(1, "ls -d /var/lib/kbs /srv/kubernetes 2>/dev/null || :; pgrep -x kubelet || :") == ""
    rig.kbs("restore", backup, "--yes")
    rig.check_workload()
