"""Large local files, known by their checksum, and their compressed copies for upload."""

import gzip
import hashlib
import os
import shutil
import time
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from compression import zstd
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from bootstrap import atomic
from bootstrap.errors import KbsError
from bootstrap.release.cache import cache_dir, drop_old, locked, remove_temporary_files, writing

Codec = Literal["zstd", "gzip"]
CHUNK = 1 << 20
# Higher levels cost far more time than they save in bytes; docs/downloads.md has the figures.
LEVEL = 1
CLOCK_TICK = 0.01


@dataclass(frozen=True)
class Blob:
    name: str
    path: Path
    sha256: str
    size: int


def describe(paths: Mapping[str, Path]) -> dict[str, Blob]:
    """Reads only the files that changed since they were last described."""
    known = {name: blob for name, path in paths.items() if (blob := _recall(name, path))}
    if changed := {name: path for name, path in paths.items() if name not in known}:
        with suppress(KbsError), writing("hashes") as directory:
            drop_old(directory)
        with ThreadPoolExecutor() as pool:
            known |= zip(changed, pool.map(_hash, changed, changed.values()), strict=True)
    return {name: known[name] for name in paths}


def sha256_of(path: Path) -> str:
    return describe({path.name: path})[path.name].sha256


def forget_checksum(path: Path) -> None:
    """Makes the next `describe` read the file, for when its bytes changed and its metadata did not."""
    with suppress(OSError):
        _memo_path(path, path.stat()).unlink()


def fill_verified(path: Path, expected: Collection[str], fetch_rest: Callable[[], object]) -> str:
    """Returns the file's sha256, or its sha512 if `expected` holds those. Deletes a file that matches none of them."""

    def compute_digest() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha512" if len(max(expected)) == 128 else "sha256").hexdigest()

    inherited = path.exists() and path.stat().st_size > 0
    try:
        if inherited and (found := compute_digest()) in expected:
            return found
        # On a mismatch, bytes left by an earlier run may be to blame, and not the server.
        for _ in range(2 if inherited else 1):
            fetch_rest()
            if (found := compute_digest()) in expected:
                break
            path.unlink()
    except OSError:  # A partial file is worth keeping after a network error, but not on a full disk.
        path.unlink(missing_ok=True)
        raise
    return found


def packed(blob: Blob, codec: Codec) -> Path:
    """A compressed copy, made once however many ask for it."""
    with writing("packed") as directory, locked(copy := _packed_path(blob, codec)):
        # A CRC costs less than an fsync, and also detects damage that a power cut did not cause.
        crc_path = copy.with_name(f"{copy.name}.crc32")
        with suppress(OSError):
            if crc_path.read_bytes() == _compute_crc(copy):
                os.utime(copy)
                os.utime(crc_path)
                return copy
        drop_old(directory)
        remove_temporary_files(copy)
        _pack(blob, codec, copy)
        with atomic.replacing(crc_path, durable=False) as file:
            file.write(_compute_crc(copy))
    return copy


def discard_packed(blob: Blob) -> None:
    """For a copy that a host rejected, which may mean that `blob.path` no longer has its recorded checksum."""
    forget_checksum(blob.path)
    for codec in get_args(Codec):
        with suppress(OSError):
            _packed_path(blob, codec).unlink()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Explains any failure to read `path`."""
    try:
        yield
    except OSError as error:
        raise KbsError(
            f"cannot be read: {error.strerror}", where=path, fix="check that it exists and that you may read it"
        ) from error


def _memo_path(path: Path, stat: os.stat_result) -> Path:
    key = f"{path.absolute()} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    return cache_dir().joinpath("hashes", hashlib.sha256(os.fsencode(key)).hexdigest())


def _sealed(sha256: bytes) -> bytes:
    """With a check value, so that a damaged memo is a miss and never a wrong checksum."""
    return b"%s %08x\n" % (sha256, zlib.crc32(sha256))


def _recall(name: str, path: Path) -> Blob | None:
    with suppress(OSError):
        stat = path.stat()
        memo = _memo_path(path, stat).read_bytes()
        if memo == _sealed(memo[:64]):
            return Blob(name, path, memo[:64].decode(), stat.st_size)
    return None


def _hash(name: str, path: Path) -> Blob:
    with reading(path), path.open("rb") as file:
        stat = os.fstat(file.fileno())
        # File times are coarse: a second write within the same tick would not show in the memo's key.
        if abs(time.time() - stat.st_ctime) < CLOCK_TICK:
            time.sleep(CLOCK_TICK)
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        # The memo only saves time, so a failure to write it is ignored.
        with suppress(OSError):
            # A power cut can lose unsynced data and keep the size and times that the memo is keyed by.
            if not os.fstatvfs(file.fileno()).f_flag & os.ST_RDONLY:
                os.fsync(file)
            with atomic.replacing(_memo_path(path, stat), durable=False) as memo:
                memo.write(_sealed(sha256.encode()))
    return Blob(name, path, sha256, stat.st_size)


def _packed_path(blob: Blob, codec: Codec) -> Path:
    return cache_dir() / "packed" / f"{blob.sha256}.{codec}"


def _compute_crc(path: Path) -> bytes:
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(CHUNK):
            crc = zlib.crc32(chunk, crc)
    return b"%08x" % crc


def _pack(blob: Blob, codec: Codec, copy: Path) -> None:
    with reading(blob.path):
        source = blob.path.open("rb")
    with source, atomic.replacing(copy, durable=False) as target:
        with (
            zstd.open(target, "wb", level=LEVEL)
            if codec == "zstd"
            else gzip.GzipFile("", "wb", LEVEL, target, mtime=0) as stream
        ):
            stream.write(b"")  # Without a write, ZstdFile emits no frame for an empty file.
            shutil.copyfileobj(source, stream, CHUNK)
        if sha256_of(blob.path) != blob.sha256:
            raise KbsError("changed while kbs was running", where=blob.path, fix="run the command again")
