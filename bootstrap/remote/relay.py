"""Sends each public file over the operator's link once, and lets hosts pass it on.

They do so over plain TCP, so there is no credential to hand out. Each copy is checked against the operator's
checksum, and a host that cannot get one from its peers gets its own.
"""

import threading
from collections import Counter
from collections.abc import Collection, Sequence

from bootstrap.events import Caution
from bootstrap.release.blobs import Blob, Codec
from bootstrap.remote.facts import Facts
from bootstrap.remote.shell import Shell
from bootstrap.remote.transfer import codec_for, stage
from bootstrap.templates import script

PORT = 7444
PULL_SECONDS = 120
MOST_FAILURES = 2
# Each must stay connected for as long as it serves.
MOST_SOURCES = 32


class Relay:
    def __init__(self, passed_on: Collection[str] = ()) -> None:
        """`passed_on` has the checksums of the files that may go from host to host."""
        self._passed_on = passed_on
        self._sources: set[Shell] = set()
        self._holders: dict[tuple[str, Codec], str] = {}
        """The address that serves each packed file; empty while it is on its way there."""
        self._failures: Counter[Shell] = Counter()
        self._changed = threading.Condition()

    def gather(self, shell: Shell, facts: Facts, address: str, blobs: Sequence[Blob]) -> None:
        """Stages `blobs` on one host. `address` is where its peers reach it."""
        codec, wanted = codec_for(facts), {blob.sha256: blob for blob in blobs if blob.sha256 not in shell.staged}
        public = sorted(
            (blob for blob in wanted.values() if blob.sha256 in self._passed_on), key=lambda blob: -blob.size
        )
        while public and self._failures[shell] < MOST_FAILURES:
            blob, source = self._next(public, codec)
            if not (source and self._pull(shell, blob, codec, source)):
                self._upload(shell, facts, address, blob)
            public.remove(blob)
        for blob in wanted.values():
            stage(shell, facts, blob)

    def _next(self, blobs: Sequence[Blob], codec: Codec) -> tuple[Blob, str]:
        """First a file that no host has asked for, so that the link is never idle; then any that a peer has."""
        with self._changed:
            while True:
                for blob in blobs:
                    if (blob.sha256, codec) not in self._holders:
                        self._holders[blob.sha256, codec] = ""
                        return blob, ""
                for blob in blobs:
                    if source := self._holders[blob.sha256, codec]:
                        return blob, source
                self._changed.wait()

    def _upload(self, shell: Shell, facts: Facts, address: str, blob: Blob) -> None:
        try:
            stage(shell, facts, blob, share=True)
            self.offer(shell, address, blob.sha256)
        finally:
            with self._changed:
                if self._holders.get(key := (blob.sha256, codec_for(facts))) == "":
                    del self._holders[key]
                self._changed.notify_all()

    def offer(self, shell: Shell, address: str, latest: str = "") -> None:
        """Lets peers have what this host has been sent. It takes over as the source of `latest`."""
        if not (keys := [key for key in shell.shareable if key[0] in self._passed_on]):
            return
        if shell not in self._sources:
            if len(self._sources) >= MOST_SOURCES:
                return
            self._sources.add(shell)
            shell.duties.add("the relay")
            shell.attempt(script("host/listen.sh", "host/share.sh", ADDRESS=address, PORT=PORT))
        with self._changed:
            for key in keys:
                if key[0] == latest or key not in self._holders:
                    self._holders[key] = address

    def _pull(self, shell: Shell, blob: Blob, codec: Codec, source: str) -> bool:
        pull = script(
            "host/receive.sh", CODEC=codec, SHA256=blob.sha256, SOURCE=source, PORT=PORT, PATIENCE=PULL_SECONDS
        )
        with shell.duty("an upload"):
            if shell.attempt(pull, timeout=PULL_SECONDS + 30).ok:
                shell.staged.add(blob.sha256)
                return True
        if not self._failures:
            shell.events(Caution(f"{shell.label} got no copy from {source}:{PORT}; such hosts are sent their own"))
        self._failures[shell] += 1
        return False
