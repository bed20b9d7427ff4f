"""`kbs down`: takes the cluster off its hosts. CERT_DIR stays, with a last backup in it."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bootstrap.cluster import backup_file, layout
from bootstrap.cluster.backup_file import Backup
from bootstrap.cluster.snapshot import DamagedDataError, SnapshotContent
from bootstrap.errors import KbsError, Problems, raise_all
from bootstrap.pki import store
from bootstrap.remote.fleet import failures
from bootstrap.rollout.plan import has_etcd_data
from bootstrap.rollout.teardown import tear_down
from bootstrap.workflows import backup, binding
from bootstrap.workflows.orphaned_nodes import check_cleanable
from bootstrap.workflows.survey import Run, Survey, survey


@dataclass(frozen=True)
class DownResult:
    cleaned: tuple[str, ...]
    """The endpoints from which this run removed Kubernetes."""
    remaining: tuple[str, ...]
    """The hosts that may still run the cluster: unreachable, failed, or missing from the config."""
    backup: Path | None
    errors: tuple[KbsError, ...]


def remove_cluster(run: Run, with_backup: bool) -> DownResult:
    settings = run.settings
    with survey(run, settings.hosts, lock_for="down") as found:
        stored = store.load(settings.cert_dir)
        check_cleanable(found, stored)
        found.check_one_cluster()
        found.check_firewalls(found.owners)
        saved = _save_last_backup(found) if with_backup and found.owners else None
        if with_backup and not saved and (previous := _read_down_backup(found)):
            # An earlier run has cleaned the masters.
            saved = previous.path
        found.lock.check()
        outcomes = found.fleet.attempt_each(tear_down, [found.fleet.shells[endpoint] for endpoint in found.owners])
        failed = [endpoint for endpoint, outcome in zip(found.owners, outcomes, strict=True) if outcome]
        clean = {endpoint: facts for endpoint, facts in found.facts.items() if endpoint not in failed}
        unlisted = binding.mark_cleaned(settings, found.record, clean)
        return DownResult(
            cleaned=tuple(endpoint for endpoint in found.owners if endpoint not in failed),
            remaining=tuple(dict.fromkeys([*failed, *found.missed, *unlisted])),
            backup=saved,
            errors=(*failures(outcomes), *found.missed.values()),
        )


def _save_last_backup(found: Survey) -> Path | None:
    try:
        return _save_all_data(found)
    except KbsError as error:
        fix = "fix the cause and run kbs down again, or add --no-backup to delete the data"
        raise Problems([error, KbsError("with no backup, nothing was removed", fix=fix)]) from None


def _save_all_data(found: Survey) -> Path | None:
    """Returns the backup of the newest data, or None if the hosts have no data to lose."""
    shells = [found.fleet.shells[endpoint] for endpoint in found.owners]
    masters = {host.endpoint for host in found.settings.masters}
    # A master that does not answer may have data, and without the other hosts it would have no quorum or nodes.
    master_errors = [error for endpoint, error in found.missed.items() if endpoint in masters]
    if not (copies := backup.list_all_copies(found, shells)):
        raise_all(master_errors)
        if with_log := [endpoint for endpoint in found.owners if has_etcd_data(found.facts[endpoint])]:
            what = f"{layout.ETCD_DATA}/member has a write-ahead log but no database"
            raise KbsError(what, where=with_log[0], fix="run kbs up, as etcd may rebuild the database from the log")
        return None
    with backup.create_temporary_directory(backup.create_backup_directory(found)) as directory:
        try:
            download = backup.download_newest(found, list(found.owners), directory)
        except backup.NoDataError:
            raise_all(master_errors)
            return None
        except DamagedDataError:
            if previous := _find_interrupted_backup(found, None):
                return previous
            raise
        if download.source and (previous := _find_interrupted_backup(found, download.content)):
            return previous
        path = backup.write_backup(found, backup.choose_backup_path(found, "down"), download)
    if others := [copy for copy in copies if not copy.is_member]:
        copies = backup.list_all_copies(found, list({copy.shell for copy in others}), download.content.cluster_uid)
        # The newest data does not supersede what preceded a loss of the keyspace, or a restore that failed.
        is_restoring = (record := found.existing_record()).restoring or record.restored
        earlier = [
            c for c in copies if not c.is_member and (not c.has_cluster_uid or (is_restoring and not c.is_scheduled))
        ]
        backup.save_newest_copy(found, earlier, "earlier-data")
    return path


def _find_interrupted_backup(found: Survey, content: SnapshotContent | None) -> Path | None:
    """Returns the backup of an interrupted `down`, if what that left on the masters (`content`) is no newer."""
    masters = [found.facts[host.endpoint] for host in found.settings.masters if host.endpoint in found.owners]
    # A teardown deletes this marker first.
    if all(layout.PROVEN in facts.present for facts in masters):
        return None
    if (previous := _read_down_backup(found)) is None:
        return None
    if content is None:
        return previous.path
    saved = previous.read_content(previous.path.parent)
    return previous.path if saved.cluster_uid == content.cluster_uid and saved.revision >= content.revision else None


def _read_down_backup(found: Survey) -> Backup | None:
    """Returns the last backup that `down` saved, if it is intact and of this cluster."""
    cluster_ids = {owner.cluster_id for owner in found.owners.values() if owner.roots}
    cluster_ids = cluster_ids or {binding.read_binding(store.load(found.settings.cert_dir)).cluster_id}
    if path := max(found.settings.cert_dir.glob("backups/*-down.backup"), default=None):
        with suppress(KbsError):
            previous = backup_file.read(path)
            return previous if previous.record and previous.record.cluster_id in cluster_ids else None
    return None
