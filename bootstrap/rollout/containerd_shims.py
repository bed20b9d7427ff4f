"""Replaces running containerd shims after a version change across which containerd does not support them."""

from bootstrap.cluster import layout
from bootstrap.cluster.record import Record
from bootstrap.release.skew import is_containerd_change_supported
from bootstrap.rollout.host import HostWork
from bootstrap.templates import script


def restart_pods_on_unsupported_shims(work: HostWork, record: Record, is_rollback: bool = False) -> None:
    """Call it once containerd and the kubelet run on the host. Idempotent; does nothing outside an upgrade."""
    if record.upgrading_from is None:
        return
    old, new = record.upgrading_from.containerd, record.software.versions.containerd
    if is_rollback:
        old, new = new, old
    if not is_containerd_change_supported(old, new):
        work.shell.say(f"restarting the pods that containerd {old} started")
        restart = script("containerd/restart-pods.sh", BIN=layout.BIN, TIMEOUT=int(work.seconds))
        work.shell.run(restart, doing="restart pods under the new containerd", timeout=work.seconds + 60)
