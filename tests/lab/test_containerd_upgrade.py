"""An upgrade that skips a containerd minor version leaves no container under an old shim."""

import pytest

from tests.lab.rig import busybox, eventually

SHIM = "/opt/kubernetes/bin/containerd-shim-runc-v2"


def count_shims(rig):
    """Returns how many shim processes run the installed binary, and how many run another."""
    listing = f"for pid in $(pgrep -f ^{SHIM}); do [[ /proc/$pid/exe -ef {SHIM} ]] && echo new || echo old; done"
    states = rig.sh(0, listing).split()
    return states.count("new"), states.count("old")


def assert_pods_run_under_the_installed_shim(rig):
    assert count_shims(rig)[1] == 0
    eventually(lambda: count_shims(rig)[0] >= 4)
    rig.kubectl("wait", "--for=condition=Ready", "pod/host-network", "--timeout=90s")
    rig.check_workload()


@pytest.mark.campaign
def test_pods_that_are_not_drained_follow_a_rollback_and_an_upgrade(blank):
    rig = blank(1, 0)
    release = rig.lab.new_runtime_release
    if not release.exists():
        pytest.skip("needs Debian testing's containerd")
    rig.kbs("up")
    rig.add_workload()
    pod = busybox("host-network", "trap exit TERM; /bin/busybox sleep 1d & wait")
    pod["spec"]["hostNetwork"] = True
    rig.apply({"apiVersion": "v1", "kind": "Pod", **pod})
    rig.kubectl("wait", "--for=condition=Ready", "pod/host-network", "--timeout=90s")
    # With no bridge plugin, only the hostNetwork pod starts under the new shim before the rollback.
    with rig.configured(BINARIES_DIR=rig.binaries(release, bridge=release / "loopback"), PROCESS_CHECK_TIMEOUT=25):
        rig.kbs("upgrade", "--yes", status=1)
    assert_pods_run_under_the_installed_shim(rig)
    rig.configure(BINARIES_DIR=release)
    rig.kbs("upgrade", "--yes")
    assert_pods_run_under_the_installed_shim(rig)
    rig.kbs("validate")
