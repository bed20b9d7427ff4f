"""Verifies a host's SSH key before anything else is sent, and records the keys that the operator accepts."""

import base64
import os
import re
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from ipaddress import ip_address
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PublicFormat,
    SSHCertificate,
    SSHCertificateType,
    load_ssh_public_identity,
)
from paramiko import HostKeys, MissingHostKeyPolicy, PKey, SSHClient

from bootstrap.errors import KbsError
from bootstrap.remote.known_hosts import Entry, find_command_entries, find_file_entries, find_revocation_file
from bootstrap.remote.ssh_config import Route, format_host_name

_CERTIFICATE_SUFFIX = "-cert-v01@openssh.com"


@dataclass(frozen=True)
class NewKey:
    route: Route
    kind: str
    text: str
    fingerprint: str

    def __str__(self) -> str:
        return f"{self.route.host_keys.name} {self.kind} {self.fingerprint}"


class UnknownHostKey(KbsError):
    def __init__(self, key: NewKey) -> None:
        super().__init__(
            f"unknown SSH host key {key.kind} {key.fingerprint}",
            where=key.route.label,
            fix="compare the fingerprint with the host's own, then add --accept-new-host-keys",
        )
        self.key = key


class HostKeyRejectedError(KbsError):
    """The key has changed, is revoked, or lacks the certificate that known_hosts requires. No option accepts it."""


class HostKeyVerifier(MissingHostKeyPolicy):
    """paramiko's policy for one connection. `address` is the peer's IP address, or None behind a proxy."""

    def __init__(self, route: Route, address: str | None = None) -> None:
        self._route = route
        self._options = route.host_keys
        self._address = address
        self._file_entries = find_file_entries(route, self._options.name)

    def order_algorithms(self, algorithms: Sequence[str]) -> list[str]:
        """Returns `algorithms` and their certificate variants, in order of preference.

        Certificates come first if a CA is trusted, and then the types of the host's known keys.
        """
        entries = self._file_entries + find_command_entries(self._route, self._options.name, "ORDER")
        known_types = {entry.key_type for entry in entries if not entry.marker}
        plain = sorted(algorithms, key=lambda name: ("ssh-rsa" if name.startswith("rsa-") else name) not in known_types)
        certified = [name + _CERTIFICATE_SUFFIX for name in plain]
        return certified + plain if _select_keys(entries, "@cert-authority") else plain + certified

    def missing_host_key(self, client: SSHClient, hostname: str, key: PKey) -> None:
        self.verify_key(key)

    def verify_key(self, key: PKey) -> None:
        """Returns if `key` is trusted. Raises UnknownHostKey only if no source has any key or CA for the host."""
        options, certificate = self._options, _parse_certificate(key)
        entries = self._file_entries + find_command_entries(self._route, options.name, "HOSTNAME", key)
        if options.name != options.name_without_port and not _select_keys(entries, ""):
            # An entry without a port may be another sshd's, so it can confirm or revoke a key but not contradict it.
            portless = find_file_entries(self._route, options.name_without_port)
            entries += [entry for entry in portless if entry.marker or entry.key_base64 == key.get_base64()]
        address_entries = self._find_address_entries(key)
        self._check_not_revoked(key, certificate, entries + address_entries)
        if certificate and self._is_certificate_trusted(certificate, _select_keys(entries, "@cert-authority")):
            return
        self._check_unchanged(key, entries)
        self._check_unchanged(key, address_entries)
        if _select_keys(entries, ""):
            return
        if _select_keys(entries, "@cert-authority"):
            line = shlex.quote(f"{options.name} {key.get_name()} {key.get_base64()}")
            raise HostKeyRejectedError(
                "known_hosts has a @cert-authority for it, but it has no valid certificate from that CA",
                where=self._route.label,
                details=[f"it shows {key.get_name()} {key.fingerprint}"],
                fix="have the CA sign its key; or, if that is the host's own fingerprint: "
                f"echo {line} >>{shlex.quote(str(options.output_file))}",
            )
        raise UnknownHostKey(NewKey(self._route, key.get_name(), key.get_base64(), key.fingerprint))

    def _find_address_entries(self, key: PKey) -> list[Entry]:
        """Implements CheckHostIP."""
        address = self._address
        if not (self._options.check_address and address) or ip_address(address).is_loopback:
            return []
        if address == self._route.hostname:
            return []
        name = format_host_name(address, self._route.port)
        return find_file_entries(self._route, name) + find_command_entries(self._route, name, "ADDRESS", key)

    def _check_not_revoked(self, key: PKey, certificate: SSHCertificate | None, entries: Sequence[Entry]) -> None:
        public_keys = [f"{key.get_name()} {key.get_base64()}"]
        if certificate:
            public_keys += [certificate.public_bytes().decode(), _format_ca_key(certificate)]
        if _select_keys(entries, "@revoked") & {line.split()[1] for line in public_keys}:
            source = "known_hosts"
        elif path := find_revocation_file(self._route, public_keys):
            source = str(path)
        else:
            return
        what = f"its SSH host key is revoked in {source}; nothing was sent to it"
        raise HostKeyRejectedError(what, where=self._route.label, fix="give the host a new key")

    def _is_certificate_trusted(self, certificate: SSHCertificate, ca_keys: set[str]) -> bool:
        # Only * and ? are wildcards.
        principals = (name.decode(errors="replace").replace("[", "[[]") for name in certificate.valid_principals)
        return (
            _format_ca_key(certificate).split()[1] in ca_keys
            and certificate.type is SSHCertificateType.HOST
            and any(fnmatchcase(self._options.name_without_port, pattern) for pattern in principals)
            and certificate.valid_after <= time.time() < certificate.valid_before
            and not certificate.critical_options
        )

    def _check_unchanged(self, key: PKey, entries: Sequence[Entry]) -> None:
        known = [entry for entry in entries if not entry.marker]
        if not known or key.get_base64() in _select_keys(known, ""):
            return
        truncated = [entry for entry in known if entry.file and key.get_base64().startswith(entry.key_base64)]
        notes = [f"the entry for {entry.name} in {entry.file} is truncated" for entry in truncated]
        steps = dict.fromkeys(
            shlex.join(["ssh-keygen", "-R", entry.name, "-f", str(entry.file)])
            if entry.file
            else "update the source of KnownHostsCommand"
            for entry in known
        )
        raise HostKeyRejectedError(
            "its SSH host key has changed, so this may be another machine; nothing was sent to it",
            where=self._route.label,
            details=[f"it now shows {key.get_name()} {key.fingerprint}", *notes],
            fix=f"if you reinstalled it: {'; '.join(steps)}",
        )


def _select_keys(entries: Sequence[Entry], marker: str) -> set[str]:
    return {entry.key_base64 for entry in entries if entry.marker == marker}


def _parse_certificate(key: PKey) -> SSHCertificate | None:
    """Returns the certificate that came with `key`, if it has a valid signature."""
    if not (blob := key.public_blob):
        return None
    try:
        certificate = load_ssh_public_identity(blob.key_type.encode() + b" " + base64.b64encode(blob.key_blob))
        if not isinstance(certificate, SSHCertificate):
            return None
        certificate.verify_cert_signature()
    except ValueError, InvalidSignature, UnsupportedAlgorithm:
        return None
    return certificate


def _format_ca_key(certificate: SSHCertificate) -> str:
    return certificate.signature_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def _append_line(path: Path, line: str) -> None:
    """Appends all of `line` or, on a full disk, none of it."""
    with path.open("a+b", buffering=0) as file:
        file.seek(0)
        content = file.readall()
        data = (b"" if content[-1:] in (b"", b"\n") else b"\n") + os.fsencode(line) + b"\n"
        try:
            while data:
                data = data[file.write(data) :]
        except OSError:
            file.truncate(len(content))
            raise


def record_key(key: NewKey) -> None:
    """Adds `key` to known_hosts. It is an error if that fails, since a later change of key would go unnoticed."""
    options = key.route.host_keys
    path, name = options.output_file, HostKeys.hash_host(options.name) if options.hash_new else options.name
    # Such a name would be read back as a list, a pattern or a marker.
    if re.search(r"[\s,*?!]|^[#@|]", options.name):
        fix = "set a HostKeyAlias of letters, digits, dots and hyphens for it in your ssh config"
        raise KbsError(f"{options.name!r} is not a valid name in {path}", where=key.route.label, fix=fix)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _append_line(path, f"{name} {key.kind} {key.text}")
    except OSError as error:
        fix = "make that file writable and free disk space, or name another one in SSH_KNOWN_HOSTS"
        what = f"cannot add its SSH host key to {path}: {error.strerror}"
        raise KbsError(what, where=key.route.label, fix=fix) from None
    if key.text not in _select_keys(find_file_entries(key.route, options.name), ""):
        what = f"its SSH host key was added to {path}, but ssh-keygen does not find it there"
        raise KbsError(what, where=key.route.label, fix="name another file in SSH_KNOWN_HOSTS")
