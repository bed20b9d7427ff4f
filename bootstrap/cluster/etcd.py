"""Talks to etcd with etcdctl on a master."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from bootstrap.cluster.layout import ETCD_DATA, ETCD_PEER_PORT, ETCDCTL
from bootstrap.cluster.record import Member
from bootstrap.remote.shell import Result, Shell

DEFAULT_QUOTA = 2 << 30
FULL = 0.8


@dataclass(frozen=True)
class Peer:
    id: str
    url: str
    learner: bool
    has_started: bool
    name: str = ""


@dataclass(frozen=True)
class Status:
    id: str
    leader: str
    size: int
    revision: int
    cluster: int
    alarms: tuple[str, ...]


def parse_status(text: str) -> Status:
    status = json.loads(text)[0]["Status"]
    alarms = sorted({error.rpartition("alarm:")[2].strip() for error in status.get("errors", []) if "alarm:" in error})
    own, leader = status["header"]["member_id"], status.get("leader", 0)
    revision, cluster = status["header"]["revision"], status["header"]["cluster_id"]
    return Status(f"{own:x}", f"{leader:x}", status["dbSize"], revision, cluster, tuple(alarms))


def quota(extra_args: Iterable[str]) -> int:
    given = re.findall(r"-quota-backend-bytes[= ](\d+)", " ".join(extra_args))
    return int(given[-1] if given else 0) or DEFAULT_QUOTA


def troubles(status: Status, most: int) -> Iterator[tuple[str, str]]:
    """Each with its fix."""
    make_room = (
        f"on one master, run: {ETCDCTL} compact --physical {status.revision}; "
        f"on each in turn: {ETCDCTL} --command-timeout=5m defrag; "
        f"if that frees too little, add --quota-backend-bytes={most * 2} to ETCD_EXTRA_ARGS and run kbs up"
    )
    if "NOSPACE" in status.alarms:
        yield "etcd has the alarm NOSPACE, and refuses writes", f"{make_room}; then on one: {ETCDCTL} alarm disarm"
    elif status.size > most * FULL:
        yield f"etcd has used {status.size / most:.0%} of its space", make_room
    for alarm in set(status.alarms) - {"NOSPACE"}:
        replace_member = (
            f"on the master that etcd's log names, run: systemctl stop etcd && "
            f"mv {ETCD_DATA}/member {ETCD_DATA}/corrupt; "
            f"on another one: {ETCDCTL} alarm disarm; then run kbs up, which replaces the member"
        )
        yield f"etcd has the alarm {alarm}", f"{replace_member}. With fewer than three masters, kbs restore FILE"


def peer_url(member: Member) -> str:
    return f"https://{member.address}:{ETCD_PEER_PORT}"


def initial_cluster(members: Iterable[Member]) -> str:
    return ",".join(f"{member.etcd_name}={peer_url(member)}" for member in members)


@dataclass(frozen=True)
class Etcdctl:
    shell: Shell

    def attempt(self, *words: str, seconds: int = 3) -> Result:
        return self.shell.attempt(f"{ETCDCTL} --command-timeout={seconds}s {shlex.join(words)}", timeout=seconds + 30)

    def status(self) -> Status | None:
        result = self.attempt("endpoint", "status", "-wjson")
        return parse_status(result.out) if result.ok else None

    def peers(self) -> list[Peer] | None:
        """None unless this member is in touch with a quorum."""
        if not self.attempt("get", "health").ok or not (listed := self.attempt("member", "list", "-wjson")).ok:
            return None
        return [
            Peer(
                id=f"{entry['ID']:x}",
                url=entry["peerURLs"][0],
                learner=entry.get("isLearner", False),
                has_started=bool(entry.get("clientURLs")),
                name=entry.get("name", ""),
            )
            for entry in json.loads(listed.out)["members"]
        ]
