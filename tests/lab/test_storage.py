"""Separate disks, damaged state files, rollback of edited files, and what `down` keeps."""

import json

import pytest

from bootstrap.lab.images import BUSYBOX
from tests.lab.rig import Rig, eventually

MASTER, NODE = 0, 1
STATE = "/var/lib/kbs"
MASTER_MOUNTS = ("/var/lib/etcd", "/var/lib/kubelet", "/var/log/kubernetes", "/opt", "/srv")
CTR = "/opt/kubernetes/bin/ctr"
LAYER_FILES = "find /var/lib/containerd/*.overlayfs/snapshots/*/fs -type f"
# Bind mounts stand for disks. At boot they wait until the test creates /run/disk-ready.
DISK_UNIT = """[Unit]
DefaultDependencies=no
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/bash -c 'until [ -e /run/disk-ready ]; do sleep 0.2; done'
"""


def add_disk(rig, index, mount_point):
    source = f"/var/disks/{mount_point.replace('/', '_')}"
    rig.sh(index, "cat >/etc/systemd/system/disk.service", feed=DISK_UNIT)
    rig.sh(
        index,
        f"""mkdir -p {source}/lost+found {mount_point}; touch /run/disk-ready
        echo '{source} {mount_point} none bind,nofail,x-systemd.requires=disk.service' >>/etc/fstab
        systemctl daemon-reload; systemctl start "$(systemd-escape --path --suffix=mount {mount_point})"
        """,
    )


@pytest.fixture(scope="module")
def rig():
    """The master has mount points at kbs's directories. On the node, symbolic links lead to a disk."""
    rig = Rig()
    try:
        rig.start(1, 1)
        for mount_point in MASTER_MOUNTS:
            add_disk(rig, MASTER, mount_point)
        rig.sh(MASTER, "groupadd --system etcd")
        add_disk(rig, NODE, "/var/data")
        rig.sh(NODE, "for name in containerd kbs; do mkdir /var/data/$name; ln -s ../data/$name /var/lib/; done")
        rig.kbs("up")
        yield rig
    finally:
        rig.stop()


def list_failed_units(rig, index):
    """Units of kbs that have failed at any time since the boot."""
    # To the microsecond: a power cut removes the link first, so a unit can fail in the second before the boot.
    log = rig.sh(index, "journalctl -q -o json UNIT_RESULT=exit-code --since @$(stat -c %.6Y /run/systemd/container)")
    units = {unit for line in log.splitlines() if (unit := json.loads(line)["UNIT"]).startswith(("kbs-", "etcd"))}
    for unit in units:
        print(rig.sh(index, f"journalctl -q -o short-precise -n 20 -u {unit}"))
    return units


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param("truncate -s $((size / 2)) $file", id="truncated"),
        pytest.param("truncate -s 0 $file", id="empty", marks=pytest.mark.campaign),
        pytest.param("head -c $size /dev/zero >$file", id="NUL-filled", marks=pytest.mark.campaign),
    ],
)
def test_damaged_caches_fail_no_verb_and_restart_no_daemon(rig, damage):
    before = rig.starts([NODE])
    files = f"{STATE}/digests/* {STATE}/committed/* {STATE}/installed {STATE}/proven"
    rig.sh(NODE, f"for file in {files}; do size=$(stat -c %s $file); {damage}; done")
    rig.kbs("plan", status=2)
    rig.kbs("up")
    rig.kbs("plan")
    assert rig.restarted(before) == set()


def test_up_removes_stale_temporary_files_but_not_those_of_a_live_run(rig):
    stale = (
        f"/opt/.kbs-stage-dead /opt/kubernetes/bin/.kubelet.kbs-new /srv/kubernetes/.ca.crt.kbs-new {STATE}/kept.new"
    )
    rig.sh(NODE, f"mkdir /opt/.kbs-stage-{{dead,live}}; touch {stale} /opt/.kbs-stage-dead/partial")
    rig.sh(NODE, "echo 1 >/run/kbs-shell-live")
    try:
        rig.kbs("up")
        assert rig.sh(NODE, f"ls -d {stale} /opt/.kbs-stage-live 2>/dev/null || :") == "/opt/.kbs-stage-live"
    finally:
        rig.sh(NODE, "rm -rf /opt/.kbs-stage-live /run/kbs-shell-live")


@pytest.mark.parametrize("markers", ["", "/var/lib/containerd/kbs-imported/*"], ids=["intact marker", "empty marker"])
def test_up_repairs_an_image_whose_files_are_empty(rig, markers):
    checksums = rig.sh(NODE, f"{LAYER_FILES} -name busybox -exec sha256sum {{}} +")
    rig.sh(NODE, f"truncate -s 0 $({LAYER_FILES} -name busybox) {markers}")
    rig.kbs("up")
    assert rig.sh(NODE, f"{LAYER_FILES} -name busybox -exec sha256sum {{}} +") == checksums
    assert rig.sh(NODE, f"{CTR} namespaces list -q") == "k8s.io"
    rig.pod("repaired", NODE)
    rig.kubectl("delete", "pod", "repaired", "--wait=false")


@pytest.mark.parametrize("command", ["echo '# note' >>", "rm"], ids=["edited", "deleted"])
def test_a_file_changed_on_the_host_rolls_back_to_its_committed_content(rig, command):
    unit = "/etc/systemd/system/kube-scheduler.service"
    committed = rig.sh(MASTER, f"stat -c %a {unit}; cat {unit}")
    rig.sh(MASTER, f"{command} {unit}")
    rig.kbs("up", "--set", "SCHEDULER_EXTRA_ARGS=--nope", status=1)
    assert rig.sh(MASTER, f"stat -c %a {unit}; cat {unit}") == committed
    rig.kbs("plan")


def test_units_wait_for_disks_that_are_mounted_late(rig):
    for index in (MASTER, NODE):
        rig.lab.power_off(index)
        rig.lab.power_on(index)
    try:
        # On the node, only the unit itself can see the mount behind the link.
        eventually(lambda: "/var/data" in rig.sh(NODE, "journalctl -q -o cat -n 5 -u kbs-host"))
        rig.sh(NODE, "systemctl start --no-block kbs-network-mend")
        refusal = rig.kbs("up", status=1)
        # The timer elapses while the disks are still missing.
        eventually(lambda: "kbs-network-mend" in rig.sh(MASTER, "systemctl list-jobs"))
        assert rig.sh(MASTER, f"find {' '.join(MASTER_MOUNTS)} -mindepth 1") == rig.sh(NODE, "ls -A /var/data") == ""
    finally:
        for index in (MASTER, NODE):
            rig.sh(index, "touch /run/disk-ready")
    eventually(lambda: rig.sh(NODE, "systemctl is-active kubelet || :") == "active")
    eventually(lambda: rig.kubectl("get", "--raw=/readyz", status=None).strip() == "ok")
    rig.kbs("up")
    assert list_failed_units(rig, NODE) == set()
    # This one starts before the network, and is retried until /opt is there.
    assert list_failed_units(rig, MASTER) <= {"kbs-protection.service"}
    assert rig.sh(MASTER, "systemctl list-units --state=failed --no-legend 'kbs-*'") == ""
    assert any(mount_point in refusal for mount_point in MASTER_MOUNTS)
    assert "/var/data" in refusal


@pytest.mark.campaign
def test_restore_works_on_a_mounted_data_directory(rig):
    rig.kbs("backup", backup := rig.lab.home / "mounted.backup")
    rig.kubectl("create", "configmap", "later")
    rig.kbs("restore", backup, "--yes")
    assert "later" not in rig.kubectl("get", "configmaps")
    assert rig.sh(MASTER, "stat -c %U /var/lib/etcd/{member,lost+found}").split() == ["etcd", "root"]


@pytest.mark.campaign
def test_remove_empties_linked_directories_and_keeps_the_links(rig):
    try:
        with rig.configured(NODES=""):
            rig.kbs("remove", rig.lab.address(NODE), "--yes", "--delete-unmanaged-pods")
        assert rig.sh(NODE, f"find {STATE}/ /var/lib/containerd/ -mindepth 1") == ""
    finally:
        rig.kbs("up")


def test_down_keeps_what_others_made_even_with_damaged_lists(rig):
    user_files = f"/var/lib/etcd/notes /var/log/kubernetes/mine.log {STATE}/snapshots/before-upgrade.db"
    rig.sh(MASTER, f"systemctl start kbs-snapshot; touch {user_files}")
    podman_files = "/var/lib/cni/networks/podman/10.88.0.2 /var/lib/cni/results/podman-ab12-eth0"
    podman_rule = """POSTROUTING -m comment --comment 'name: "podman" id: "ab12"' -j CNI-ab12"""
    rig.pod("published", NODE, ports=[{"containerPort": 80, "hostPort": 8099}])
    rig.sh(
        NODE,
        f"""cp -a /opt/kubernetes/bin /root/bin
        {CTR} -n moby images import --local /opt/kubernetes/images/busybox.tar
        {CTR} -n moby run -d --null-io {BUSYBOX} other /bin/busybox sleep 1d
        mkdir -p /var/lib/cni/networks/podman; ip netns add cni-ab12; touch {podman_files}
        iptables -t nat -N CNI-ab12; iptables -t nat -A {podman_rule}; iptables -N DOCKER-USER
        truncate -s 0 {STATE}/{{kept,data,installed,sysctl-net.ipv4.ip_forward}}
        """,
    )
    process_id = rig.sh(NODE, f"{CTR} -n moby tasks list | awk '/other/ {{print $2}}'")
    try:
        rig.kbs("down", "--yes")
        rig.sh(
            NODE, f"kill -0 {process_id}; ls {podman_files}; iptables -t nat -C {podman_rule}; iptables -S DOCKER-USER"
        )
        assert rig.sh(NODE, "ls /run/netns; iptables-save | grep -e KUBE -e kbs -e CNI-DN || :") == "cni-ab12"
        assert rig.sh(NODE, f"find /opt /srv {STATE}/ /etc/systemd -name '*kube*' -o -name '*kbs?*'; ls {STATE}/") == ""
        remaining = rig.sh(MASTER, f"find /var/lib/etcd /var/log/kubernetes {STATE} -type f -o -name lost+found")
        assert set(remaining.split()) == {
            *user_files.split(),
            "/var/lib/etcd/lost+found",
            "/var/log/kubernetes/lost+found",
        }
        assert rig.sh(MASTER, "getent passwd etcd || getent group etcd | cut -d: -f1") == "etcd"
        rig.sh(
            NODE, "systemd-run -q -u other-containerd -p Type=notify -E PATH=/root/bin:/usr/bin /root/bin/containerd"
        )
        assert rig.sh(NODE, "/root/bin/ctr namespaces list -q") == "moby"
        assert rig.sh(NODE, f"/root/bin/ctr -n moby run --rm {BUSYBOX} again /bin/busybox echo usable") == "usable"
    finally:
        rig.sh(NODE, f"kill -KILL {process_id} || :")
        rig.sh(NODE, "systemctl stop other-containerd || :; rm -rf /root/bin /opt/containerd; ip netns delete cni-ab12")
        rig.kbs("up")
