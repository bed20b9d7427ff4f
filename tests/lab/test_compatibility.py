"""A cluster, CERT_DIR, backup and bundle made by kbs 0.1.2 work with the current code."""

import json
import os
import shutil

import pytest

from tests.lab import previous_release
from tests.lab.surroundings import blank_hosts, newest_release

BACKUP, BUNDLE, KUBECONFIG = "previous.backup", "previous.bundle", "previous.kubeconfig"
INSTALLED_PATHS = "/opt/kubernetes /srv/kubernetes /var/lib/etcd /var/lib/kubelet /var/lib/kbs /etc/cni/net.d/*"
INSTALLED_PATHS += " /etc/systemd/system/{kube,kbs,etcd,containerd}*"

pytestmark = pytest.mark.skipif(
    not os.environ.get("CI") and not previous_release.is_in_history(), reason="needs a full git clone"
)


@pytest.fixture(
    scope="module",
    params=[pytest.param(1, id="1-master"), pytest.param(3, id="3-masters-containerd-2", marks=pytest.mark.campaign)],
)
def rig(request):
    previous_kbs = previous_release.install_previous_release()
    with blank_hosts(request.param, 1) as rig:
        if request.param > 1:
            rig.configure(BINARIES_DIR=newest_release(rig))
        rig.run(*previous_kbs, "up")
        rig.add_workload()
        rig.run(*previous_kbs, "backup", rig.lab.home / BACKUP)
        rig.run(*previous_kbs, "bundle", rig.lab.home / BUNDLE)
        shutil.copy(rig.lab.cert_dir / "admin.kubeconfig", rig.lab.home / KUBECONFIG)
        yield rig


def get_containers(rig):
    return {
        (pod["metadata"]["uid"], container.get("containerID"), container["restartCount"])
        for pod in rig.get("pods", "--all-namespaces")["items"]
        for container in pod["status"].get("containerStatuses", ())
    }


def get_running_tasks(rig):
    """Container IDs and PIDs from containerd, since pod status lags behind a restart."""
    listings = [rig.sh(index, "/opt/kubernetes/bin/ctr -n k8s.io tasks ls") for index in range(rig.count)]
    return {tuple(line.split()) for listing in listings for line in listing.splitlines() if "RUNNING" in line}


def run_json(rig, *arguments):
    return json.loads(rig.kbs(*arguments, "--output=json", quiet=True))


def use_bundle(rig):
    return rig.configured(BINARIES_DIR=None, BUNDLE=rig.lab.home / BUNDLE)


def assert_healthy(rig):
    assert run_json(rig, "validate")["verdict"] == "healthy"
    rig.check_workload()
    rig.kubectl("--kubeconfig", rig.lab.home / KUBECONFIG, "get", "nodes")


def test_up_restarts_no_pod_and_a_second_up_changes_nothing(rig):
    containers, tasks, unit_starts = get_containers(rig), get_running_tasks(rig), rig.starts()
    assert len(tasks) == 2 * len(containers) >= 6, "each pod has a sandbox and one container"
    with rig.nothing_changes():
        assert_healthy(rig)
        rig.kbs("plan", status=None)
    rig.kbs("up")
    print("restarted units:", sorted(rig.restarted(unit_starts)))
    with rig.nothing_changes():
        assert run_json(rig, "up")["idle"]
    assert_healthy(rig)
    # Supersets, since the pods that validate starts may still be terminating.
    assert get_running_tasks(rig) >= tasks
    assert get_containers(rig) >= containers


def test_up_from_the_bundle_restarts_nothing(rig):
    rig.kbs("up")
    unit_starts = rig.starts()
    with use_bundle(rig):
        assert run_json(rig, "up")["changed"] == []
    assert rig.restarted(unit_starts) == set()


def test_the_backup_restores_onto_the_live_cluster(rig):
    rig.kubectl("delete", "secret", "treasure")
    rig.kbs("restore", rig.lab.home / BACKUP, "--yes")
    assert_healthy(rig)


def test_down_cleans_up_and_the_backup_and_bundle_rebuild_the_cluster(rig):
    rig.kbs("down", "--yes")
    for index in range(rig.count):
        assert rig.sh(index, f"ls -d {INSTALLED_PATHS} 2>/dev/null || :") == ""
        assert rig.sh(index, "grep -lE 'kube|etcd|containerd|busybox|coredns|pause' /proc/[0-9]*/comm || :") == ""
    with use_bundle(rig):
        rig.kbs("restore", rig.lab.home / BACKUP, "--yes")
        assert_healthy(rig)
