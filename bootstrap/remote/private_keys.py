"""Loads SSH private keys in the formats that OpenSSH reads. paramiko's own loader supports only some of them."""

import base64
import copy
import io
import os
import secrets
import tempfile
import threading
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

from cryptography.exceptions import InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from paramiko import ECDSAKey, Ed25519Key, Message, PKey, RSAKey

from bootstrap.remote.openssh import run_openssh

_OPENSSH_HEADER = b"-----BEGIN OPENSSH PRIVATE KEY-----"
_OPENSSH_MAGIC = b"openssh-key-v1\0"
_CERTIFICATE_SUFFIX = "-cert.pub"
# All hosts share one decryption of each key.
_load_lock = threading.Lock()


class UnusableKeyError(Exception):
    """The message completes a sentence whose subject is the key's path."""


class PassphraseError(UnusableKeyError):
    """The passphrase is missing or wrong."""


def load_keys(path: Path, passphrase: str | None) -> list[PKey]:
    """Returns the key at `path` with its certificate, if there is one, and then without. Raises UnusableKeyError."""
    path = Path(str(path).removesuffix(_CERTIFICATE_SUFFIX))
    with _load_lock:
        key = _load_cached(path, passphrase)
    if isinstance(key, UnusableKeyError):
        raise key
    # ssh also ignores a certificate that it cannot read.
    with suppress(OSError, ValueError):
        certified = copy.copy(key)
        certified.load_certificate(f"{path}{_CERTIFICATE_SUFFIX}")
        return [certified, key]
    return [key]


def read_public_keys(path: Path) -> list[str]:
    """Returns in base64 the certificate and the public key of `path`, as far as they need no passphrase."""
    public_keys = []
    for suffix in (_CERTIFICATE_SUFFIX, ".pub"):
        with suppress(OSError, IndexError):
            public_keys.append(Path(str(path).removesuffix(".pub") + suffix).read_text(errors="replace").split()[1])
    with suppress(OSError, ValueError, UnusableKeyError):
        return public_keys or [_read_embedded_public_key(path.read_bytes()) or load_keys(path, None)[-1].get_base64()]
    return []


def _read_embedded_public_key(content: bytes) -> str | None:
    """The OpenSSH format has the public key in clear, after the cipher, the KDF, its options and the key count."""
    if _OPENSSH_HEADER not in content:
        return None
    body = base64.b64decode(content.partition(_OPENSSH_HEADER)[2].partition(b"-----")[0])
    message = Message(body.removeprefix(_OPENSSH_MAGIC))
    for _ in range(3):
        message.get_binary()
    message.get_int()
    return base64.b64encode(message.get_binary()).decode()


@cache
def _load_cached(path: Path, passphrase: str | None) -> PKey | UnusableKeyError:
    """Returns the error instead of raising it, so that it is cached too."""
    try:
        content = path.read_bytes()
        try:
            return _parse_key(content, passphrase)
        except ValueError, InvalidTag, UnsupportedAlgorithm:
            return _parse_key(*_convert_key(content, passphrase))
    except UnusableKeyError as error:
        return error
    except OSError as error:
        return UnusableKeyError(f"cannot be read: {error.strerror}")
    except (ValueError, UnsupportedAlgorithm) as error:
        return UnusableKeyError(f"cannot be used ({error}); load it with ssh-add")


def _parse_key(content: bytes, passphrase: str | None) -> PKey:
    load = serialization.load_ssh_private_key if _OPENSSH_HEADER in content else serialization.load_pem_private_key
    try:
        # cryptography warns about DSA keys, which are rejected below.
        with warnings.catch_warnings(action="ignore"):
            key = load(content, os.fsencode(passphrase) if passphrase else None)
    except TypeError:  # how cryptography says that the key is encrypted
        raise PassphraseError("needs its passphrase") from None
    match key:
        case rsa.RSAPrivateKey():
            return RSAKey(key=key)
        case ec.EllipticCurvePrivateKey(curve=ec.SECP256R1() | ec.SECP384R1() | ec.SECP521R1()):
            return ECDSAKey(vals=(key, key.public_key()))
        case ed25519.Ed25519PrivateKey():
            encoding, key_format = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH
            text = key.private_bytes(encoding, key_format, serialization.NoEncryption()).decode()
            return Ed25519Key(file_obj=io.StringIO(text))
    raise UnusableKeyError("is not an RSA, ECDSA or Ed25519 key")


def _convert_key(content: bytes, passphrase: str | None) -> tuple[bytes, str]:
    """Has ssh-keygen re-encrypt a copy of the key with a cipher that cryptography supports.

    Returns the copy and its random passphrase. No passphrase is on a command line, and no key is decrypted to disk.
    """
    new_passphrase = secrets.token_hex(32)
    answers = [passphrase, new_passphrase, new_passphrase] if passphrase else [new_passphrase, new_passphrase]
    environment = {name: value for name, value in os.environ.items() if not name.endswith("DISPLAY")}
    with tempfile.TemporaryDirectory() as directory:
        key_file = Path(directory, "key")
        key_file.touch(0o600)
        key_file.write_bytes(content)
        # One KDF round is enough for a random passphrase.
        options = ["-a", "1", "-Z", "aes256-ctr", "-f", str(key_file), *([] if passphrase else ["-P", ""])]
        result = run_openssh(
            *("ssh-keygen", "-p", *options),
            stdin="".join(f"{answer}\n" for answer in answers),
            environment=environment | {"SSH_ASKPASS_REQUIRE": "never"},
            detach=True,
        )
        if result.returncode == 0:
            return key_file.read_bytes(), new_passphrase
    if "incorrect passphrase" in result.stderr:
        raise PassphraseError("has another passphrase than the one given" if passphrase else "needs its passphrase")
    raise UnusableKeyError(f"is not a private key that ssh reads: {result.stderr.rpartition(': ')[2].strip()}")
