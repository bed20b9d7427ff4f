"""Replaces etcd's data on all masters with a snapshot. Nothing stops until every master has the new data ready."""

import base64
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from bootstrap.cluster import layout
from bootstrap.cluster.backup_file import Backup
from bootstrap.cluster.etcd import initial_cluster, peer_url
from bootstrap.cluster.etcd_copies import TIMEOUT_SECONDS, download_staged
from bootstrap.cluster.record import Owner, Record
from bootstrap.components.catalog import API_SERVER, COMPONENTS, ETCD
from bootstrap.errors import KbsError, Problems
from bootstrap.events import Caution
from bootstrap.release.blobs import Blob
from bootstrap.remote.fleet import Fleet
from bootstrap.remote.shell import Shell
from bootstrap.remote.transfer import stage, stage_secret
from bootstrap.rollout.host import HostWork
from bootstrap.rollout.plan import has_etcd_data
from bootstrap.rollout.record_copies import publish
from bootstrap.templates import script

# More than etcd can write, so that a revision taken from the clock is ahead of any that a client has seen.
REVISIONS_PER_SECOND = 10_000
# etcd commits its log to the database every 100 ms, and a rollback reads only the database.
COMMIT_DELAY_SECONDS = 0.3
_REWRITTEN_NAME = "rewritten.db"


def rewrite_snapshot(
    work: HostWork, backup: Backup, edits: Mapping[str, bytes | None], blobs: Mapping[str, Blob], directory: Path
) -> Backup:
    """Applies `edits`, clears alarms and compacts, on one master so that every member gets identical data."""
    work.shell.say("updating the backup's CAs" if edits else "compacting the backup")
    variables = _stage_inputs(work, backup, blobs, ("etcd", "etcdctl", "etcdutl"))
    text = variables + script("etcd/rewrite.sh", NAME=_REWRITTEN_NAME, TIMEOUT_SECONDS=TIMEOUT_SECONDS)
    size = int(work.shell.run(text, [encode_edits(edits)], doing="rewrite the backup", timeout=TIMEOUT_SECONDS * 2))
    return download_staged(work.shell, _REWRITTEN_NAME, size, directory, work.shell.label)


def encode_edits(edits: Mapping[str, bytes | None]) -> bytes:
    """Returns the input of roles/etcd/rewrite.sh."""
    return b"".join(b"%s %s\n" % (key.encode(), base64.b64encode(value or b"")) for key, value in edits.items())


def unpack(works: Sequence[HostWork], backup: Backup, record: Record, fleet: Fleet, blobs: Mapping[str, Blob]) -> None:
    # With a new token the restored members refuse any old one that comes back.
    cluster = [
        f"--initial-cluster={initial_cluster(record.masters)}",
        f"--initial-cluster-token={secrets.token_hex(8)}",
    ]
    revision = int(time.time()) * REVISIONS_PER_SECOND

    def unpack_on(work: HostWork) -> None:
        work.shell.say("unpacking the backup")
        variables = _stage_inputs(work, backup, blobs, ("etcdutl",))
        flags = [*cluster, f"--name={work.member.etcd_name}", f"--initial-advertise-peer-urls={peer_url(work.member)}"]
        text = script("host/mounts.sh", "etcd/unpack.sh", DATA=layout.ETCD_DATA, REVISION=revision, FLAGS=flags)
        work.shell.run(variables + text, doing="unpack the backup", timeout=TIMEOUT_SECONDS)

    fleet.each(unpack_on, works)


def begin(
    masters: Sequence[HostWork], outdated: Sequence[HostWork], record: Record, owner: Owner, fleet: Fleet
) -> None:
    """Blocks `up` first, which must not roll new CAs onto the `outdated` hosts of a running cluster one at a time."""
    publish(record, fleet, [work.shell for work in masters])
    fleet.each(lambda work: work.mark(owner), outdated)


def swap(masters: Sequence[HostWork], everyone: Sequence[HostWork], record: Record, fleet: Fleet) -> str | None:
    """Leaves the API and its clients stopped, as those hold the old state in their caches. Pods keep running.

    Returns the command that rolls the restore back, or None if no master had data.
    """
    # A member that was healthy has every committed write.
    ordered = sorted(masters, key=lambda work: bool(ETCD.complaint(work.plan.facts.units)))
    locations = {work: f"{layout.ETCD_DATA}/member" for work in ordered if has_etcd_data(work.plan.facts)}
    aside = f"{layout.ETCD_DATA}/before-{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
    text = script("host/mounts.sh", "etcd/swap.sh", DATA=layout.ETCD_DATA, ASIDE=aside)

    def swap_on(work: HostWork) -> None:
        result = work.shell.attempt(text)
        if result.out.strip() and work in locations:
            locations[work] = aside
        if not result.ok:
            raise KbsError("could not swap etcd's data", where=work.shell.label, details=result.last_words)

    def get_rollback_command() -> str | None:
        # Of a master that failed midway, it is unknown where the data is.
        candidates = sorted(locations.items(), key=lambda item: item[1] != aside)
        return next((f"kbs restore {work.member.endpoint}:{path}" for work, path in candidates), None)

    try:
        _stop_cluster(masters, everyone, fleet)
        fleet.each(swap_on, masters)
        if command := get_rollback_command():
            fleet.events(Caution(f"etcd's earlier data is kept in {aside}; to roll back: {command}"))
        finished = replace(record, restoring=False, restored=True, serial=record.serial + 1)
        publish(finished, fleet, [work.shell for work in masters])
    except KbsError as error:
        fix = "fix the cause and run the same kbs restore again"
        fix += f"; or roll back with {command}" if (command := get_rollback_command()) else ""
        raise Problems([error, KbsError("the restore is unfinished, and the API may be down", fix=fix)]) from None
    return command


def _stage_inputs(work: HostWork, backup: Backup, blobs: Mapping[str, Blob], binaries: Sequence[str]) -> str:
    """Uploads the snapshot and those `binaries` that the host lacks. Returns shell assignments of their paths."""
    facts, paths = work.plan.facts, {}
    checksums = work.plan.desired.site.cluster.record.software.checksums[facts.arch]
    for name in binaries:
        is_installed = facts.digests.get(installed := f"{layout.BIN}/{name}") == checksums[name]
        paths[name.upper()] = installed if is_installed else stage(work.shell, facts, blobs[checksums[name]])
    with backup.snapshot() as file:
        paths["SNAPSHOT"] = stage_secret(work.shell, "the backup", file, backup.sha256)
    return "".join(f"{name}={path}\n" for name, path in paths.items())


def _stop_cluster(masters: Sequence[HostWork], everyone: Sequence[HostWork], fleet: Fleet) -> None:
    clients = [c.name for c in COMPONENTS if c.stage in ("control", "client") and c.binaries]
    fleet.each(lambda work: _stop(work.shell, clients, "the API's clients"), everyone)
    # There is nobody left to drain for, or to hand etcd's leadership to.
    fleet.each(lambda work: _stop(work.shell, [API_SERVER.name], "the API", "KILL"), masters)
    time.sleep(COMMIT_DELAY_SECONDS)
    fleet.each(lambda work: _stop(work.shell, [ETCD.name], "etcd", "KILL"), masters)


def _stop(shell: Shell, units: Sequence[str], title: str, signal: str = "") -> None:
    shell.say(f"stopping {title}")
    shell.run(script("host/stop.sh", UNITS=units, SIGNAL=signal), doing="stop its units", timeout=180)
