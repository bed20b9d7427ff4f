"""Finds and downloads the copies of etcd's data on a host: the member's, scheduled snapshots and before-TIME."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bootstrap.cluster import backup_file, layout
from bootstrap.cluster.backup_file import Backup
from bootstrap.cluster.snapshot import DamagedDataError
from bootstrap.remote.shell import Shell
from bootstrap.remote.transfer import fetch
from bootstrap.templates import script

TIMEOUT_SECONDS = 900
ETCDUTL = f"{layout.BIN}/etcdutl"
MEMBER_DATABASE = f"{layout.ETCD_DATA}/member/snap/db"


@dataclass(frozen=True)
class DataCopy:
    shell: Shell
    path: str
    modified_at: int
    has_cluster_uid: bool = False
    size: int = 0
    revision: int | None = None
    """This and `size` are set by `stage_copy`."""

    def __str__(self) -> str:
        return f"{self.shell.label}:{self.path}"

    @property
    def is_scheduled(self) -> bool:
        return self.path.startswith(layout.SNAPSHOTS)

    @property
    def is_member(self) -> bool:
        return self.path == MEMBER_DATABASE

    @property
    def staged_name(self) -> str:
        return f"copy-{hashlib.sha256(self.path.encode()).hexdigest()[:16]}"


def list_copies(shell: Shell, cluster_uid: str | None = None) -> list[DataCopy]:
    values = {"DATA": layout.ETCD_DATA, "SNAPSHOTS": layout.SNAPSHOTS, "CLUSTER_UID": cluster_uid or ""}
    output = shell.run(script("etcd/list-copies.sh", **values), doing="list etcd's data", timeout=TIMEOUT_SECONDS)
    rows = (line.split(" ", 2) for line in output.splitlines())
    return [DataCopy(shell, path, int(modified_at), match == "yes") for modified_at, match, path in rows]


def stage_copy(copy: DataCopy) -> DataCopy:
    """Checks `copy` and prepares it for `download_copy`."""
    values = {"SOURCE": copy.path, "NAME": copy.staged_name, "ETCDUTL": ETCDUTL, "TIMEOUT_SECONDS": TIMEOUT_SECONDS}
    # A shell that disconnects while idle would lose its staging directory.
    copy.shell.duties.add("a copy of etcd's data")
    text = script("etcd/stage-copy.sh", **values)
    size, _, status = copy.shell.run(text, doing=f"read {copy.path}", timeout=TIMEOUT_SECONDS * 2).partition("\n")
    if status.strip().endswith("damaged"):
        raise DamagedDataError("is truncated or damaged", where=copy, fix="use another copy")
    revision = re.search(r'"revision":(\d+)', status)
    return replace(copy, size=int(size), revision=int(revision[1]) if revision else None)


def sort_newest_first(copies: Sequence[DataCopy]) -> list[DataCopy]:
    """Revisions increase across restores too, whereas a stale member's file has a recent mtime once it has run."""
    if all(copy.revision is not None for copy in copies):
        return sorted(copies, key=lambda copy: (copy.revision, copy.modified_at), reverse=True)
    return sorted(copies, key=lambda copy: copy.modified_at, reverse=True)


def download_copy(copy: DataCopy, directory: Path) -> Backup:
    return download_staged(copy.shell, copy.staged_name, copy.size, directory, copy)


def download_live_snapshot(shell: Shell, directory: Path) -> Backup:
    shell.say("taking a snapshot of etcd")
    values = {"ETCDCTL": layout.ETCDCTL.split(), "ETCDUTL": ETCDUTL, "TIMEOUT_SECONDS": TIMEOUT_SECONDS}
    with shell.duty("a snapshot"):
        text = script("etcd/backup.sh", NAME=backup_file.SNAPSHOT, **values)
        size = int(shell.run(text, doing="take a snapshot of etcd", timeout=TIMEOUT_SECONDS * 2))
        return download_staged(shell, backup_file.SNAPSHOT, size, directory, shell.label)


def download_staged(shell: Shell, name: str, size: int, directory: Path, location: object) -> Backup:
    """Moves the staged database `name` to the local `directory`, as a bare snapshot."""
    snapshot = backup_file.save_snapshot(directory / backup_file.SNAPSHOT, fetch(shell, name, size), location)
    shell.attempt(f'rm "$STAGE"/{name}')
    return snapshot
