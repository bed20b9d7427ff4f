"""Reads KUBELET_CONFIG_FILE, and validates it and KUBELET_EXTRA_ARGS before any host is changed."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bootstrap.components.kubelet_schema import FIRST_MINOR_BY_FIELD, KUBELET_SCHEMA, LAST_COMPLETE_MINOR
from bootstrap.components.yaml_files import read_mapping
from bootstrap.components.yaml_schema import find_schema_errors
from bootstrap.config.settings import Settings
from bootstrap.errors import KbsError, raise_all
from bootstrap.release.versions import numbers

# A /24 without its network, gateway and broadcast addresses.
POD_ADDRESSES_PER_HOST = 253

# By key path: a regex for the values that kbs can work with, and why no other works. Null and empty are "".
_REQUIRED_VALUES = {
    "address": (r"(?!127\.|localhost|::1$).*", "the API server must reach the kubelet from other hosts"),
    "port": ("10250|0|", "kbs opens and checks port 10250"),
    "enableServer": ("True|", "kubectl logs and kubectl exec need the kubelet's server"),
    "healthzPort": ("10248|", "kbs checks the kubelet's health on 127.0.0.1:10248"),
    "healthzBindAddress": (r"127\.0\.0\.1|0\.0\.0\.0|::|", "kbs checks the kubelet's health on 127.0.0.1:10248"),
    "registerNode": ("True|", "only the kubelet creates a new host's Node object"),
    "containerRuntimeEndpoint": (r"((unix://)?(/var)?/run/containerd/containerd\.sock)?", "kbs runs containerd"),
    "cgroupDriver": ("systemd", "kbs configures containerd for the systemd driver"),
    "tlsCertFile": (".+", "the API server verifies the kubelet's certificate"),
    "tlsPrivateKeyFile": (".+", "the API server verifies the kubelet's certificate"),
    "authentication.x509.clientCAFile": (".+", "the API server authenticates with a client certificate"),
}
_FIELDS_BY_FLAG = {
    "--address": "address",
    "--cgroup-driver": "cgroupDriver",
    "--container-log-max-size": "containerLogMaxSize",
    "--container-runtime-endpoint": "containerRuntimeEndpoint",
    "--eviction-hard": "evictionHard",
    "--eviction-minimum-reclaim": "evictionMinimumReclaim",
    "--eviction-soft": "evictionSoft",
    "--healthz-bind-address": "healthzBindAddress",
    "--healthz-port": "healthzPort",
    "--kube-reserved": "kubeReserved",
    "--max-pods": "maxPods",
    "--system-reserved": "systemReserved",
}


def read_kubelet_overrides(settings: Settings, kubernetes_version: str) -> dict[str, Any]:
    """Return the content of KUBELET_CONFIG_FILE, or raise every error in it and in KUBELET_EXTRA_ARGS."""
    path, minor = settings.kubelet_config_file, numbers(kubernetes_version)[:2]
    overrides = read_mapping(path, "KUBELET_CONFIG_FILE") if path else {}
    flag_fields = _convert_flags(settings.extra_args.get("kubelet", ()))
    # A flag takes precedence over its field in the file.
    file_fields = {key: value for key, value in overrides.items() if key not in flag_fields}
    errors: list[KbsError] = []
    for where, fields, effective in ((path, overrides, file_fields), ("KUBELET_EXTRA_ARGS", flag_fields, flag_fields)):
        errors += find_schema_errors(fields, KUBELET_SCHEMA, where, is_exhaustive=minor <= LAST_COMPLETE_MINOR)
        errors += _find_version_errors(fields, minor, where)
        errors += _find_conflicts(effective, where)
        # Another network plugin may allocate addresses from pools of its own.
        if settings.network_plugin != "none":
            errors += _find_max_pods_errors(effective.get("maxPods"), where)
    raise_all(errors)
    # A null apiVersion or kind would erase the one that kbs writes.
    return {key: value for key, value in overrides.items() if value or key not in ("apiVersion", "kind")}


def _convert_flags(flags: Sequence[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for flag in flags:
        name, _, text = flag.partition("=")
        if not (field := _FIELDS_BY_FLAG.get(name.replace("_", "-"))):
            continue
        if isinstance(KUBELET_SCHEMA[field], Mapping):
            fields[field] = fields.get(field, {}) | dict(re.findall(r"([^\s,=<]+)\s*[=<]\s*([^\s,]*)", text))
        else:
            fields[field] = int(text) if KUBELET_SCHEMA[field] is int and re.fullmatch("[0-9]{1,9}", text) else text
    return fields


def _find_version_errors(fields: Mapping[str, Any], minor: tuple[int, ...], where: object) -> Iterator[KbsError]:
    for field, first_minor in FIRST_MINOR_BY_FIELD.items():
        if field in fields and minor < first_minor:
            what = f"the kubelet ignores {field} before Kubernetes {'.'.join(map(str, first_minor))}"
            yield KbsError(what, where=where, fix="remove the key until the upgrade to that version")


def _find_conflicts(fields: Mapping[str, Any], where: object) -> Iterator[KbsError]:
    for key_path, (regex, reason) in _REQUIRED_VALUES.items():
        value: Any = fields
        for key in key_path.split("."):
            if isinstance(value, dict) and key not in value:
                break
            value = value[key] if isinstance(value, dict) else None
        else:
            if not re.fullmatch(regex, text := "" if value is None else str(value)):
                yield KbsError(f"{key_path} cannot be {text or 'empty':.80}: {reason}", where=where, fix="remove it")


def _find_max_pods_errors(max_pods: object, where: object) -> Iterator[KbsError]:
    if isinstance(max_pods, int) and not 0 <= max_pods <= POD_ADDRESSES_PER_HOST:
        what = f"maxPods is {max_pods}, but each host's /24 has {POD_ADDRESSES_PER_HOST} pod addresses"
        yield KbsError(what, where=where, fix=f"use a value from 1 to {POD_ADDRESSES_PER_HOST}")
