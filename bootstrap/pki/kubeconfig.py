"""The operator's kubeconfig: making it, and merging it into their own."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from bootstrap import atomic
from bootstrap.errors import KbsError
from bootstrap.pki.vault import Vault
from bootstrap.templates import render


class _Quoting(yaml.SafeDumper):
    """Go reads some words as numbers or booleans that PyYAML would leave bare, such as `y`, `1e3` and `089`."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if data[1:] and data[0].isalpha() else '"')


_Quoting.add_representer(str, _Quoting.represent_str)


def admin_kubeconfig(vault: Vault, name: str, server: str, masters: Mapping[str, str]) -> bytes:
    """`masters` maps node names to API addresses; each gets a context of its own."""

    servers = {name: server, **{f"{name}-{master}": address for master, address in masters.items()}}
    files = {
        "ca": vault.shared["ca-chain.crt"],
        "certificate": vault.files["admin.crt"],
        "key": vault.files["admin.key"],
    }
    credentials = {field: base64.b64encode(content).decode() for field, content in files.items()}
    return render("kubectl/admin-kubeconfig.yaml", name=name, servers=servers, **credentials).encode()


def merge(ours: bytes, path: Path) -> str:
    """Adds or refreshes our entries in `path`, whose current context stays if it has one. Gives our context."""
    new, path = yaml.safe_load(ours), path.resolve()
    fix = "mend it, or point KUBECONFIG at another file"
    if path.exists() and not path.is_file():
        raise KbsError("is not a plain file, so it was left alone", where=path, fix="point KUBECONFIG at one")
    try:
        old: dict[str, Any] = (yaml.safe_load(path.read_bytes()) if path.exists() else None) or {}
        merged = {**new, **{key: value for key, value in old.items() if value}}
        for section in ("clusters", "users", "contexts"):
            names = {entry["name"] for entry in new[section]}
            merged[section] = [entry for entry in old.get(section) or [] if entry["name"] not in names] + new[section]
    except yaml.YAMLError, AttributeError, KeyError, TypeError:
        raise KbsError("is not a kubeconfig, so it was left alone", where=path, fix=fix) from None
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    atomic.write(path, yaml.dump(merged, Dumper=_Quoting, sort_keys=False).encode())
    return str(new["current-context"])
