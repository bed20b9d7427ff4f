"""Reads what the user's files say about a host's keys. A source that cannot be read is an error, never "no entry"."""

import os
import shlex
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from paramiko import PKey

from bootstrap.errors import KbsError
from bootstrap.remote.openssh import run_openssh
from bootstrap.remote.ssh_config import Route
from bootstrap.remote.ssh_syntax import expand_tokens

_KRL_MAGIC = b"SSHKRL\n\0"


@dataclass(frozen=True)
class Entry:
    marker: str
    """"@revoked", "@cert-authority" or empty."""
    key_type: str
    key_base64: str
    name: str
    """The name that was looked up."""
    file: Path | None
    """None for the output of KnownHostsCommand."""


def find_file_entries(route: Route, name: str) -> list[Entry]:
    return [*_find_entries(route, name, _read_known_hosts(route, path), path) for path in route.host_keys.files]


def find_command_entries(route: Route, name: str, reason: str, key: PKey | None = None) -> list[Entry]:
    """Runs KnownHostsCommand, if there is one. `reason` is its %I token, and `key` the key that the host presented."""
    if not route.host_keys.command:
        return []
    program, *arguments = route.host_keys.command
    key_values = (key.get_name(), key.fingerprint, key.get_base64()) if key else ("NONE",) * 3
    tokens = {**route.tokens, "H": name, "I": reason, **dict(zip("tfK", key_values, strict=True))}
    fix = "correct KnownHostsCommand in your ssh config"
    try:
        result = run_openssh(program, *(expand_tokens(argument, tokens) for argument in arguments))
    except ValueError as error:
        raise KbsError(f"cannot expand KnownHostsCommand: {error}", where=route.label, fix=fix) from None
    if result.returncode:
        what = f"cannot verify its SSH host key: KnownHostsCommand exited with status {result.returncode}"
        raise KbsError(what, where=route.label, details=result.stderr.splitlines()[-3:], fix=fix)
    return list(_find_entries(route, name, result.stdout, None))


def _read_known_hosts(route: Route, path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError as error:
        # A dangling link may point to a file system that is not mounted.
        if isinstance(error, FileNotFoundError | NotADirectoryError) and not path.is_symlink():
            return ""
        what = f"cannot verify its SSH host key: cannot read {path}: {error.strerror}"
        fix = "make that file readable, or name another one in SSH_KNOWN_HOSTS"
        raise KbsError(what, where=route.label, fix=fix) from None


def _find_entries(route: Route, name: str, text: str, file: Path | None) -> Iterator[Entry]:
    """ssh-keygen does the search, as it knows hashed names, patterns and markers."""
    if not text:
        return
    result = run_openssh("ssh-keygen", "-F", name, "-f", "/dev/stdin", stdin=text)
    # Status 1 with no message means that nothing matched.
    if result.returncode and (result.returncode != 1 or result.stderr):
        what = f"cannot verify its SSH host key: ssh-keygen -F exited with status {result.returncode}"
        fix = f"run ssh-keygen -F {shlex.quote(name)} on {file or 'the output of KnownHostsCommand'}, and fix its error"
        raise KbsError(what, where=route.label, details=result.stderr.splitlines()[-3:], fix=fix)
    for fields in (line.split() for line in result.stdout.split("\n") if line and not line.startswith("#")):
        marker = fields.pop(0) if fields[0].startswith("@") else ""
        # A truncated line still shows that the host had a key.
        key_type, key_base64 = [*fields[1:], "", ""][:2]
        yield Entry(marker, key_type, key_base64, name, file)


def find_revocation_file(route: Route, public_keys: Collection[str]) -> Path | None:
    """Returns the RevokedHostKeys file that revokes one of `public_keys`, which are lines as in a .pub file."""
    for path in route.host_keys.revocation_files:
        try:
            content = path.read_bytes()
            if _is_in_krl(path, public_keys) if content.startswith(_KRL_MAGIC) else _is_in_list(content, public_keys):
                return path
        except (OSError, ValueError) as error:
            what = f"cannot verify its SSH host key: cannot read RevokedHostKeys {path}"
            fix = "make that file a readable list of public keys or a KRL, or correct your ssh config"
            raise KbsError(what, where=route.label, details=[str(error)], fix=fix) from None
    return None


def _is_in_krl(path: Path, public_keys: Collection[str]) -> bool:
    with tempfile.TemporaryDirectory() as directory:
        key_files = [Path(directory, f"{index}.pub") for index in range(len(public_keys))]
        for key_file, public_key in zip(key_files, public_keys, strict=True):
            key_file.write_text(f"{public_key}\n", encoding="ascii")
        result = run_openssh("ssh-keygen", "-Q", "-f", str(path), *map(str, key_files))
    if result.returncode and "REVOKED" not in result.stdout:
        raise ValueError(result.stderr.strip())
    return result.returncode != 0


def _is_in_list(content: bytes, public_keys: Collection[str]) -> bool:
    lines = [line for line in map(str.strip, os.fsdecode(content).split("\n")) if line and not line.startswith("#")]
    return bool(lines) and not _get_fingerprints(lines).isdisjoint(_get_fingerprints(public_keys))


def _get_fingerprints(public_keys: Collection[str]) -> set[str]:
    """A certificate has the fingerprint of its key."""
    result = run_openssh("ssh-keygen", "-l", "-f", "-", stdin="".join(f"{line}\n" for line in public_keys))
    fingerprints = [line.split()[1] for line in result.stdout.split("\n") if line]
    if len(fingerprints) != len(public_keys):
        raise ValueError("a line is not a public key")
    return set(fingerprints)
