"""Writes a local file so that readers see the old content or all of the new content."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO

STORAGE_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def replacing(path: Path, mode: int = 0o600, *, durable: bool = True) -> AbstractContextManager[IO[bytes]]:
    """Yield a temporary file that replaces `path` if the block succeeds. If `durable`, it survives a power cut."""

    def replace(temporary_path: Path) -> None:
        temporary_path.chmod(mode)
        temporary_path.replace(path)

    return _open_temporary_file(path, 0o600, replace, durable)


def write(path: Path, content: bytes, mode: int = 0o600) -> None:
    with replacing(path, mode) as file:
        file.write(content)


def create(path: Path, content: bytes) -> None:
    """Write a new file with the umask's permissions. Raise FileExistsError if `path` exists."""

    def link(temporary_path: Path) -> None:
        try:
            path.hardlink_to(temporary_path)
        except OSError:
            # FAT and some shared filesystems have no hard links. This raises in turn if `path` exists.
            path.touch(exist_ok=False)
            temporary_path.replace(path)

    with _open_temporary_file(path, 0o666, link, durable=True) as file:
        file.write(content)


@contextmanager
def _open_temporary_file(path: Path, mode: int, commit: Callable[[Path], None], durable: bool) -> Iterator[IO[bytes]]:
    temporary_path = path.parent / f".{path.name:.50}.{os.urandom(6).hex()}"
    try:
        with open(temporary_path, "xb+", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        commit(temporary_path)
    except OSError as error:
        # A failed write names no file, and the temporary file's name means nothing to the user.
        if str(error.filename) == str(temporary_path) or (not error.filename and error.errno in STORAGE_FULL_ERRNOS):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with suppress(OSError):
            temporary_path.unlink()
    if durable:
        _sync_directory(path.parent)


def _sync_directory(path: Path) -> None:
    """Make a rename durable. Some filesystems cannot sync a directory, and a write-only one cannot be opened."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):
            raise
