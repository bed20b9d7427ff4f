"""Takes kbs off a host."""

from bootstrap.cluster import layout
from bootstrap.components.catalog import COMPONENTS
from bootstrap.components.network import ROUTE_PROTOCOL
from bootstrap.components.storage import MOUNT_ORDER_FILE, SHARED_PATHS
from bootstrap.errors import KbsError, abridged
from bootstrap.events import Caution
from bootstrap.remote.shell import Shell
from bootstrap.rollout.host import LIBRARY
from bootstrap.templates import script

# Deleting many images takes a while.
TEARDOWN_SECONDS = 900

_SCRIPTS = (
    *LIBRARY,
    "host/cleanup.sh",
    "kbs-images/namespace.sh",
    *(f"host/teardown{part}.sh" for part in ("-files", "-runtime", "-network", "")),
)
# The entries that kbs's components create, as bash patterns. A data directory that is not listed is emptied.
_DATA_ENTRIES = frozendict(
    {
        layout.ETCD_DATA: ("member", "restored", "@(before|removed)-+([0-9])T+([0-9])Z"),
        layout.SNAPSHOTS: ("+([0-9])T+([0-9])Z.db*(.part)",),
        layout.AUDIT_LOGS: ("audit.log", "audit-+([0-9T.-]).log?(.gz)"),
        "/var/lib/kubelet": (
            *("pods", "plugins", "plugins_registry", "device-plugins", "pod-resources", "volume-plugins"),
            *("static-pods", "pki", "checkpoints", "*_state", "*_manager", "*_checkpoint", ".+([0-9])"),
        ),
        "/var/log/pods": ("*_*_*",),
        "/var/log/containers": ("*_*_*.log",),
    }
)
# Other programs share these directories, so the scripts tell their entries apart by namespace or network.
_SHARED_DIRECTORIES = ("/run/containerd", "/var/lib/cni")
_STATE_ENTRIES = (
    *("installed", "undo", "kept", "data", "digests", "committed", "selinux", "sysctl-*", "made-etcd-*"),
    *("record.json*", "owner.json?*", "*.new"),
)
# Files that no unit names as an input, by unit. They are found through it when the manifest is damaged.
_AUXILIARY_FILES = frozendict(
    {
        "etcd": (f"{layout.CERTS}/etcdctl.crt", f"{layout.CERTS}/etcdctl.key"),
        "kube-apiserver": (
            *(f"{layout.CERTS}/local-admin.crt", f"{layout.CERTS}/local-admin.key"),
            *(f"{layout.CFG}/local-admin.kubeconfig", layout.ROOTS),
        ),
        "kbs-host": ("/etc/sysctl.d/99-zz-kbs.conf", MOUNT_ORDER_FILE),
        "kbs-network": ("/etc/cni/net.d/10-kbs.conflist",),
    }
)


def tear_down(shell: Shell) -> None:
    shell.say("removing Kubernetes")
    result = shell.attempt(build_teardown_script(), timeout=TEARDOWN_SECONDS)
    lines = result.out.splitlines()
    if not result.ok:
        details = [line for line in lines if line.startswith("left: ")] or result.last_words
        fix = "correct that on the host, then run the command again"
        raise KbsError("could not remove everything", where=shell.label, details=details, fix=fix)
    if kept := [line.removeprefix("kept: ") for line in lines if line.startswith("kept: ")]:
        shell.events(Caution(f"{shell.label}: kept what may belong to others: {', '.join(abridged(kept))}"))
    shell.say("is clean", done=True)


def build_teardown_script() -> str:
    declared = [*component.data for component in COMPONENTS]
    directories = [layout.SNAPSHOTS, *(path for path in declared if path not in _SHARED_DIRECTORIES)]
    companions = [
        (component.name, path)
        for component in COMPONENTS
        for path in (
            *(f"{layout.BIN}/{name}" for name in component.companions),
            *_AUXILIARY_FILES.get(component.name, ()),
        )
    ]
    # bash needs extglob before it parses the functions that use such patterns.
    return "shopt -s extglob\n" + script(
        *_SCRIPTS,
        PROTOCOL=ROUTE_PROTOCOL,
        RUNTIME_TIMEOUT=TEARDOWN_SECONDS,
        MOUNTED_PATHS=[*SHARED_PATHS, layout.IMAGES, layout.SNAPSHOTS, *declared],
        DATA_DIRECTORIES=directories,
        DATA_PATTERNS=[_join_patterns(_DATA_ENTRIES.get(path, ("*",))) for path in directories],
        MASTER_DIRECTORIES=[*component.data for component in COMPONENTS if component.masters_only],
        STATE_PATTERN=_join_patterns(_STATE_ENTRIES),
        UNIT_PATTERN=_join_patterns(("kbs-*", *(component.name for component in COMPONENTS))),
        COMPANION_UNITS=[unit for unit, _ in companions],
        COMPANION_PATHS=[path for _, path in companions],
    )


def _join_patterns(patterns: tuple[str, ...]) -> str:
    return f"@({'|'.join(patterns)})"
