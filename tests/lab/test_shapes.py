"""Other shapes of cluster, networks and versions."""

import os
import random
import shutil
import tarfile
import time
from pathlib import Path

import pytest

from bootstrap.lab import images
from tests.lab.rig import KBS, eventually


def test_one_host_in_both_lists(blank):
    rig = blank(1, 0)
    rig.configure(NODES=rig.hosts(0))
    assert "would create" in rig.kbs("plan", status=2)
    assert not rig.lab.cert_dir.exists()
    assert "did you mean" in rig.kbs("up", "--set", "ADMISSION_CONTROL=LimitRange", status=1)
    assert rig.sh(0, "sleep 0.5; ls -A /opt /srv; ls /var/lib | grep kbs || :").split() == ["/opt:", "/srv:"]
    rig.kbs("up")
    assert "taints" not in rig.get("node", "test-0")["spec"]
    rig.check_pods_talk(server=0, client=0)
    rig.kbs("validate")
    with rig.nothing_changes():
        rig.kbs("up")
    rig.kbs("up", "--set", f"KUBELET_CONFIG_FILE={rig.file('full.yaml', 'maxPods: 5')}")
    eventually(lambda: rig.get("node", "test-0")["status"]["allocatable"]["pods"] == "5")
    assert "no host has room for a test pod" in rig.kbs("validate", status=2)


def test_the_authorities_of_a_single_host_are_rotated_past_a_pod_that_cannot_start(blank):
    rig = blank(1, 0, KUBE_ENABLE_CLUSTER_DNS="false", KUBE_ENABLE_CLUSTER_UI="true")
    rig.kbs("up")
    eventually(lambda: "Pull" in rig.kubectl("get", "pods", "--namespace=kube-system"))
    old = rig.file("old.kubeconfig", rig.kbs("kubeconfig", quiet=True))
    rig.kbs("certs", "rotate-ca", "--yes")
    assert "unknown authority" in rig.kubectl("--kubeconfig", old, "get", "nodes", status=1)
    assert rig.ready_nodes() == {"test-0"}
    rig.kbs("plan")


def test_flannel(blank):
    rig = blank(1, 2)
    flanneld = Path(os.environ.get("FLANNELD", rig.lab.release / "flanneld"))
    rig.configure(NETWORK_PLUGIN=None)
    assert "lacks flanneld" in rig.kbs("up", "--set", f"BINARIES_DIR={rig.binaries(flanneld=None)}", status=1)
    if not flanneld.exists():
        pytest.skip("no package registry has flanneld: put one among the lab's binaries, or name it in FLANNELD")
    rig.configure(BINARIES_DIR=rig.binaries(flanneld=flanneld))
    rig.kbs("up")
    assert "vxlan" in rig.sh(1, "ip -d link show flannel.1")
    rig.check_pods_talk(server=1, client=2)
    rig.kbs("validate")
    rig.lab.power_off(1)
    rig.lab.power_on(1)
    rig.kbs("up")
    rig.kbs("validate")
    rig.sh(2, "systemctl stop flanneld")
    rig.kbs("up")
    rig.kbs("backup", backup := rig.lab.home / "flannel.backup")
    rig.kbs("restore", backup, "--yes")
    rig.kbs("validate")
    rig.kbs("down", "--yes")
    assert rig.sh(1, "ip -br link | wc -l; nft list ruleset") == "2"


def test_with_no_network_plugin_up_waits_only_for_nodes_to_register(blank):
    rig = blank(1, 1, NETWORK_PLUGIN="none")
    # Nor can these hosts pass binaries on.
    for index in range(2):
        rig.sh(index, "nft 'table ip own { chain in { type filter hook input priority 0; tcp dport 7444 drop; }; }'")
    assert "are sent their own" in rig.kbs("up")
    assert [node["status"]["nodeInfo"]["kubeletVersion"] for node in rig.get("nodes")["items"]] == ["v1.34.3"] * 2
    assert rig.ready_nodes() == set()
    assert "bridge" in rig.sh(1, "ls /opt/cni/bin")
    assert "install a network add-on" in rig.kbs("validate", status=1)
    rig.halt(0, "etcd")
    assert "The cluster is gone" in rig.kbs("down", "--yes", "--no-backup")


@pytest.mark.campaign
def test_containerd_2_with_two_masters_and_no_nodes(blank):
    rig = blank(2, 0, DOCKER_OPTS="--data-root /var/containers --insecure-registry 10.77.0.1:5000")
    rig.configure(BINARIES_DIR=rig.lab.new_runtime_release)
    assert "warning" in rig.kbs("up")
    assert rig.get("node", "test-0")["status"]["nodeInfo"]["containerRuntimeVersion"].startswith("containerd://2.")
    rig.check_pods_talk(server=0, client=1)
    rig.kbs("validate")
    assert "the API will pause" in rig.kbs("up", "--set", "ETCD_EXTRA_ARGS=--log-level=warn")
    rig.configure(MASTERS=rig.hosts(1))
    rig.kbs("remove", rig.lab.address(0), "--yes", "--delete-unmanaged-pods")
    assert rig.etcd_members(1) == {rig.lab.address(1): "infra1"}
    rig.kbs("validate")


@pytest.mark.campaign
def test_a_creation_that_stopped_before_any_controller_ran_is_finished(blank):
    rig = blank(1, 0)
    rig.kbs("up", "--set", "CONTROLLER_MANAGER_EXTRA_ARGS=--bogus", status=1)
    rig.halt(0, "kube-apiserver")
    rig.kbs("up")
    assert rig.ready_nodes() == {"test-0"}


@pytest.mark.campaign
def test_a_creation_killed_at_any_moment_is_finished_by_the_next_up(blank):
    moments = random.Random(2)
    for _ in range(10):
        rig = blank(3, 1)
        with rig.spawn(KBS, "up") as doomed:
            time.sleep(moments.uniform(0.5, 20))
            doomed.kill()
        rig.kbs("up")
        assert len(rig.ready_nodes()) == 4
        rig.kbs("plan")


@pytest.mark.campaign
def test_a_node_is_added_in_the_middle_of_an_upgrade_to_make_room(blank):
    rig = blank(1, 1, spare=1)
    rig.configure(BINARIES_DIR=rig.lab.old_release)
    rig.kbs("up")
    rig.add_workload()
    rig.kubectl("create", "poddisruptionbudget", "one", "--selector=app=web", "--min-available=1")
    rig.configure(BINARIES_DIR=rig.lab.release)
    assert "disruption budget" in rig.kbs("upgrade", "--yes", "--set", "PROCESS_CHECK_TIMEOUT=25", status=1)
    rig.configure(NODES=rig.hosts(1, 2))
    rig.kbs("upgrade", "--yes")
    assert [node["status"]["nodeInfo"]["kubeletVersion"] for node in rig.get("nodes")["items"]] == ["v1.34.3"] * 3
    rig.check_workload()
    rig.kbs("plan")


@pytest.mark.campaign
def test_an_offline_upgrade_to_a_new_pause_image_resumes_from_its_first_phase(blank):
    rig = blank(1, 0)
    rig.kbs("up", "--set", f"BINARIES_DIR={rig.lab.old_release}")
    folder = shutil.copytree(rig.lab.release / "images", rig.lab.home / "images")
    with tarfile.open(folder / "pause.tar") as image, tarfile.open(fileobj=image.extractfile("layer.tar")) as layer:
        (program := rig.lab.home / "pause").write_bytes(layer.extractfile("pause").read())
    images.pack(folder / "newer.tar", "example.test/pause:2", ["/pause", "-P"], {"/pause": program})
    rig.configure(BINARIES_DIR=rig.binaries(images=folder), PAUSE_IMAGE="example.test/pause:2")
    assert "cannot be undone" in rig.kbs("upgrade", "--yes", "--set", "APISERVER_EXTRA_ARGS=--bogus", status=1)
    assert "starting a test pod" in rig.kbs("upgrade", "--yes")
    rig.kbs("validate")
