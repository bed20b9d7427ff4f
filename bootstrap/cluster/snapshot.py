"""What an etcd snapshot contains: which cluster it is of, at what time, and with which settings.

Field numbers are those of etcd's kv.proto and rpc.proto, and of Kubernetes's generated.proto files.
"""

import base64
import mmap
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import IO

lazy from nacl.exceptions import CryptoError
lazy from nacl.secret import SecretBox

from bootstrap.cluster import bolt
from bootstrap.cluster.protobuf import get_bytes, get_integer, get_map, get_repeated
from bootstrap.errors import KbsError
from bootstrap.release.versions import numbers

PROTOBUF_PREFIX = b"k8s\0"
ENCRYPTED_PREFIX = b"k8s:enc:secretbox:v1:key1:"
SYSTEM_NAMESPACE_KEY = "/registry/namespaces/kube-system"
AUTHENTICATION_KEY = "/registry/configmaps/kube-system/extension-apiserver-authentication"
SECRETS_PREFIX = "/registry/secrets/"
ROOT_CA_KEY_PATTERN = re.compile(r"/registry/configmaps/[^/]+/kube-root-ca\.crt")
_NODES_PREFIX = "/registry/minions/"
_MASTERS_PREFIX = "/registry/masterleases/"
_LEASE_PREFIXES = tuple(
    f"/registry/leases/kube-system/{name}" for name in ("apiserver-", "kube-controller-manager", "kube-scheduler")
)
_SERVICE_RANGE_KEY = "/registry/servicecidrs/kubernetes"
_DNS_SERVICE_KEY = "/registry/services/specs/kube-system/kube-dns"
_LOADED_PREFIXES = (
    *(SYSTEM_NAMESPACE_KEY, AUTHENTICATION_KEY, SECRETS_PREFIX, _NODES_PREFIX, _MASTERS_PREFIX),
    *(*_LEASE_PREFIXES, _SERVICE_RANGE_KEY, _DNS_SERVICE_KEY),
)
_ALARM_NAMES = {1: "NOSPACE", 2: "CORRUPT"}
# A key in the bucket "key" is the revision (8 bytes), "_" and a sub-revision (8 bytes); "t" follows for a deletion.
_TOMBSTONE_KEY_SIZE = 18


class DamagedDataError(KbsError):
    """A copy of etcd's data cannot be restored. Unlike a failed transfer, this permits falling back to another."""


@dataclass(frozen=True)
class SnapshotContent:
    size: int
    revision: int
    alarms: tuple[str, ...]
    values: Mapping[str, bytes] = field(repr=False)
    """The current value of each etcd key that kbs inspects."""

    @property
    def cluster_uid(self) -> str | None:
        """The UID of kube-system, which survives restores and rotations. None if there are no Kubernetes objects."""
        match = re.search(rb"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", self.values.get(SYSTEM_NAMESPACE_KEY, b""))
        return match[0].decode() if match else None

    @property
    def time(self) -> datetime | None:
        """The last renewal of a control plane Lease. Those are renewed every few seconds."""
        seconds = max((get_integer(get_bytes(lease, 2, 4), 1) for lease in self._list(*_LEASE_PREFIXES)), default=0)
        return datetime.fromtimestamp(seconds, UTC) if seconds else None

    @property
    def node_names(self) -> set[str]:
        return {key.removeprefix(_NODES_PREFIX) for key in self.values if key.startswith(_NODES_PREFIX)}

    @property
    def master_addresses(self) -> set[str]:
        return {key.removeprefix(_MASTERS_PREFIX) for key in self.values if key.startswith(_MASTERS_PREFIX)}

    @property
    def pod_subnets(self) -> set[str]:
        return {subnet.decode() for node in self._list(_NODES_PREFIX) if (subnet := get_bytes(node, 2, 1))}

    @property
    def kubernetes_version(self) -> str | None:
        """The highest kubelet version."""
        reported = (get_bytes(node, 3, 7, 7).decode() for node in self._list(_NODES_PREFIX))
        versions = [match[0] for text in reported if (match := re.search(r"\d+\.\d+\.\d+", text))]
        return max(versions, key=numbers, default=None)

    @property
    def service_range(self) -> str | None:
        ranges = get_repeated(get_bytes(self._get(_SERVICE_RANGE_KEY), 2), 1)
        return ranges[0].decode() if ranges else None

    @property
    def dns_server_ip(self) -> str | None:
        return get_bytes(self._get(_DNS_SERVICE_KEY), 2, 3).decode() or None

    @property
    def authentication_data(self) -> dict[bytes, bytes]:
        """The data of the ConfigMap in which API servers publish the CAs that they accept."""
        return get_map(self._get(AUTHENTICATION_KEY), 2)

    @property
    def secrets(self) -> dict[str, bytes]:
        return {key: value for key, value in self.values.items() if key.startswith(SECRETS_PREFIX)}

    def describe_time(self) -> str:
        return f"{self.time:%Y-%m-%d %H:%M} UTC" if self.time else "an unknown time"

    def _get(self, key: str) -> bytes:
        return unwrap_object(self.values.get(key, b""))

    def _list(self, *prefixes: str) -> list[bytes]:
        return [self._get(key) for key in self.values if key.startswith(prefixes)]


def read_content(file: IO[bytes], location: object) -> SnapshotContent:
    """Parses the whole keyspace of `file`, which must be on disk. `location` names it in errors."""
    values, revision = dict[str, bytes](), 0
    try:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as database:
            for revision_key, entry in bolt.read_bucket(database, b"key"):
                revision, key = int.from_bytes(revision_key[:8]), get_bytes(entry, 1).decode(errors="replace")
                if len(revision_key) == _TOMBSTONE_KEY_SIZE:
                    values.pop(key, None)
                elif key.startswith(_LOADED_PREFIXES) or ROOT_CA_KEY_PATTERN.fullmatch(key):
                    values[key] = get_bytes(entry, 5)
            alarm_types = {get_integer(alarm, 2) for alarm, _ in bolt.read_bucket(database, b"alarm")}
            alarms = tuple(_ALARM_NAMES.get(number, str(number)) for number in sorted(alarm_types))
            return SnapshotContent(len(database), revision, alarms, values)
    except ValueError as error:
        fix = "use another copy, or an earlier backup"
        raise DamagedDataError(f"is not a readable etcd database: {error}", where=location, fix=fix) from None


def unwrap_object(value: bytes) -> bytes:
    """Returns the object in a stored value; empty if the API server stored it in another encoding."""
    return get_bytes(value.removeprefix(PROTOBUF_PREFIX), 2) if value.startswith(PROTOBUF_PREFIX) else b""


def decrypt_secret(value: bytes, encryption_key: bytes) -> bytes | None:
    """Returns None unless `value` was encrypted with `encryption_key`, the content of encryption.key."""
    try:
        return SecretBox(base64.b64decode(encryption_key)).decrypt(value.removeprefix(ENCRYPTED_PREFIX))
    except CryptoError:
        return None


def encrypt_secret(value: bytes, encryption_key: bytes) -> bytes:
    return ENCRYPTED_PREFIX + SecretBox(base64.b64decode(encryption_key)).encrypt(value)
