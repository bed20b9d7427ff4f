"""`kbs backup`: saves etcd's data with the keys that it needs."""

import itertools
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from bootstrap import atomic
from bootstrap.cluster import backup_file, etcd_copies, layout
from bootstrap.cluster.backup_file import Backup, report_write_errors
from bootstrap.cluster.etcd_copies import DataCopy
from bootstrap.cluster.snapshot import DamagedDataError, SnapshotContent
from bootstrap.components.catalog import ETCD
from bootstrap.errors import KbsError, Problems, raise_all
from bootstrap.events import WHOLE, Caution, Step
from bootstrap.pki import store
from bootstrap.remote.fleet import failures
from bootstrap.remote.shell import Shell
from bootstrap.workflows.record_recovery import create_damaged_record_error
from bootstrap.workflows.survey import Run, Survey, survey


class NoDataError(KbsError):
    """Every copy of etcd's data was read, and none has Kubernetes objects."""


@dataclass(frozen=True)
class Download:
    """A snapshot in a local temporary directory."""

    snapshot: Backup
    content: SnapshotContent
    source: DataCopy | None = None
    """None if a healthy member took it."""


def backup(run: Run, path: Path) -> None:
    backup_file.check_replaceable(path)
    with survey(run, run.settings.masters) as found:
        _check_cluster(found)
        with create_temporary_directory(path.parent) as directory:
            download = download_newest(found, list(found.facts), directory)
            if found.record:
                _protect_existing_backup(found, path, download.content)
            write_backup(found, path, download)


def save_in_cert_dir(found: Survey, occasion: str) -> Path:
    """Saves a snapshot from a healthy member, with no fallback."""
    _check_cluster(found)
    with create_temporary_directory(create_backup_directory(found)) as directory:
        if (download := _download_live(found, list(found.facts), directory)) is None:
            raise KbsError("no member of etcd gave a snapshot", fix="run kbs up, then run the command again")
        return write_backup(found, choose_backup_path(found, occasion), download)


def save_newest_copy(found: Survey, copies: Sequence[DataCopy], occasion: str) -> Path | None:
    """Saves the newest restorable one of `copies` in CERT_DIR. Returns None if there is none."""
    if not copies:
        return None
    with create_temporary_directory(create_backup_directory(found)) as directory:
        try:
            download = download_newest_copy(found, copies, directory)
        except NoDataError, DamagedDataError:
            return None
        path = write_backup(found, choose_backup_path(found, occasion), download)
    found.fleet.events(Caution(f"no other copy of that data remains on the hosts; kbs restore {path} brings it back"))
    return path


def save_departing_data(found: Survey, shells: Sequence[Shell], voters: Sequence[Shell]) -> Path | None:
    """Saves what only the hosts in `shells` have. Those in `voters` are etcd members, so their data is replicated."""
    copies = list_all_copies(found, shells)
    staying = [found.fleet.shells[e] for e, member in found.members.items() if member.master and e in found.facts]
    # The data of a master that a restore dropped has writes that the restored cluster lacks.
    unique = [copy for copy in copies if copy.shell not in voters]
    if copies and not unique and not any(copy.is_scheduled for copy in list_all_copies(found, staying)):
        unique = [copy for copy in copies if not copy.is_member]
    return save_newest_copy(found, unique, "remove")


def download_newest(found: Survey, endpoints: Sequence[str], directory: Path) -> Download:
    """Downloads a snapshot from a healthy member among `endpoints`, or else their newest restorable copy."""
    if download := _download_live(found, endpoints, directory):
        return download
    copies = list_all_copies(found, [found.fleet.shells[endpoint] for endpoint in endpoints])
    return download_newest_copy(found, copies, directory)


def list_all_copies(found: Survey, shells: Sequence[Shell], cluster_uid: str | None = None) -> list[DataCopy]:
    return [*copies for copies in found.fleet.each(lambda shell: etcd_copies.list_copies(shell, cluster_uid), shells)]


def download_newest_copy(found: Survey, copies: Sequence[DataCopy], directory: Path) -> Download:
    """Skips damaged and empty copies. Any other failure is raised, since that copy may be the newest."""
    staged = found.fleet.attempt_each(etcd_copies.stage_copy, copies)
    raise_all([error for error in failures(staged) if not isinstance(error, DamagedDataError)])
    damaged = failures(staged)
    for error in damaged:
        found.fleet.events(Caution(f"{error.where} {error.what}, and was skipped"))
    for copy in etcd_copies.sort_newest_first([copy for copy in staged if isinstance(copy, DataCopy)]):
        try:
            snapshot = etcd_copies.download_copy(copy, directory)
            if (content := snapshot.read_content()).cluster_uid:
                return Download(snapshot, content, copy)
        except DamagedDataError as error:
            damaged.append(error)
            found.fleet.events(Caution(f"{copy} {error.what}, and was skipped"))
    fix = "kbs restore FILE brings back an earlier backup"
    if damaged:
        raise DamagedDataError("etcd gave no snapshot, and every copy of its data is damaged or empty", fix=fix)
    raise NoDataError("the masters have no etcd data or snapshot with Kubernetes objects", fix=fix)


def write_backup(found: Survey, path: Path, download: Download) -> Path:
    if found.record is None:
        raise _save_bare_snapshot(found, download)
    record, vault, content = found.existing_record(), store.load(found.settings.cert_dir), download.content
    with report_write_errors(path.parent), download.snapshot.snapshot() as file:
        backup_file.write(path, record, vault, backup_file.read_chunks(file))
    found.fleet.events(Step(WHOLE, f"saved a backup as {path}", done=True))
    if download.source:
        origin = f"{path} was made from {download.source}, not by a healthy etcd member"
        found.fleet.events(Caution(f"{origin}: it has the data of {content.describe_time()}, and no later writes"))
    if content.alarms:
        what = f"etcd has the alarm {', '.join(content.alarms)} and refuses writes"
        found.fleet.events(Caution(f"{what}; the backup can be restored, and kbs validate shows how to clear it"))
    return path


def create_backup_directory(found: Survey) -> Path:
    with report_write_errors(found.settings.cert_dir):
        (directory := found.settings.cert_dir / "backups").mkdir(mode=0o700, exist_ok=True)
    return directory


def choose_backup_path(found: Survey, occasion: str) -> Path:
    return _choose_unused_path(create_backup_directory(found), f"{{}}-{occasion}.backup")


@contextmanager
def create_temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    with report_write_errors(parent):
        directory = TemporaryDirectory(prefix=".kbs-", dir=parent)
    with directory as name:
        yield Path(name)


def _choose_unused_path(directory: Path, pattern: str) -> Path:
    """Replaces the last `{}` in `pattern` with the time, and a counter if that file exists."""
    (prefix, _, suffix), now = pattern.rpartition("{}"), f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
    paths = (directory / f"{prefix}{now}{f'.{index}' if index else ''}{suffix}" for index in itertools.count())
    return next(path for path in paths if not path.exists())


def _save_bare_snapshot(found: Survey, download: Download) -> KbsError:
    """A backup needs the record. This keeps the data without it, and returns the error that says so."""
    directory = create_backup_directory(found)
    path = _choose_unused_path(directory, "{}-snapshot.db")
    with report_write_errors(directory), atomic.replacing(path) as file, download.snapshot.snapshot() as source:
        shutil.copyfileobj(source, file)
    error = KbsError(
        f"no master that answers has a readable {layout.RECORD}, so only a bare snapshot was saved",
        where=path,
        details=[f"it has the data of {download.content.describe_time()}, and needs the keys in CERT_DIR"],
        fix=f"restore any earlier backup of this cluster to get the record back, then run kbs restore {path}",
    )
    damaged = [create_damaged_record_error(found.damaged_records)] if found.damaged_records else []
    return Problems([*found.missed.values(), *damaged, error])


def _check_cluster(found: Survey) -> None:
    if not found.owners:
        found.existing_record()
    found.check_ownership(store.load(found.settings.cert_dir))


def _download_live(found: Survey, endpoints: Sequence[str], directory: Path) -> Download | None:
    """Returns None if no member is healthy, or if their data is damaged or empty."""
    errors = []
    for endpoint in endpoints:
        if (units := found.facts[endpoint].units)[ETCD.name].running and not ETCD.complaint(units):
            try:
                snapshot = etcd_copies.download_live_snapshot(found.fleet.shells[endpoint], directory)
                if (content := snapshot.read_content()).cluster_uid:
                    return Download(snapshot, content)
            except DamagedDataError as error:
                found.fleet.events(Caution(f"{endpoint}: etcd's snapshot {error.what}"))
            except KbsError as error:
                errors.append(error)
    if errors:
        raise Problems(failures(errors))
    return None


def _protect_existing_backup(found: Survey, path: Path, content: SnapshotContent) -> None:
    """Refuses to replace newer data of this cluster, and keeps the backup of another cluster under a new name."""
    existing = None
    with suppress(FileNotFoundError, KbsError):
        existing = backup_file.read(path)
    if existing is None:
        return
    with suppress(DamagedDataError):
        previous = existing.read_content(path.parent)
        if previous.cluster_uid != content.cluster_uid:
            target = path.resolve()
            target.rename(kept := _choose_unused_path(target.parent, f"{target.name}.replaced-{{}}"))
            what = f"{path} was a backup of another cluster, or from before a loss of etcd's data"
            found.fleet.events(Caution(f"{what}; it is kept as {kept}"))
        elif previous.revision > content.revision:
            what = f"has newer data (revision {previous.revision}) than the masters (revision {content.revision})"
            raise KbsError(f"{what}, so it was not replaced", where=path, fix="name another file")
