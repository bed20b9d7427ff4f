"""Reads and writes CERT_DIR."""

import fcntl
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from bootstrap import atomic
from bootstrap.errors import KbsError
from bootstrap.pki.vault import ROTATION, Vault

FORMAT = 1
KUBECONFIG = "admin.kubeconfig"
BINDING = "cluster.json"
_OWN_FILES = {"format": b"%d\n" % FORMAT, ".gitignore": b"*\n"}
_PATTERNS = ("*.crt", "*.key", "*.pub", "hosts/*/*.crt", "hosts/*/*.key", KUBECONFIG, BINDING, ROTATION, *_OWN_FILES)


def load(folder: Path) -> Vault:
    """A folder that does not exist gives an empty vault."""
    paths = (path for pattern in _PATTERNS for path in folder.glob(pattern))
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    if (found := files.get("format", _OWN_FILES["format"]).strip()) != b"%d" % FORMAT:
        what = f"has the format {found.decode(errors='replace')!r}, and this kbs reads {FORMAT}"
        raise KbsError(what, where=folder, fix="install the newer kbs that wrote it")
    return Vault(files)


def save(folder: Path, vault: Vault, stored: Vault) -> None:
    """Writes what differs from `stored`, in an order that any interruption leaves usable."""
    wanted = {**_OWN_FILES, **vault.files}
    if "format" not in stored.files and wanted[".gitignore"].strip().splitlines()[-1:] != [b"*"]:
        what = "has a .gitignore that would let git take the cluster's keys; nothing was changed"
        raise KbsError(what, where=folder, fix="give CERT_DIR a folder of its own")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & 0o777 != 0o700:
        folder.chmod(0o700)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # Not every network file system locks a directory; the check below then covers all but a moment.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        if "encryption.key" not in stored.files and (folder / "encryption.key").exists():
            what = "another kbs run has just created a cluster's keys here; nothing was changed"
            raise KbsError(what, where=folder, fix="give each cluster its own CERT_DIR, then run the command again")
        _write_changes(folder, descriptor, wanted, stored)
    finally:
        os.close(descriptor)


def _write_changes(folder: Path, descriptor: int, wanted: Mapping[str, bytes], stored: Vault) -> None:
    changed = [name for name, content in wanted.items() if stored.files.get(name) != content]
    for name in sorted(changed, key=lambda name: (name not in _OWN_FILES, name == ROTATION, not name.endswith(".key"))):
        path = folder / name
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A host's certificate that a power cut tears is simply issued again.
        with atomic.replacing(path, durable="/" not in name) as file:
            file.write(wanted[name])
    if changed:
        os.fsync(descriptor)
    for name in sorted(stored.files.keys() - wanted.keys(), key=lambda name: (name != ROTATION, name.endswith(".key"))):
        (folder / name).unlink(missing_ok=True)
