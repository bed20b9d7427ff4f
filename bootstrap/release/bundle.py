"""One file with all that an offline install needs. docs/downloads.md gives its format."""

import hashlib
import shutil
import zipfile
from collections.abc import Collection, Iterator
from compression import zstd
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from bootstrap import atomic, own_zip
from bootstrap.errors import KbsError
from bootstrap.events import Events, Step, Transfer
from bootstrap.release.blobs import CHUNK, Blob, describe, forget_checksum, reading, sha256_of
from bootstrap.release.cache import cache_dir, locked, writing
from bootstrap.release.contents import Contents, from_manifest, to_manifest

__all__ = ["Contents", "check_replaceable", "open_bundle", "write_bundle"]

MANIFEST = "kbs-bundle.json"
LONGEST_MANIFEST = 4 << 20
# A bundle is made once and carried far, so it is packed tighter than an upload.
LEVEL = 3


def check_replaceable(path: Path) -> None:
    with reading(path):
        own_zip.check_replaceable(path, MANIFEST, "bundle")


def write_bundle(path: Path, contents: Contents, events: Events) -> None:
    try:
        with atomic.replacing(path.resolve(), 0o644) as file, zipfile.ZipFile(file, "w") as bundle:
            bundle.writestr(_header(MANIFEST), to_manifest(contents))
            for blob in _distinct(contents):
                with bundle.open(_header(_member(blob)), "w", force_zip64=True) as member:
                    _pack(blob, member, events)
    except OSError as error:
        fix = "name a file in a folder that you can write to and that has room"
        raise KbsError(f"cannot be written: {error.strerror}", where=path, fix=fix) from error


def open_bundle(path: Path, events: Events) -> Contents:
    """Unpacks into the cache, unless all is there already. `events` is called from several threads."""
    manifest = _read_manifest(path)
    folder = cache_dir() / "bundles" / sha256_of(path)
    contents = from_manifest(manifest, path, folder)
    blobs = _distinct(contents)
    if _unsound(blobs):
        waiting = Step("bundle", "waiting for another kbs to unpack it")
        with writing("bundles"), locked(folder, lambda: events(waiting)):
            _unpack_all(path, _unsound(blobs), folder, events)
    return contents


def _distinct(contents: Contents) -> list[Blob]:
    return [blob for _, blob in sorted({blob.sha256: blob for blob in contents.blobs()}.items())]


def _member(blob: Blob) -> str:
    return f"blobs/{blob.sha256}.zst"


def _header(name: str) -> zipfile.ZipInfo:
    """With no date, so that the same contents give the same file."""
    header = zipfile.ZipInfo(name)
    header.external_attr = 0o644 << 16
    return header


def _pack(blob: Blob, member: IO[bytes], events: Events) -> None:
    with reading(blob.path):
        source = blob.path.open("rb")
    sha256 = hashlib.sha256()
    with source, zstd.open(member, "wb", level=LEVEL) as target:
        target.write(b"")  # Without a write, ZstdFile emits no frame for an empty file.
        while chunk := source.read(CHUNK):
            sha256.update(chunk)
            target.write(chunk)
            events(Transfer("bundle", blob.name, source.tell(), blob.size))
    if sha256.hexdigest() != blob.sha256:
        forget_checksum(blob.path)
        raise KbsError("changed while kbs was running", where=blob.path, fix="run the command again")


def _read_manifest(path: Path) -> bytes:
    with reading(path), path.open("rb") as file:
        if not own_zip.begins_with(path, MANIFEST):
            raise KbsError("is not a kbs bundle", where=path, fix="set BUNDLE to a file that kbs bundle made")
        with _opened(file, MANIFEST, _damaged(path, "its list of contents")) as member:
            return member.read(LONGEST_MANIFEST)


def _unsound(blobs: Collection[Blob]) -> list[Blob]:
    """Those that the cache lacks, or has with other bytes."""
    try:
        found = describe({blob.sha256: blob.path for blob in blobs})
    except KbsError:
        return list(blobs)
    return [blob for blob in blobs if (found[blob.sha256].sha256, found[blob.sha256].size) != (blob.sha256, blob.size)]


def _unpack_all(path: Path, blobs: Collection[Blob], folder: Path, events: Events) -> None:
    def unpack(blob: Blob) -> None:
        with atomic.replacing(blob.path, 0o755, durable=False) as target:
            for chunk in _chunks(path, blob):
                target.write(chunk)
                events(Transfer("bundle", blob.name, target.tell(), blob.size))
        if _unsound([blob]):
            raise _damaged(path, blob.name)

    folder.mkdir(exist_ok=True)
    for draft in folder.glob(".*"):  # Left by a run that was killed while it unpacked.
        draft.unlink()
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(unpack, blobs))
    except BaseException:
        shutil.rmtree(folder)
        raise


def _chunks(path: Path, blob: Blob) -> Iterator[bytes]:
    damaged, left = _damaged(path, blob.name), blob.size
    with (
        reading(path),
        path.open("rb") as file,
        _opened(file, _member(blob), damaged) as member,
        zstd.open(member) as stream,
    ):
        while chunk := stream.read(CHUNK):
            if (left := left - len(chunk)) < 0:
                raise damaged
            yield chunk


@contextmanager
def _opened(file: IO[bytes], name: str, damaged: KbsError) -> Iterator[IO[bytes]]:
    try:
        with zipfile.ZipFile(file) as bundle:
            if bundle.getinfo(name).compress_type != zipfile.ZIP_STORED:
                raise damaged
            with bundle.open(name) as member:
                yield member
    # zipfile reports damage to its headers in all of these ways.
    except (zipfile.BadZipFile, KeyError, ValueError, EOFError, RuntimeError, OSError, zstd.ZstdError) as error:
        raise damaged from error


def _damaged(path: Path, subject: str) -> KbsError:
    what = f"is damaged or cut short: {subject} does not pass its check"
    return KbsError(what, where=path, fix="copy it again, or make it again with kbs bundle")
