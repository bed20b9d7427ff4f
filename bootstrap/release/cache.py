"""The user's cache folder, which several threads and several kbs processes may use at once."""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import platformdirs

from bootstrap.errors import KbsError

KEEP_SECONDS = 30 * 24 * 3600
LOCK_SECONDS = 3600.0
# atomic.py names a temporary file after this many characters of its target, so entries that share them share a lock.
NAME_PREFIX_LENGTH = 50


def cache_dir() -> Path:
    return platformdirs.user_cache_path("kbs")


@contextmanager
def writing(section: str) -> Iterator[Path]:
    """Yields a folder of the cache, and explains any failure to write there."""
    folder = cache_dir() / section
    try:
        cache_dir().mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
    except OSError as error:
        raise KbsError(
            f"cannot write to the cache: {error.strerror or error}",
            where=folder,
            fix="free disk space there, or set XDG_CACHE_HOME to a writable directory; then run the command again",
        ) from error


@contextmanager
def locked(entry: Path, on_wait: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Keeps other threads and processes away from an entry. The kernel frees the lock of a killed one."""
    with entry.with_name(f"{entry.name[:NAME_PREFIX_LENGTH]}.lock").open("w") as lock:
        if not _take(lock):
            on_wait()
            deadline = time.monotonic() + LOCK_SECONDS
            while not _take(lock):
                if time.monotonic() > deadline:
                    raise KbsError("another kbs holds this lock", where=lock.name, fix="end it, and run again")
                time.sleep(0.01)
        yield


def _take(lock: IO[str]) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def remove_temporary_files(entry: Path) -> None:
    """Deletes what a process left when it was killed while writing `entry`. The caller holds the entry's lock."""
    for path in entry.parent.glob(f".{entry.name[:NAME_PREFIX_LENGTH]}.*"):
        path.unlink(missing_ok=True)


def drop_old(folder: Path) -> None:
    oldest = time.time() - KEEP_SECONDS
    for entry in folder.iterdir():
        with suppress(OSError):  # Another run may be dropping it too.
            if entry.stat().st_mtime < oldest:
                entry.unlink()
