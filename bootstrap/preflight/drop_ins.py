"""Finds the systemd drop-ins that would break one of kbs's units."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import PurePosixPath

from bootstrap.cluster import layout
from bootstrap.components.model import Component
from bootstrap.preflight.subject import Advisory, Findings, Subject
from bootstrap.remote.facts import Facts
from bootstrap.remote.units import UNIT_DIRECTORIES, get_drop_in_directories

_FALSE = ("", "0", "no", "false", "off")
_COMMAND_KEYS = ("ExecCondition", "ExecStartPre", "ExecStartPost")
_UNIT_KEYS = ("Requires", "Requisite", "BindsTo")
_PATH_KEYS = (*_COMMAND_KEYS, "EnvironmentFile", "ConditionPathExists", "AssertPathExists", "WorkingDirectory")
_ISOLATION_KEYS = (
    "DynamicUser",
    "PrivateNetwork",
    "PrivateUsers",
    "NetworkNamespacePath",
    "RootDirectory",
    "RootImage",
)
# Each gives the unit a mount namespace of its own, in which it mounts the pods' volumes for itself alone.
_MOUNT_NAMESPACE_KEYS = (
    *("PrivateMounts", "PrivateTmp", "PrivateDevices", "ProtectHome", "ProtectSystem", "ProtectControlGroups"),
    *("ProtectKernelModules", "ProtectKernelTunables", "ReadOnlyPaths", "InaccessiblePaths", "BindPaths"),
)
# etcd exits if a variable duplicates one of its flags. The initial cluster is kbs's to set.
_ETCD_VARIABLE = re.compile(
    r"\bETCD_(NAME|(DATA|WAL)_DIR|CONFIG_FILE|FORCE_NEW_CLUSTER|SNAPSHOT_COUNT|INITIAL_CLUSTER\w*|\w+_(CLIENT|PEER)_URLS"
    r"|(PEER_)?(CERT_FILE|KEY_FILE|TRUSTED_CA_FILE|CLIENT_CERT_AUTH))(?==)"
)
# kbs creates these, so a drop-in may refer to them before they exist.
_OWN_DIRECTORIES = (f"{layout.BIN}/", f"{layout.CFG}/", f"{layout.CERTS}/")


class Likelihood(Enum):
    """How sure it is that a directive breaks its unit."""

    POSSIBLE = auto()
    """It depends on a command that preflight does not run."""
    LIKELY = auto()
    """Unless the unit is running with it already."""
    CERTAIN = auto()


@dataclass(frozen=True)
class Conflict:
    reason: str
    likelihood: Likelihood = Likelihood.LIKELY


def check_drop_ins(host: Subject) -> Findings:
    conflicts_by_path: dict[str, list[tuple[Component, Conflict]]] = {}
    for component in host.components:
        for path in find_drop_ins(host.facts, component.name):
            for key, value in parse_directives(host.facts.files[path]):
                if conflict := _find_conflict(host, component, key, value):
                    conflicts_by_path.setdefault(path, []).append((component, conflict))
    for path, conflicts in conflicts_by_path.items():
        units = ", ".join(dict.fromkeys(component.name for component, _ in conflicts))
        reasons = "; ".join(dict.fromkeys(conflict.reason for _, conflict in conflicts))
        is_error = any(
            conflict.likelihood is Likelihood.CERTAIN
            or (conflict.likelihood is Likelihood.LIKELY and not _is_running(host, component))
            for component, conflict in conflicts
        )
        what = f"the drop-in {path} {'would' if is_error else 'may'} break kbs's {units}: it {reasons}"
        fix = f"rm {shlex.quote(path)}; systemctl daemon-reload"
        if path.startswith("/usr/lib/"):
            fix = f"uninstall the package that owns it; if there is none: {fix}"
        yield (what, fix) if is_error else Advisory(what, f"unless that is intended, {fix}")


def _is_running(host: Subject, component: Component) -> bool:
    """On a new host, a running unit is another installer's."""
    return not host.new and host.facts.units[component.name].running


def find_drop_ins(facts: Facts, unit: str) -> list[str]:
    """The drop-ins that systemd applies to `unit`, except kbs's own. Of files with one name, the first found wins."""
    names = get_drop_in_directories(unit)
    directories = [
        *(f"{root}/{name}" for root in UNIT_DIRECTORIES for name in names[:-1]),
        *(f"{root}/{names[-1]}" for root in UNIT_DIRECTORIES),
    ]
    candidates = [PurePosixPath(path) for path in facts.files if path.rpartition("/")[0] in directories]
    candidates.sort(key=lambda path: directories.index(str(path.parent)), reverse=True)
    return sorted({path.name: str(path) for path in candidates}.values() - facts.installed.keys())


def parse_directives(text: str) -> Iterator[tuple[str, str]]:
    """The key and value of each assignment in a unit file. systemd ignores those ahead of the first section."""
    lines = (line.strip() for line in text.split("\n") if not line.lstrip().startswith(("#", ";")))
    section = None
    for line in "\n".join(lines).replace("\\\n", " ").split("\n"):
        if line.startswith("["):
            section = line
        elif section in ("[Unit]", "[Service]") and "=" in line:
            key, _, value = line.partition("=")
            yield key.strip(), value.strip()


def _find_conflict(host: Subject, component: Component, key: str, value: str) -> Conflict | None:
    """Never quotes `value` beyond a path or a unit's name, since it may hold a password."""
    first_word = next(iter(value.lstrip("+!:@").split()), "")
    if key == "ExecStart":
        is_foreign = bool(value and component.binaries) and f"{layout.BIN}/{component.name}" not in value
        return Conflict("replaces the command line", Likelihood.CERTAIN if is_foreign else Likelihood.LIKELY)
    if key in ("ExecStartPre", "ExecReload") and not value and (key == "ExecStartPre" or component.reloads):
        return Conflict(f"clears {key}")
    if key in _PATH_KEYS and first_word in host.facts.missing_references:
        is_negated = key.endswith("PathExists") and value.startswith("!")
        is_required = first_word.startswith("/") and not first_word.startswith(_OWN_DIRECTORIES)
        if is_required and not is_negated and not re.search("[%$*?]", first_word):
            return Conflict(f"needs {first_word}, which does not exist", Likelihood.CERTAIN)
    if key in _COMMAND_KEYS and value and not value.startswith("-") and not _is_running(host, component):
        is_disabling = host.new and PurePosixPath(first_word).name == "false"
        likelihood = Likelihood.CERTAIN if is_disabling else Likelihood.POSSIBLE
        return Conflict(f"adds an {key} command that must succeed", likelihood)
    if key in _UNIT_KEYS:
        missing = host.facts.missing_references - {f"{own.name}.service" for own in host.components}
        # Devices, mounts and instances of templates have no unit file.
        units = [unit for unit in value.split() if unit in missing and re.fullmatch(r"[^@%]+\.(service|socket)", unit)]
        return Conflict(f"needs {', '.join(units)}, which is not installed") if units else None
    if key == "Environment" and component.name == "etcd" and (variable := _ETCD_VARIABLE.search(value)):
        return Conflict(f"sets {variable[0]}, which kbs sets")
    return Conflict(f"sets {key}") if _is_incompatible(component, key, value.lower()) else None


def _is_incompatible(component: Component, key: str, value: str) -> bool:
    match key:
        case "User":
            return value not in ("", "0", "root")
        case "Type":
            notifies = component.name in (
                "containerd",
                "etcd",
                "flanneld",
                "kbs-api-proxy",
                "kube-apiserver",
                "kubelet",
            )
            is_daemon = bool(component.binaries or component.ports)
            supported = {"simple", "exec", "idle", *(["notify"] if notifies else [])} if is_daemon else {"oneshot"}
            return value not in supported
        case "KillMode":
            # Any other mode kills the containers at each restart.
            return component.name == "containerd" and value not in ("process", "none")
        case "MountFlags":
            return component.runs_pods and value in ("slave", "private")
        case _:
            is_isolated = key in _ISOLATION_KEYS or (component.runs_pods and key in _MOUNT_NAMESPACE_KEYS)
            return is_isolated and value not in _FALSE
