"""The byte stream under an SSH connection: a socket, a jump host's channel or a ProxyCommand."""

import os
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from typing import Any

from paramiko import Channel

ANSWER_SECONDS = 60


class Link:
    """Gives up on a peer that takes no more bytes. paramiko alone would go on trying for ever."""

    def __init__(self, carrier: socket.socket | Channel) -> None:
        self.stalled = False
        self._carrier = carrier

    def __getattr__(self, name: str) -> Any:
        return getattr(self._carrier, name)

    def send(self, data: bytes) -> int:
        deadline = time.monotonic() + ANSWER_SECONDS
        while time.monotonic() < deadline:
            with suppress(TimeoutError):  # after paramiko's own 0.1 s
                return self._carrier.send(data)
        self.stalled = True
        self.close()
        raise ConnectionAbortedError

    def close(self) -> None:
        self._carrier.close()

    def last_words(self) -> list[str]:
        return []


class CommandLink(Link):
    """Runs the command in $SHELL, as ssh does. paramiko's ProxyCommand does not, nor does it notice an exit."""

    def __init__(self, command: str) -> None:
        ours, theirs = socket.socketpair()
        super().__init__(ours)
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - read after the link has closed
        with theirs:
            self._process = subprocess.Popen(
                [os.environ.get("SHELL") or "/bin/sh", "-c", f"exec {command}"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._errors,
            )

    def close(self) -> None:
        super().close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.2)
        self._process.kill()
        self._process.wait()

    def last_words(self) -> list[str]:
        self._errors.seek(0)
        return [f"ProxyCommand: {line}" for line in self._errors.read().decode(errors="replace").splitlines()[-3:]]
