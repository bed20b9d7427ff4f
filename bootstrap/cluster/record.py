"""The cluster's record, which every master keeps and which is readable without etcd."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from bootstrap.errors import KbsError
from bootstrap.release.versions import Images, Versions

RECORD_FORMAT, OWNER_FORMAT = 2, 1
DEFAULT_FLANNEL_PORT = "8472"


@dataclass(frozen=True)
class Member:
    """A host's identity. Its name, address, pod subnet and etcd name are given once."""

    name: str
    address: str
    pod_subnet: str
    endpoint: str
    """How config.env names it, less the user."""
    dialed: str
    etcd_name: str = ""
    schedulable: bool = True
    user: str = field(default="", compare=False)
    """Who kbs logs in as, for when the host has left the config."""

    @property
    def master(self) -> bool:
        return bool(self.etcd_name)


@dataclass(frozen=True)
class Plugins:
    """The admission plugins that an API server binary has."""

    known: tuple[str, ...]
    default: tuple[str, ...]


@dataclass(frozen=True)
class Software:
    versions: Versions
    images: Images
    plugins: Plugins
    checksums: Mapping[str, Mapping[str, str]]
    """By architecture, then by binary."""


@dataclass(frozen=True)
class SettingHistory:
    """The committed values of one setting, as keyed digests."""

    digests: tuple[str, ...]
    """Oldest first; the last is the current value."""
    changed_by: str
    """The user, machine and config file that committed the current value."""
    changed_at: int


@dataclass(frozen=True)
class Record:
    cluster_id: str
    members: tuple[Member, ...]
    """In the order that they joined."""
    fixed: Mapping[str, str]
    software: Software
    admission: tuple[str, ...] = ()
    voters: tuple[str, ...] = ()
    """The etcd members known to vote. Once there are any, no member may start a new cluster."""
    serial: int = field(default=0, compare=False)
    upgrading_from: Versions | None = None
    """Set until every host runs `software`."""
    restoring: bool = False
    """Set until every master has its data from the same backup."""
    restored: bool = False
    """Set from then until the cluster is up on that data."""
    retired: tuple[Member, ...] = ()
    """Removed hosts that may not be clean. They can boot again, so their pod subnets stay reserved."""
    verification_pending: bool = False
    """Set from a commit until the checks at the end of that rollout have passed."""
    settings_history: Mapping[str, SettingHistory] = frozendict()

    @property
    def masters(self) -> tuple[Member, ...]:
        return tuple(member for member in self.members if member.master)

    @property
    def quorum(self) -> int:
        return len(self.voters) // 2 + 1

    def dumps(self) -> bytes:
        return _dumps(RECORD_FORMAT, asdict(self))

    @classmethod
    def loads(cls, text: str) -> Record | None:
        """None for a damaged record; another master's copy then serves."""
        try:
            data = _loads(text, RECORD_FORMAT)
            if data["format"] == 1:
                data |= {"retired": [], "verification_pending": False, "settings_history": {}}
            stored = data["software"]
            plugins = Plugins(**{name: tuple(names) for name, names in stored["plugins"].items()})
            software = Software(
                Versions(**stored["versions"]), Images(**stored["images"]), plugins, stored["checksums"]
            )
            members = tuple(Member(**member) for member in data["members"])
            lists = {name: tuple(data[name]) for name in ("admission", "voters")}
            earlier = Versions(**data["upgrading_from"]) if data.get("upgrading_from") else None
            return cls(
                data["cluster_id"],
                members,
                data["fixed"] | {"FLANNEL_PORT": data["fixed"].get("FLANNEL_PORT", DEFAULT_FLANNEL_PORT)},
                software,
                **lists,
                serial=int(data["serial"]),
                upgrading_from=earlier,
                restoring=bool(data.get("restoring")),
                restored=bool(data.get("restored")),
                retired=tuple(Member(**member) for member in data["retired"]),
                verification_pending=bool(data["verification_pending"]),
                settings_history={
                    name: SettingHistory(tuple(entry["digests"]), entry["changed_by"], int(entry["changed_at"]))
                    for name, entry in data["settings_history"].items()
                },
            )
        except _DAMAGE:
            return None


@dataclass(frozen=True)
class Owner:
    cluster_id: str
    roots: Mapping[str, str]
    """Checksums of the authorities and keys in the cluster's CERT_DIR."""

    def dumps(self) -> bytes:
        return _dumps(OWNER_FORMAT, asdict(self))

    @classmethod
    def loads(cls, text: str) -> Owner | None:
        try:
            data = _loads(text, OWNER_FORMAT)
            return cls(data["cluster_id"], dict(data["roots"]))
        except _DAMAGE:
            return None


_DAMAGE = (ValueError, KeyError, TypeError, AttributeError)


def _dumps(format_version: int, data: Mapping[str, object]) -> bytes:
    return json.dumps({"format": format_version, **data}, indent=1).encode() + b"\n"


def _loads(text: str, newest_format: int) -> dict[str, Any]:
    data: dict[str, Any] = json.loads(text)
    if data["format"] > newest_format:
        what = f"the hosts' state has format {data['format']}, and this kbs reads up to {newest_format}"
        raise KbsError(what, fix="install a newer kbs")
    return data
