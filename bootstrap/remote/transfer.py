"""Moves files to and from a host. Large ones pass through its staging folder, which vanishes when the run ends."""

import base64
import gzip
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from bootstrap.errors import KbsError
from bootstrap.events import Transfer
from bootstrap.release.blobs import Blob, Codec, discard_packed, packed
from bootstrap.remote.facts import Facts, Questions, probe
from bootstrap.remote.shell import Shell
from bootstrap.templates import script

SMALLEST_CHUNK, LARGEST_CHUNK = 1 << 18, 1 << 22


def codec_for(facts: Facts) -> Codec:
    return "zstd" if "zstd" in facts.tools else "gzip"


def stage(shell: Shell, facts: Facts, blob: Blob, share: bool = False) -> str:
    """Gives the staged file's path, as a shell word. With `share`, the host keeps the packed copy for its peers."""
    if blob.sha256 not in shell.staged:
        codec = codec_for(facts)
        text = script("host/receive.sh", CODEC=codec, SHA256=blob.sha256, SHARE=share)
        try:
            _receive(shell, blob.sha256, text, _chunks(shell, blob, packed(blob, codec)), f"receive {blob.name}")
        except KbsError as error:
            if type(error) is KbsError:
                discard_packed(blob)
            raise
        if share:
            shell.shareable.add((blob.sha256, codec))
    return f'"$STAGE"/{blob.sha256}'


def _receive(shell: Shell, sha256: str, text: str, chunks: Iterator[bytes], doing: str) -> None:
    with shell.duty("an upload"):
        shell.run(text, chunks, doing=doing)
        shell.staged.add(sha256)


def _chunks(shell: Shell, blob: Blob, path: Path) -> Iterator[bytes]:
    """Each chunk costs the host a process and must arrive within its deadline, so the size follows the link."""
    size, total = SMALLEST_CHUNK * 4, path.stat().st_size
    with path.open("rb") as file:
        while chunk := file.read(size):
            began = time.monotonic()
            yield chunk
            quick = time.monotonic() - began < 1
            size = min(size * 2, LARGEST_CHUNK) if quick else max(size // 4, SMALLEST_CHUNK)
            shell.events(Transfer(shell.label, blob.name, blob.size * file.tell() // total, blob.size))


def stage_secret(shell: Shell, name: str, file: IO[bytes], sha256: str) -> str:
    """As `stage`, but with no packed copy left in this machine's cache."""
    chunks = (gzip.compress(chunk, 1) for chunk in iter(lambda: file.read(SMALLEST_CHUNK * 4), b""))
    _receive(shell, sha256, script("host/receive.sh", CODEC="gzip", SHA256=sha256), chunks, f"receive {name}")
    return f'"$STAGE"/{sha256}'


def fetch(shell: Shell, name: str, size: int) -> Iterator[bytes]:
    """A file of the staging folder, piece by piece."""
    for index, start in enumerate(range(0, size, LARGEST_CHUNK)):
        piece = f'dd if="$STAGE"/{name} bs={LARGEST_CHUNK} skip={index} count=1 status=none | gzip -1 | base64 -w0'
        yield gzip.decompress(base64.b64decode(shell.run(piece, doing=f"read {name}")))
        shell.events(Transfer(shell.label, name, min(start + LARGEST_CHUNK, size), size))


def read_files(shell: Shell, paths: Sequence[str]) -> dict[str, str]:
    """Those of these text files that exist. Paths may be patterns."""
    return dict(probe(shell, Questions({"kubelet": ""}, read=paths)).files) if paths else {}
