"""The settings for containerd, and DOCKER_OPTS translated to them."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from bootstrap.config import values
from bootstrap.config.flags import parse_flags
from bootstrap.config.hosts import split_list
from bootstrap.config.reference import registry_host
from bootstrap.errors import KbsError, raise_all


@dataclass(frozen=True)
class RuntimeOptions:
    insecure_registries: tuple[str, ...] = ()
    docker_hub_mirrors: tuple[str, ...] = ()
    data_root: str = "/var/lib/containerd"
    snapshotter: str = "overlayfs"
    log_max_size: str | None = None
    log_max_files: int | None = None
    max_concurrent_downloads: int | None = None
    log_level: str = "info"


_SERVER = r"[A-Za-z0-9][\w.-]*(:\d{1,5})?"
_SNAPSHOTTERS = {"overlay2": "overlayfs", "overlay": "overlayfs", "vfs": "native", "btrfs": "btrfs", "zfs": "zfs"}
# Teardown empties the data root, so it must hold nothing else.
_SYSTEM_FOLDER = re.compile(
    r"/(home(/[^/]+)?|media|mnt|opt|root|srv|tmp|usr/local|var(/(cache|lib|local|log|opt|spool|tmp))?)?"
    r"|/(bin|boot|dev|etc|lib|lib64|proc|run|sbin|sys|usr(?!/local/)|usr/local/(s?bin|etc|lib|lib64|share)"
    r"|(opt|srv)/kubernetes|var/run|var/lib/(cni|dnf|etcd|kbs|kubelet|rpm|systemd))(/.*)?"
)


def registry_name(text: str) -> tuple[str]:
    server = re.sub("^https?://|/$", "", text)
    return (values.matching(_SERVER, server, "one registry (containerd takes no ranges)", "registry.local:5000"),)


def mirror_url(text: str) -> tuple[str]:
    if "@" in text:
        raise KbsError("a mirror's URL cannot hold a login", fix="take it out, and put it in REGISTRY_AUTH_FILE")
    return (values.matching(rf"https?://{_SERVER}(/[\w./~-]*)?", text, "a URL", "https://mirror.local").rstrip("/"),)


def storage_folder(text: str) -> str:
    values.matching(r"/[\w./+@-]*", text, "a plain absolute path", "/data/containerd")
    if _SYSTEM_FOLDER.fullmatch(path := posixpath.normpath("/" + text.lstrip("/"))):
        raise KbsError(f"{path} is a system folder", fix="give containerd its own, such as /data/containerd")
    return path


def _quantity(text: str) -> str:
    size = values.matching(r"(?i)(?=.*[1-9])\d{1,12}(\.\d{1,3})? ?([kmg]i?)?b?", text, "a size", "100m").upper()
    amount = size.rstrip(" KMGIB")
    unit = size.removeprefix(amount).strip(" IB")
    return f"{Decimal(amount)}{unit and unit + 'i'}"


_TRANSLATIONS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "--insecure-registry": ("insecure_registries", registry_name),
    "--registry-mirror": ("docker_hub_mirrors", mirror_url),
    "--data-root": ("data_root", storage_folder),
    "--storage-driver": ("snapshotter", lambda text: _SNAPSHOTTERS[values.choice(*_SNAPSHOTTERS)(text)]),
    "--log-opt=max-size": ("log_max_size", _quantity),
    "--log-opt=max-file": ("log_max_files", values.number(2, 10_000)),  # The kubelet refuses 1.
    "--max-concurrent-downloads": ("max_concurrent_downloads", values.number(1, 1000)),
    "--log-level": ("log_level", values.choice("debug", "info", "warn", "error", "fatal")),
    "--debug": ("log_level", lambda text: "debug" if values.boolean(text or "true") else "info"),
}
_SYNONYMS = {
    "--g": "--data-root",
    "--graph": "--data-root",
    "--s": "--storage-driver",
    "--l": "--log-level",
    "--D": "--debug",
}
_ALREADY_SO = {
    "--exec-opt=native.cgroupdriver=systemd",
    "--log-driver=json-file",
    "--live-restore",
    "--live-restore=true",
    "--bridge=none",
    "--iptables=false",
    "--ip-masq=false",
}


def parse_docker_opts(text: str) -> RuntimeOptions:
    fields: dict[str, Any] = {}
    errors = []
    for flag in parse_flags(text):
        if flag in _ALREADY_SO:
            continue
        parts = flag.split("=", 2 if flag.startswith("--log-opt=") else 1)
        option, argument = "=".join(parts[:-1]) or flag, parts[-1] if len(parts) > 1 else ""
        option = _SYNONYMS.get(option, option)
        if option not in _TRANSLATIONS:
            fix = f"take it out; kbs translates {', '.join(_TRANSLATIONS)}"
            errors.append(KbsError(f"{flag:.80} has no equivalent in containerd", fix=fix))
            continue
        field, parse = _TRANSLATIONS[option]
        try:
            value = parse(argument)
        except KbsError as error:
            errors.append(KbsError(f"{option}: {error.what}", fix=error.fix))
            continue
        fields[field] = tuple(dict.fromkeys(fields.get(field, ()) + value)) if isinstance(value, tuple) else value
    raise_all(errors)
    return RuntimeOptions(**fields)


def registry_mirrors(text: str) -> dict[str, tuple[str, ...]]:
    mirrors: dict[str, tuple[str, ...]] = {}
    for word in split_list(text):
        registry, _, url = values.matching(".+=.+", word, "a mirror", "docker.io=https://mirror.local").partition("=")
        name = registry_host(*registry_name(registry))
        mirrors[name] = mirrors.get(name, ()) + mirror_url(url)
    return mirrors


def snapshotter(text: str) -> str:
    if text.lower() in _SNAPSHOTTERS.values():
        return text.lower()
    return _SNAPSHOTTERS[values.choice(*_SNAPSHOTTERS)(text)]
