"""One root shell per host, as a rule kept for the whole run.

So sudo runs once, a command costs one round trip, `MaxSessions 1` is enough, and no script or
secret shows in a process list. `roles/host/shell.sh` is the other end.

The text of each command is copied to sudo's I/O log, if the host keeps one. Its `feed` and its output are not,
so a secret belongs in `feed`.
"""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from fabric import Connection
from paramiko import Channel, ChannelException, SSHException, Transport

from bootstrap.errors import KbsError
from bootstrap.events import Command, Events, Step
from bootstrap.release.blobs import Codec
from bootstrap.remote.dial import RETRY_PAUSES, Dialer, Unreachable
from bootstrap.remote.link import ANSWER_SECONDS
from bootstrap.remote.login import Refused
from bootstrap.remote.ssh_config import Route
from bootstrap.templates import script

SILENCE_SECONDS = 30

_READY, _TERMINAL_READY, _PROMPT = "kbs-shell-ready", "kbs-terminal-ready", "kbs-wants-password"
# One line with no backslash, so that any login shell reads it alike.
_START = (
    f"""exec bash --norc -c 'if [ -t 0 ]; then stty raw -echo -iexten; echo {_TERMINAL_READY}; fi; """
    """read -r -d "" login; eval "$login"'"""
)


class Stopped(KbsError):
    """The run is ending, so this host's next step was not begun."""


@dataclass(frozen=True)
class Result:
    status: int
    out: str
    err: str

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def last_words(self) -> list[str]:
        return (self.err.strip() or self.out.strip()).splitlines()[-6:]


class Shell:
    def __init__(self, dialer: Dialer, route: Route, events: Events, stopping: threading.Event) -> None:
        self.route = route
        self.label = route.label
        self.events = events
        self.stopping = stopping
        self.staged: set[str] = set()
        self.shareable: set[tuple[str, Codec]] = set()
        self.duties: set[str] = set()
        """What would end with the shell, such as a lock or a listener."""
        self.on_use: Callable[[Shell], None] = lambda shell: None
        self._dialer = dialer
        self._resting = True
        self._mutex = threading.Lock()
        self._mark: str
        self._connection: Connection
        self._channel: Channel

    def start(self) -> None:
        """Logs in, unless it has done so and has not rested since."""
        self.on_use(self)
        if self._resting:
            # The last shell may still be clearing away what bears its mark.
            self._mark = secrets.token_hex(8)
            self._connection = self._dialer.open(self.route)
            try:
                self._start_as_root()
            except KbsError:
                self._connection.client.close()
                raise
            self._resting = False

    def rest(self) -> bool:
        """Logs out until the next command, if that loses nothing. Gives whether it is logged out."""
        if self._mutex.acquire(blocking=False):
            if not (self._resting or self.staged or self.duties):
                self.close()
                self.shareable.clear()
                self._resting = True
            self._mutex.release()
        return self._resting

    @contextmanager
    def duty(self, name: str) -> Iterator[None]:
        """Keeps it from resting between the commands of the block."""
        self.duties.add(name)
        try:
            yield
        finally:
            self.duties.discard(name)

    def _start_as_root(self) -> None:
        try:
            refusal = self._become_root(terminal=False)
            if refusal is not None and "tty" in refusal:
                refusal = self._become_root(terminal=True)
        except (OSError, EOFError, SSHException) as error:
            raise self._lost(error, SILENCE_SECONDS) from None
        if refusal is not None:
            fix = f"give {self.route.user} sudo rights, or log in as root"
            raise Refused("cannot become root with sudo", where=self.label, details=refusal.splitlines()[-3:], fix=fix)

    def _become_root(self, terminal: bool) -> str | None:
        """Gives what the host said if it refused."""
        channel = self._channel = self._new_session()
        channel.set_combine_stderr(True)
        channel.settimeout(SILENCE_SECONDS)
        if terminal:
            channel.get_pty()
        channel.exec_command(_START)
        login = script("host/login.sh", READY=_READY, PASSWORD_PROMPT=_PROMPT, TIMEOUT=SILENCE_SECONDS).encode() + b"\0"
        # A terminal would alter input that arrives before it is in raw mode.
        if not terminal:
            # If the session has ended already, its output gives the reason.
            with suppress(OSError):
                channel.sendall(login)
        output, password_sent = b"", False
        while f"{_READY}\n".encode() not in output:
            if not (more := channel.recv(65536)):
                channel.recv_exit_status()
                channel.close()
                return output.decode(errors="replace").strip()
            output += more
            if terminal and f"{_TERMINAL_READY}\n".encode() in output:
                channel.sendall(login)
                output = b""
            elif _PROMPT.encode() in output:
                if password_sent or not (password := self._dialer.sudo_password()):
                    what = "sudo did not accept the password" if password_sent else "sudo asks for a password"
                    raise Refused(what, where=self.label, fix="set SUDO_PASSWORD to the right one")
                channel.sendall(password.encode() + b"\n\0")
                output, password_sent = b"", True
        loop = script("host/shell.sh", MARK=self._mark, SILENCE=SILENCE_SECONDS).encode() + b"\0"
        channel.sendall(loop if password_sent else b"\0" + loop)
        return None

    def _new_session(self) -> Channel:
        """Under `MaxSessions 1`, sshd goes on counting a closed session for a moment."""
        transport: Transport = self._connection.transport
        for pause in RETRY_PAUSES:
            with suppress(ChannelException):
                return transport.open_session()
            time.sleep(pause)
        return transport.open_session()

    def say(self, text: str, done: bool = False) -> None:
        self.events(Step(self.label, text, done))

    def attempt(
        self, text: str, feed: Iterable[bytes] | None = None, *, timeout: float = ANSWER_SECONDS, held: bool = False
    ) -> Result:
        """Runs `text` under `set -euo pipefail`; or, if `held`, in the shell itself, to keep a file open."""
        if held:
            self.duties.add("an open file")
        request = text.encode()
        kind = b"held" if held else b"plain" if feed is None else b"fed"
        with self._mutex:
            self._check_running()
            self.start()
            self.events(Command(self.label, text))
            try:
                self._channel.settimeout(timeout)
                self._channel.sendall(b"%s %d\n%s" % (kind, len(request), request))
                if feed is not None:
                    self._send(feed)
                return self._receive()
            except (OSError, EOFError, SSHException) as error:
                self.close()
                raise self._lost(error, timeout) from None

    def run(
        self, text: str, feed: Iterable[bytes] | None = None, *, doing: str, timeout: float = ANSWER_SECONDS
    ) -> str:
        result = self.attempt(text, feed, timeout=timeout)
        if not result.ok:
            fix = "mend that on the host, then run the command again"
            raise KbsError(f"could not {doing}", where=self.label, details=result.last_words, fix=fix)
        return result.out

    def _send(self, feed: Iterable[bytes]) -> None:
        for chunk in filter(None, feed):
            if self.stopping.is_set():
                self.close()
                self._check_running()
            self._channel.sendall(b"%d\n" % len(chunk))
            view = memoryview(chunk)
            # paramiko's sendall copies the remainder after each packet.
            for start in range(0, len(view), 32704):
                self._channel.sendall(bytes(view[start : start + 32704]))
        self._channel.sendall(b"0\n")

    def _receive(self) -> Result:
        mark, heard = self._mark.encode(), bytearray()
        while not (heard.endswith(mark) and heard.count(mark + b" ") and not heard.endswith(mark + b" ")):
            if not (more := self._channel.recv(1 << 20)):
                raise EOFError
            heard += more
        out, _, tail = heard[: -len(mark)].decode(errors="replace").rpartition(f"{self._mark} ")
        status, _, err = tail.partition(" ")
        return Result(int(status), out, err)

    def _check_running(self) -> None:
        if self.stopping.is_set():
            raise Stopped("stopped before its next step", where=self.label)

    def _lost(self, error: Exception, timeout: float) -> Unreachable:
        silent = isinstance(error, TimeoutError) or self._connection.transport.sock.stalled
        what = f"gave no answer for {timeout:.0f} s" if silent else "the connection was lost"
        return Unreachable(what, where=self.label, fix="check the host, then run the command again; it carries on")

    @property
    def alive(self) -> bool:
        return not (self._channel.closed or self._channel.eof_received)

    def beat(self) -> None:
        """Tells an idle shell that the run still lives."""
        if self._mutex.acquire(blocking=False):
            with suppress(OSError, EOFError, SSHException):
                if not self._resting and self._channel.send_ready():
                    self._channel.send(b"\n")
            self._mutex.release()

    def close(self) -> None:
        self._connection.client.close()
