"""The `disk` and `mounts` checks: whether each directory that the cluster writes to is usable."""

from collections.abc import Iterator

from bootstrap.cluster import layout
from bootstrap.components.installers import KUBELET_ROOT
from bootstrap.preflight.subject import Advisory, Findings, Subject
from bootstrap.remote.facts import Facts
from bootstrap.remote.filesystems import Filesystem

MIN_FREE_DATA_BYTES, MIN_FREE_CONFIG_BYTES = 2 << 30, 4 << 20
MIN_FREE_DATA_INODES, MIN_FREE_CONFIG_INODES = 10_000, 200
# Below these default thresholds of the kubelet, it evicts pods and admits no new ones.
KUBELET_FREE_PERCENT, IMAGE_FREE_PERCENT, INODE_FREE_PERCENT = 10, 15, 5
_UNFIT_FOR_OVERLAYFS = ("overlay", "nfs", "nfs4", "cifs", "ecryptfs", "vfat")


def check_disk(host: Subject) -> Findings:
    """Only a warning for a host of the cluster, so that one full disk does not block changes to the others."""
    reported = set()
    for directory, filesystem in sorted(_list_filesystems(host), key=lambda item: not _holds_data(host, item[0])):
        if filesystem.mount_point not in reported and (shortage := _find_shortage(host, directory, filesystem)):
            reported.add(filesystem.mount_point)
            finding = shortage, f"delete files from the file system at {filesystem.mount_point}, or enlarge it"
            yield finding if host.new else Advisory(*finding)
    upload_bytes = sum(blob.size for blob in host.new_binaries)
    staging = host.facts.filesystems.get("/opt")
    if not host.new and staging and staging.free_bytes < upload_bytes:
        what = f"has {staging.free_bytes >> 20} MiB free in /opt, and its new binaries need {upload_bytes >> 20} MiB"
        yield what, f"delete files from the file system at {staging.mount_point}, or enlarge it"


def check_mounts(host: Subject) -> Findings:
    runtime = host.settings.runtime
    # overlayfs mounts have options of their own; the other snapshotters bind-mount from the directory.
    executable = {"/opt", layout.BIN, *([runtime.data_root] if runtime.snapshotter != "overlayfs" else [])}
    directories_by_fault: dict[tuple[str, str], list[str]] = {}
    for directory, filesystem in _list_filesystems(host):
        for option in sorted(filesystem.options & ({"ro", "noexec"} if directory in executable else {"ro"})):
            directories_by_fault.setdefault((filesystem.mount_point, option), []).append(directory)
    for (mount_point, option), directories in directories_by_fault.items():
        action, opposite = ("write to", "rw") if option == "ro" else ("run programs from", "exec")
        what = f"{mount_point} is mounted {option}, and the cluster must {action} {', '.join(directories)}"
        yield what, f"mount -o remount,{opposite} {mount_point}, and delete {option} from its line in /etc/fstab"
    if host.new:
        yield from _check_filesystem_types(host)


def check_unmounted(facts: Facts) -> Findings:
    """For every verb, before anything is concluded from the files that the host appears to lack."""
    for mount_point in facts.unmounted:
        what = f"{mount_point} is configured as a mount point but is not mounted"
        yield what, "mount it; or, if it is no longer needed, delete it from /etc/fstab or disable its mount unit"


def _check_filesystem_types(host: Subject) -> Findings:
    runtime, filesystems = host.settings.runtime, dict(_list_filesystems(host))
    if storage := filesystems.get(runtime.data_root):
        is_overlay_unfit = runtime.snapshotter == "overlayfs" and storage.type in _UNFIT_FOR_OVERLAYFS
        if is_overlay_unfit or (runtime.snapshotter in ("btrfs", "zfs") and storage.type != runtime.snapshotter):
            what = f"{runtime.data_root} is on {storage.type}, where the {runtime.snapshotter} snapshotter cannot work"
            yield (
                what,
                "set CONTAINER_STORAGE_DIR to a directory on another file system, or CONTAINER_SNAPSHOTTER=native",
            )
    for directory in ("/opt", layout.CERTS, layout.STATE, layout.ETCD_DATA):
        if directory in filesystems and filesystems[directory].type in ("tmpfs", "ramfs"):
            yield Advisory(f"{directory} is in memory, and a reboot erases it", "mount a disk there")


def _list_filesystems(host: Subject) -> Iterator[tuple[str, Filesystem]]:
    unused = set() if host.member.master else {layout.ETCD_DATA}
    # The probe reports the default directory unless it was given the configured one.
    unused |= {"/var/lib/containerd"} - {host.settings.runtime.data_root}
    return ((directory, found) for directory, found in host.facts.filesystems.items() if directory not in unused)


def _holds_data(host: Subject, directory: str) -> bool:
    return directory in ("/opt", layout.BIN, layout.ETCD_DATA, KUBELET_ROOT, host.settings.runtime.data_root)


def _find_shortage(host: Subject, directory: str, filesystem: Filesystem) -> str | None:
    settings, is_large = host.settings, host.new and _holds_data(host, directory)
    min_bytes = MIN_FREE_DATA_BYTES if is_large else MIN_FREE_CONFIG_BYTES
    min_inodes = MIN_FREE_DATA_INODES if is_large else MIN_FREE_CONFIG_INODES
    percent = {KUBELET_ROOT: KUBELET_FREE_PERCENT, settings.runtime.data_root: IMAGE_FREE_PERCENT}.get(directory)
    may_set_thresholds = settings.kubelet_config_file or "eviction" in str(settings.extra_args.get("kubelet"))
    reason = ""
    if percent and not may_set_thresholds:
        eviction_bytes = filesystem.total_bytes * percent // 100
        reason = f": the kubelet evicts pods below {percent}%" if eviction_bytes > min_bytes else ""
        min_bytes = max(min_bytes, eviction_bytes)
        min_inodes = max(min_inodes, filesystem.total_inodes * INODE_FREE_PERCENT // 100)
    # ramfs and some FUSE file systems report no size.
    if filesystem.total_bytes and filesystem.free_bytes < min_bytes:
        return f"has {filesystem.free_bytes >> 20} MiB free in {directory}, and needs {min_bytes >> 20} MiB{reason}"
    if filesystem.total_inodes and filesystem.free_inodes < min_inodes:
        return f"has {filesystem.free_inodes} free inodes in {directory}, and needs {min_inodes}"
    return None
