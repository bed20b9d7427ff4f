"""Computes the edits that make a snapshot publish the cluster's current CAs, and no others.

They are applied before an API server reads the data, so no pod or extension server ever sees a revoked CA.
"""

from collections.abc import Mapping

from bootstrap.cluster import snapshot
from bootstrap.cluster.protobuf import get_bytes, get_map, replace_field, replace_map
from bootstrap.cluster.snapshot import PROTOBUF_PREFIX, SnapshotContent, unwrap_object
from bootstrap.pki import certificates
from bootstrap.pki.vault import Vault

TOKEN_SECRET_TYPE = "kubernetes.io/service-account-token"
AUTHENTICATION_FILES = frozendict({b"client-ca-file": "ca.crt", b"requestheader-client-ca-file": "front-proxy-ca.crt"})
"""For each key of extension-apiserver-authentication, the file of `Vault.shared` that it publishes."""


def compute_ca_edits(content: SnapshotContent, vault: Vault) -> dict[str, bytes | None]:
    """Returns the new value of each etcd key that has other CAs than `vault`. None deletes the key."""
    bundle, encryption_key = {b"ca.crt": vault.shared["ca-chain.crt"]}, vault.files["encryption.key"]
    edits: dict[str, bytes | None] = {}
    for key, value in content.values.items():
        if key == snapshot.AUTHENTICATION_KEY:
            expected = {name: vault.shared[file] for name, file in AUTHENTICATION_FILES.items()}
        elif snapshot.ROOT_CA_KEY_PATTERN.fullmatch(key):
            expected = bundle
        else:
            continue
        if not _has_certificates(value, expected):
            # Kubernetes recreates these ConfigMaps, which covers a storage encoding other than protobuf.
            edits[key] = _update_data(value, expected) if unwrap_object(value) else None
    for key, encrypted in content.secrets.items():
        value = snapshot.decrypt_secret(encrypted, encryption_key) or b""
        if get_bytes(unwrap_object(value), 3) == TOKEN_SECRET_TYPE.encode() and not _has_certificates(value, bundle):
            edits[key] = snapshot.encrypt_secret(_update_data(value, bundle), encryption_key)
    return edits


def _has_certificates(value: bytes, expected: Mapping[bytes, bytes]) -> bool:
    data = get_map(unwrap_object(value), 2)
    return all(
        set(certificates.parse(data.get(name, b""))) == set(certificates.parse(pem)) for name, pem in expected.items()
    )


def _update_data(value: bytes, entries: Mapping[bytes, bytes]) -> bytes:
    """`data` is field 2 of both ConfigMap and Secret."""
    item = unwrap_object(value)
    updated = replace_map(item, 2, {**get_map(item, 2), **entries})
    return PROTOBUF_PREFIX + replace_field(value.removeprefix(PROTOBUF_PREFIX), 2, updated)
