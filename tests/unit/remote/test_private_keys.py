import subprocess

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from paramiko import Message, PKey

from bootstrap.remote.private_keys import PassphraseError, UnusableKeyError, load_keys, read_public_keys
from tests.unit.remote.ssh_server import generate_key, run_keygen

PASSPHRASE = "open sésame"
CIPHERS = subprocess.run(["ssh", "-Q", "cipher"], capture_output=True, text=True, check=True).stdout.split()


def check_signature(key, public_key):
    key_type, key_base64 = public_key.split()
    assert key.get_base64() == key_base64
    signature = key.sign_ssh_data(b"data", "rsa-sha2-256" if key_type == "ssh-rsa" else key_type)
    assert PKey.from_type_string(key_type, key.asbytes()).verify_ssh_sig(b"data", Message(signature.asbytes()))


@pytest.mark.parametrize("passphrase", ["", PASSPHRASE])
@pytest.mark.parametrize("file_format", ["RFC4716", "PEM", "PKCS8"])
@pytest.mark.parametrize(("key_type", "bits"), [("rsa", 1024), ("ecdsa", 256), ("ecdsa", 521), ("ed25519", 256)])
def test_every_key_type_and_format(tmp_path, key_type, bits, file_format, passphrase):
    public_key = generate_key(tmp_path / "key", "-t", key_type, "-b", bits, "-m", file_format, "-N", passphrase)
    if passphrase:
        for wrong in (None, "wrong"):
            with pytest.raises(PassphraseError):
                load_keys(tmp_path / "key", wrong)
    check_signature(*load_keys(tmp_path / "key", passphrase or None), public_key)


@pytest.mark.parametrize("cipher", CIPHERS)
def test_every_cipher(tmp_path, cipher):
    path = tmp_path / "key"
    public_key, content = generate_key(path, "-Z", cipher, "-N", PASSPHRASE), path.read_bytes()
    for wrong in (None, "wrong"):
        with pytest.raises(PassphraseError):
            load_keys(path, wrong)
    check_signature(*load_keys(path, PASSPHRASE), public_key)
    assert path.read_bytes() == content
    # The agent's copy of the key can be found with neither the passphrase nor a .pub file.
    path.with_suffix(".pub").unlink()
    assert read_public_keys(path) == [public_key.split()[1]]


def write_pkcs8(path, key):
    formats = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    path.write_bytes(key.private_bytes(*formats))


def test_ed25519_in_pkcs8(tmp_path):
    write_pkcs8(tmp_path / "key", key := ed25519.Ed25519PrivateKey.generate())
    public_key = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    check_signature(*load_keys(tmp_path / "key", None), public_key.decode())


@pytest.mark.parametrize("fault", ["empty", "binary", "truncated", "public key", "directory", "unsupported curve"])
def test_an_unusable_file_is_named_and_asks_for_no_passphrase(tmp_path, fault):
    path = tmp_path / "bad"
    public_key = generate_key(tmp_path / "key")
    contents = {"empty": b"", "binary": b"\xff\0", "truncated": (tmp_path / "key").read_bytes()[:90]}
    if fault == "directory":
        path.mkdir()
    elif fault == "unsupported curve":
        write_pkcs8(path, ec.generate_private_key(ec.SECP256K1()))
    else:
        path.write_bytes(contents.get(fault, public_key.encode()))
    read_public_keys(path)
    with pytest.raises(UnusableKeyError) as raised:
        load_keys(path, None)
    assert not isinstance(raised.value, PassphraseError)


def test_a_key_with_a_certificate_is_also_offered_without_it(tmp_path):
    for name in ("ca", "key"):
        generate_key(tmp_path / name)
    run_keygen("-s", tmp_path / "ca", "-I", "user", tmp_path / "key.pub")
    assert [key.public_blob is not None for key in load_keys(tmp_path / "key", None)] == [True, False]
