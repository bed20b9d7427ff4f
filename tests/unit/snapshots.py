"""Builds etcd databases and CA generations for tests of restore."""

import itertools
import struct
from datetime import timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from bootstrap.cluster import backup_file, bolt, snapshot
from bootstrap.cluster.protobuf import encode_field, replace_map
from bootstrap.cluster.published_cas import AUTHENTICATION_FILES, TOKEN_SECRET_TYPE
from bootstrap.cluster.snapshot import SnapshotContent
from bootstrap.pki import certificates
from bootstrap.pki.vault import ADMIN, AUTHORITIES, Vault
from tests.unit.builder import NOW

PAGE_SIZE = 8192
UID = "5cffee3e-4f2a-48cc-93ee-f550099e8156"
TOKEN_KEY = "/registry/secrets/default/token"


def nest(value, *path):
    for number in reversed(path):
        value = encode_field(number, value)
    return value


def wrap_object(*fields):
    return snapshot.PROTOBUF_PREFIX + nest(b"v1", 1, 1) + encode_field(2, b"".join(fields))


def build_values(vault, *, node="m1", secrets=True, version="v1.34.3", subnet="172.16.0.0/24"):
    """Returns the etcd keys of a cluster that runs with `vault`."""
    bundle = replace_map(b"", 2, {b"ca.crt": vault.shared["ca-chain.crt"], b"other": b"kept"})
    accepted = {key: vault.shared[name] for key, name in AUTHENTICATION_FILES.items()}
    token = wrap_object(bundle, encode_field(3, TOKEN_SECRET_TYPE.encode()))
    return {
        snapshot.SYSTEM_NAMESPACE_KEY: wrap_object(nest(UID.encode(), 1, 5)),
        snapshot.AUTHENTICATION_KEY: wrap_object(replace_map(b"", 2, accepted)),
        "/registry/configmaps/default/kube-root-ca.crt": wrap_object(bundle),
        f"/registry/minions/{node}": wrap_object(nest(subnet.encode(), 2, 1), nest(version.encode(), 3, 7, 7)),
        "/registry/leases/kube-system/kube-scheduler": wrap_object(nest(int(NOW.timestamp()), 2, 4, 1)),
        "/registry/servicecidrs/kubernetes": wrap_object(nest(b"192.168.3.0/24", 2, 1)),
        **({TOKEN_KEY: snapshot.encrypt_secret(token, vault.files["encryption.key"])} if secrets else {}),
    }


def build_content(vault, **options):
    return SnapshotContent(size=1, revision=1, alarms=(), values=build_values(vault, **options))


def build_database(writes, alarms=()):
    """Returns a bbolt file with one revision for each key and value in `writes`. A value of None is a deletion."""
    entries = [
        (
            struct.pack(">QcQ", revision, b"_", 0) + (b"t" if value is None else b""),
            nest(key.encode(), 1) + nest(value or b"", 5),
        )
        for revision, (key, value) in enumerate(writes, 1)
    ]
    leaves = [
        _build_leaf(page_id, batch) for page_id, batch in enumerate(itertools.batched(entries, 2, strict=False), 4)
    ]
    branch = struct.pack("<QHHI", 3, 1, len(leaves), 0) + b"".join(
        struct.pack("<IIQ", 0, 0, 4 + index) for index in range(len(leaves))
    )
    alarm_bucket = bytes(16) + _build_leaf(0, [(nest(7, 1) + nest(alarm, 2), b"") for alarm in alarms])
    root = _build_leaf(2, [(b"alarm", alarm_bucket), (b"key", struct.pack("<QQ", 3, 0))])
    # The older transaction's root page has been reused.
    pages = [
        _build_meta(0, root_page_id=3, transaction_id=8),
        _build_meta(1, root_page_id=2, transaction_id=9),
        root,
        branch,
        *leaves,
    ]
    return b"".join(page.ljust(PAGE_SIZE, b"\0") for page in pages)


def save_database(path, writes, alarms=()):
    return backup_file.save_snapshot(path, [build_database(writes, alarms)], path)


def _build_meta(page_id, root_page_id, transaction_id):
    meta = struct.pack("<IIIIQQQQQ", bolt.MAGIC, 2, PAGE_SIZE, 0, root_page_id, 0, 0, 0, transaction_id)
    return struct.pack("<QHHI", page_id, 4, 0, 0) + meta + struct.pack("<Q", bolt.compute_fnv1a(meta))


def _build_leaf(page_id, entries):
    elements = data = b""
    for index, (key, value) in enumerate(entries):
        elements += struct.pack("<IIII", 0, (len(entries) - index) * 16 + len(data), len(key), len(value))
        data += key + value
    return struct.pack("<QHHI", page_id, 2, len(entries), 0) + elements + data


def get_day(day):
    return NOW + timedelta(days=day)


def issue_admin(vault, day):
    return vault.with_certificates([("", ADMIN)], get_day(day), timedelta(days=365), renew=True)


def supply_cas(vault, day, suffix=".next", names=AUTHORITIES):
    """Adds CAs of the user's own, which are valid from `day`."""
    files = dict(vault.files)
    for name in names:
        key, subject = certificates.new_key(), x509.Name.from_rfc4514_string(f"CN={name}")
        builder = x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        builder = builder.not_valid_before(get_day(day)).not_valid_after(get_day(9000))
        builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        files[f"{name}{suffix}.crt"] = certificates.certificate_pem(builder.sign(key, hashes.SHA256()))
        files[f"{name}{suffix}.key"] = certificates.key_pem(key)
    return Vault(files)


def rotate_cas(vault, day):
    return issue_admin(vault.rotating(get_day(day)).after_rotation(), day)


OLD = issue_admin(Vault({}).with_roots(NOW), 0)
NEW = rotate_cas(OLD, 10)
FOREIGN = Vault({}).with_roots(NOW)
