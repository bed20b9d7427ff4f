"""A backup: etcd's data, the keys and the record, in one file. docs/recovery.md gives its format."""

import hashlib
import json
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from bootstrap import own_zip
from bootstrap.cluster.record import Record
from bootstrap.cluster.snapshot import DamagedDataError, SnapshotContent, read_content
from bootstrap.errors import KbsError
from bootstrap.pki.vault import Vault

FORMAT = 1
HEADER, RECORD, ROOTS, SNAPSHOT = "kbs-backup.json", "record.json", "roots.json", "etcd.db"
LONGEST_TEXT = 16 << 20
_BOLT_MAGIC, _BOLT_MAGIC_AT = bytes.fromhex("edda0ced"), 16
_SHA256_BYTES, _SECTOR_BYTES = 32, 512


@dataclass(frozen=True)
class Backup:
    path: Path
    made: datetime | None
    """When the file was written, which its data may predate. None for a bare snapshot."""
    sha256: str
    """Of the snapshot."""
    record: Record | None = None
    """None for a bare snapshot, such as masters keep, which has no roots either."""
    roots: Vault | None = None

    @contextmanager
    def snapshot(self) -> Iterator[IO[bytes]]:
        if self.record is None:
            with self.path.open("rb") as file:
                yield file
        else:
            with zipfile.ZipFile(self.path) as archive, archive.open(SNAPSHOT) as member:
                yield member

    def read_content(self, temporary_directory: Path | None = None) -> SnapshotContent:
        """Parsing needs random access, so a compressed snapshot is extracted to `temporary_directory` first."""
        with self.snapshot() as source:
            if self.record is None:
                return read_content(source, self.path)
            with report_write_errors(temporary_directory), tempfile.TemporaryFile(dir=temporary_directory) as file:
                shutil.copyfileobj(source, file)
                file.flush()
                return read_content(file, self.path)


@contextmanager
def report_write_errors(directory: Path | None) -> Iterator[None]:
    """Names the local directory that is full or read-only. None stands for the default temporary directory."""
    try:
        yield
    except OSError as error:
        fix = "free space there, or make it writable" if directory else "set TMPDIR to a directory with free space"
        what = f"could not store etcd's data on this machine: {error.strerror}"
        raise KbsError(what, where=directory or tempfile.gettempdir(), fix=fix) from None


def save_snapshot(path: Path, chunks: Iterable[bytes], location: object) -> Backup:
    """Writes a bare snapshot to `path`. A member's database, which is whole pages, gets the checksum that it lacks."""
    digest = hashlib.sha256()
    with report_write_errors(path.parent), path.open("wb") as file:
        for chunk in chunks:
            file.write(chunk)
            digest.update(chunk)
        if file.tell() % _SECTOR_BYTES == 0:
            file.write(digest.digest())
    try:
        return read(path)
    except KbsError:
        raise DamagedDataError("is truncated or damaged", where=location, fix="use another copy") from None


def check_replaceable(path: Path) -> None:
    own_zip.check_replaceable(path, HEADER, "backup")


def write(path: Path, record: Record, vault: Vault, snapshot: Iterable[bytes]) -> None:
    with own_zip.writing(path) as archive:
        archive.writestr(
            HEADER, json.dumps({"format": FORMAT, "made": datetime.now(UTC).isoformat(timespec="seconds")})
        )
        archive.writestr(RECORD, record.dumps())
        archive.writestr(ROOTS, vault.dumps())
        with archive.open(SNAPSHOT, "w", force_zip64=True) as member:
            if not _verified(chunk for chunk in snapshot if member.write(chunk)):
                raise KbsError("etcd's snapshot arrived damaged, so nothing was written", fix="run the command again")


def read(path: Path) -> Backup:
    """Checks all of it."""
    damaged = KbsError(
        "is cut short or damaged; nothing was changed", where=path, fix="use another copy, or an earlier backup"
    )
    with path.open("rb") as file:
        if file.read(_BOLT_MAGIC_AT + len(_BOLT_MAGIC))[_BOLT_MAGIC_AT:] == _BOLT_MAGIC:
            file.seek(0)
            if sha256 := _verified(read_chunks(file)):
                return Backup(path, None, sha256)
            raise damaged
    if not own_zip.begins_with(path, HEADER):
        raise KbsError(
            "is neither a kbs backup nor a snapshot of etcd", where=path, fix="name a file that kbs backup made"
        )
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(_text(archive, HEADER))
            if header["format"] != FORMAT:
                raise KbsError(
                    f"has format {header['format']}, and this kbs reads {FORMAT}", where=path, fix="install a newer kbs"
                )
            record, roots = Record.loads(_text(archive, RECORD)), Vault.loads(_text(archive, ROOTS))
            with archive.open(SNAPSHOT) as member:
                sha256 = _verified(read_chunks(member))
            made = datetime.fromisoformat(header["made"])
    except zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, TypeError, RuntimeError, OSError:
        raise damaged from None
    if not (record and roots and sha256):
        raise damaged
    return Backup(path, made, sha256, record, roots)


def _text(archive: zipfile.ZipFile, name: str) -> str:
    with archive.open(name) as member:
        return member.read(LONGEST_TEXT).decode()


def read_chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(1 << 20), b"")


def _verified(snapshot: Iterable[bytes]) -> str:
    """etcd ends a snapshot with the SHA-256 of the rest. Gives that of the whole, or nothing if they disagree."""
    digest, tail = hashlib.sha256(), b""
    for chunk in snapshot:
        pending = tail + chunk
        digest.update(pending[:-_SHA256_BYTES])
        tail = pending[-_SHA256_BYTES:]
    if digest.digest() != tail:
        return ""
    digest.update(tail)
    return digest.hexdigest()
