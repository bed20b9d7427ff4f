"""The cluster's secrets as an immutable set of files, named as in CERT_DIR."""

import base64
import hashlib
import json
import re
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from cryptography import x509

from bootstrap.errors import KbsError
from bootstrap.pki import certificates
from bootstrap.pki.certificates import Authority, Identity

AUTHORITIES = {"ca": "kubernetes", "etcd-ca": "etcd", "front-proxy-ca": "kubernetes-front-proxy"}
ROOTS = (
    *(f"{name}.{suffix}" for name in AUTHORITIES for suffix in ("crt", "key")),
    "service-account.key",
    "service-account.pub",
    "encryption.key",
)
"""The files that cannot be made again without breaking the cluster."""

ROTATION = "rotation"
"""The file that names the step which a rotation of the authorities has reached."""
TRUST, REISSUE, DROP = STEPS = ("trust", "reissue", "drop")
SUCCESSORS = {f"{name}.{suffix}": f"{name}.next.{suffix}" for name in AUTHORITIES for suffix in ("crt", "key")}
ROOTS_FORMAT = 1

ADMIN_GROUP = "kbs:cluster-admins"
ADMIN = Identity("admin", "kbs-admin", group=ADMIN_GROUP)

# PEM allows any text ahead of its first line.
_OUR_KEY = b"Made by kbs."
_PULL = "correct it; or move CERT_DIR away, and rebuild it with kbs certs pull"


@dataclass(frozen=True)
class Vault:
    files: Mapping[str, bytes]

    @cached_property
    def step(self) -> str:
        """Empty unless the authorities are being rotated."""
        step = self.files.get(ROTATION, b"").decode(errors="replace").strip()
        if step not in ("", *STEPS):
            raise KbsError(f"the file {ROTATION} names no step of a rotation", where="CERT_DIR", fix=_PULL)
        return step

    @cached_property
    def roots(self) -> Vault:
        """Without what can be issued again."""
        names = (*ROOTS, *((*SUCCESSORS.values(), ROTATION) if self.step else ()))
        return Vault({name: self.files[name] for name in names if name in self.files})

    @cached_property
    def root_checksums(self) -> Mapping[str, str]:
        """Blind to line ends and spaces, which copying a file may change."""
        roots = (self.after_rotation() if self.step == DROP else self).roots
        return {name: hashlib.sha256(b"".join(content.split())).hexdigest() for name, content in roots.files.items()}

    def owns(self, checksums: Mapping[str, str]) -> bool:
        """Whether a host with these roots is ours. It may be some steps behind in a rotation."""
        return any(vault.root_checksums == checksums for vault in self.get_rotation_stages())

    def get_rotation_stages(self) -> tuple[Vault, ...]:
        """This vault, and the same at each earlier step of a rotation in progress."""
        earlier = ("", *STEPS)[: STEPS.index(self.step) + 1] if self.step else ()
        return self, *map(self.at_step, earlier)

    @cached_property
    def signers(self) -> Mapping[str, Authority]:
        return {name: self._trusted[name][-1 if self.step == REISSUE else 0] for name in AUTHORITIES}

    @cached_property
    def _trusted(self) -> Mapping[str, tuple[Authority, ...]]:
        kinds = {"": ("",), DROP: (".next",)}.get(self.step, ("", ".next"))
        trusted = {name: tuple(self._authority(name + kind) for kind in kinds) for name in AUTHORITIES}
        keys = [certificates.public_pem(authority.key) for each in trusted.values() for authority in each]
        if len(set(keys)) < len(keys):
            what = "two of the authorities have one key, so that a certificate for one would pass for the other"
            raise KbsError(what, where="CERT_DIR", fix="supply a different one for each, or let kbs make the others")
        return trusted

    @cached_property
    def shared(self) -> Mapping[str, bytes]:
        """What components read beside their own certificates, by its name on a host."""
        pem, signer = certificates.certificate_pem, self.signers["ca"]
        return {
            # With no chain, or anyone with a certificate from the authority above could log in.
            **{f"{name}.crt": pem(*(a.certificate for a in trusted)) for name, trusted in self._trusted.items()},
            # For pods, where OpenSSL wants a path to a root.
            "ca-chain.crt": pem(*dict.fromkeys(c for a in self._trusted["ca"] for c in (a.certificate, *a.chain))),
            "ca-signer.crt": pem(signer.certificate),
            "ca.key": certificates.key_pem(signer.key),
            **{name: self.files[name] for name in ("service-account.key", "service-account.pub")},
        }

    def _authority(self, name: str) -> Authority:
        def refusal(what: str) -> KbsError:
            return KbsError(what, where="CERT_DIR", fix=_PULL)

        try:
            listed = x509.load_pem_x509_certificates(self.files.get(f"{name}.crt", b""))
            key = certificates.load_key(self.files.get(f"{name}.key", b""))
        except certificates.UNREADABLE as error:
            raise refusal(f"{name}.crt or {name}.key cannot be read: {str(error).partition('. ')[0]}") from None
        own = next((certificate for certificate in listed if certificate.public_key() == key.public_key()), None)
        if own is None:
            raise refusal(f"{name}.key is not the key of {name}.crt")
        if not certificates.may_sign(own):
            raise refusal(f"{name}.crt may not sign certificates: it needs CA:TRUE and keyCertSign")
        return Authority(own, key, tuple(certificate for certificate in listed if certificate != own))

    def with_roots(self, now: datetime) -> Vault:
        """Adds the authorities and keys that a new cluster lacks."""
        files = self._with_authorities("", now)
        if "service-account.key" not in files or "service-account.pub" not in files:
            key = self._key("service-account.key") or certificates.new_token_key()
            files.setdefault("service-account.key", certificates.key_pem(key))
            files["service-account.pub"] = certificates.public_pem(key)
        files.setdefault("encryption.key", base64.b64encode(secrets.token_bytes(32)) + b"\n")
        # AES and secretbox keys have 16, 24 or 32 bytes. The other two are PEM, whose last line marks their end.
        damaged = [name for name in ("service-account.key", "service-account.pub") if b"-----END" not in files[name]]
        if not re.fullmatch(rb"[\w+/]{22}==|[\w+/]{32}|[\w+/]{43}=", files["encryption.key"].strip()):
            damaged.append("encryption.key")
        if damaged:
            raise KbsError(f"{', '.join(damaged)}: empty or truncated", where="CERT_DIR", fix=_PULL)
        return Vault(files)

    def _key(self, name: str) -> certificates.Key | None:
        try:
            return certificates.load_key(self.files[name]) if name in self.files else None
        except certificates.UNREADABLE:
            fix = "supply an unencrypted RSA or ECDSA key in PEM form, or move it away"
            raise KbsError(f"{name} cannot be read", where="CERT_DIR", fix=fix) from None

    def _with_authorities(self, kind: str, now: datetime) -> dict[str, bytes]:
        files = dict(self.files)
        for name, common_name in AUTHORITIES.items():
            crt, key = f"{name}{kind}.crt", f"{name}{kind}.key"
            if crt not in files:
                # Keys are saved first, so one of ours may be alone after an interrupted run.
                if not files.get(key, _OUR_KEY).startswith(_OUR_KEY):
                    raise KbsError(f"{key} has no {crt}", where="CERT_DIR", fix=f"add {crt}, or move the key away")
                # OpenSSL tries only the first of two trusted authorities with one name.
                authority = certificates.new_authority(f"{common_name} {secrets.token_hex(3)}", now, self._key(key))
                files.setdefault(key, _OUR_KEY + b"\n" + certificates.key_pem(authority.key))
                files[crt] = certificates.certificate_pem(authority.certificate)
            elif key not in files:
                raise KbsError(f"{crt} has no {key}", where="CERT_DIR", fix="add the key, or move both away")
        return files

    def with_certificates(
        self, wanted: Iterable[tuple[str, Identity]], now: datetime, lifetime: timedelta, renew: bool = False
    ) -> Vault:
        """Keeps each certificate that fits and issues the others. `wanted` pairs a folder with an identity."""
        files = dict(self.files)
        for folder, identity in wanted:
            (crt, key), signer = pair_names(folder, identity), self.signers[identity.authority]
            if renew or not certificates.fits(files.get(crt, b""), files.get(key, b""), identity, signer, now):
                if (end := signer.certificate.not_valid_after_utc) <= now:
                    what = f"{identity.authority}.crt expired on {end:%Y-%m-%d}"
                    raise KbsError(what, where="CERT_DIR", fix="if this machine's clock is right, kbs certs rotate-ca")
                files[crt], files[key] = certificates.issue(identity, signer, now, lifetime)
        return Vault(files)

    def adopting(self, found: Iterable[tuple[str, Identity, bytes, bytes]], now: datetime) -> Vault:
        """Takes over each certificate and key that another copy of CERT_DIR has issued since, so nothing restarts."""
        files = dict(self.files)
        for folder, identity, theirs, their_key in found:
            (crt, key), signer = pair_names(folder, identity), self.signers[identity.authority]
            pairs = ((files.get(crt, b""), files.get(key, b"")), (theirs, their_key))
            if fitting := [pair for pair in pairs if certificates.fits(*pair, identity, signer, now)]:
                files[crt], files[key] = max(
                    fitting, key=lambda pair: x509.load_pem_x509_certificate(pair[0]).not_valid_before_utc
                )
        return Vault(files)

    def at_step(self, step: str) -> Vault:
        return Vault({**self.files, ROTATION: f"{step}\n".encode()})

    def rotating(self, now: datetime) -> Vault:
        """Begins a rotation, to the user's own `NAME.next.crt` where there is one."""
        # An interrupted end of the last rotation leaves successors that have succeeded already.
        spent = {new for old, new in SUCCESSORS.items() if self.files.get(new) == self.files[old]}
        files = Vault({name: text for name, text in self.files.items() if name not in spent})._with_authorities(
            ".next", now
        )
        for name in AUTHORITIES:
            successor = Vault(files)._authority(f"{name}.next").certificate
            if not successor.not_valid_before_utc <= now or certificates.near_expiry(successor, now):
                dates = f"from {successor.not_valid_before_utc:%Y-%m-%d} to {successor.not_valid_after_utc:%Y-%m-%d}"
                fix = "supply one that is valid now and will stay so, or move it away; nothing was changed"
                raise KbsError(f"{name}.next.crt is valid only {dates}", where="CERT_DIR", fix=fix)
        # Nothing trusts an expired authority, so there is no service left to keep up.
        expired = any(signer.certificate.not_valid_after_utc <= now for signer in self.signers.values())
        return Vault(files).at_step(DROP if expired else TRUST)

    def after_rotation(self) -> Vault:
        files = {**self.files, **{old: self.files.get(new, b"") for old, new in SUCCESSORS.items()}}
        return Vault({name: text for name, text in files.items() if name not in (ROTATION, *SUCCESSORS.values())})

    def dumps(self) -> bytes:
        """The roots as one file, for masters and backups."""
        files = {name: base64.b64encode(content).decode() for name, content in sorted(self.roots.files.items())}
        return json.dumps({"format": ROOTS_FORMAT, "files": files}, indent=1).encode() + b"\n"

    @classmethod
    def loads(cls, text: str | bytes) -> Vault | None:
        """None if it is damaged."""
        try:
            data = json.loads(text)
            if data["format"] != ROOTS_FORMAT:
                raise KbsError(f"the keys are stored in format {data['format']}", fix="install a newer kbs")
            roots = cls({name: base64.b64decode(content) for name, content in data["files"].items()}).roots
        except ValueError, KeyError, TypeError, AttributeError:
            return None
        return roots if roots.files.keys() >= set(ROOTS) else None


def host_folder(node_name: str) -> str:
    return f"hosts/{node_name}/"


def pair_names(folder: str, identity: Identity) -> tuple[str, str]:
    return f"{folder}{identity.file}.crt", f"{folder}{identity.file}.key"
