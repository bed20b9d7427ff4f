"""All the hosts of a run: connecting to them, and doing things on many at once."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from bootstrap.config.hosts import Host
from bootstrap.config.settings import Settings
from bootstrap.errors import KbsError, raise_all
from bootstrap.events import Caution, Events
from bootstrap.remote.dial import Dialer, Unreachable
from bootstrap.remote.host_keys import UnknownHostKey, record_key
from bootstrap.remote.login import Refused
from bootstrap.remote.operator import Operator
from bootstrap.remote.shell import SILENCE_SECONDS, Shell, Stopped
from bootstrap.remote.visits import Visits

MOST_AT_ONCE = 32
PAUSE = 0.15


class Fleet:
    def __init__(self, settings: Settings, operator: Operator, events: Events) -> None:
        self.events = events
        self.shells: dict[str, Shell] = {}
        """By endpoint."""
        self.unreachable: dict[str, KbsError] = {}
        self.refused: dict[str, KbsError] = {}
        self.stopping = threading.Event()
        self._operator = operator
        self._dialer = Dialer(settings, operator)
        self._most_kept = settings.ssh_kept_connections
        self._kept: set[str] = set()
        self._visits = Visits()

    def attempt_each[Item, Answer](
        self, work: Callable[[Item], Answer], items: Iterable[Item]
    ) -> list[Answer | KbsError]:
        """Does `work` for all items at once. A failure takes the place of its answer and stops no other."""

        def guarded(item: Item) -> Answer | KbsError:
            try:
                return work(item)
            except KbsError as error:
                return error

        with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
            try:
                return list(pool.map(guarded, items))
            except BaseException:
                self.stopping.set()
                raise

    def each[Item, Answer](self, work: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
        outcomes = self.attempt_each(work, items)
        raise_all(failures(outcomes))
        return [outcome for outcome in outcomes if not isinstance(outcome, KbsError)]

    def connect(self, hosts: Sequence[Host]) -> None:
        """A changed host key, or an unknown one that the operator does not trust, ends the run."""
        self._keep(hosts)
        while errors := failures(self.attempt_each(self.open, hosts)):
            # One key for each name: a second host under that name must then show the same key.
            unknown = (error.key for error in errors if isinstance(error, UnknownHostKey))
            keys = {(key.route.host_keys.output_file, key.route.host_keys.name): key for key in unknown}.values()
            asked = [str(key) for key in keys if not key.route.host_keys.accept_new]
            if not all(isinstance(e, UnknownHostKey) for e in errors) or (asked and not self._operator.trust(asked)):
                raise_all(errors)
            for key in keys:
                record_key(key)
            self._dialer.clear_failed_jumps()
            done = self.shells.keys() | self.unreachable.keys() | self.refused.keys()
            hosts = [host for host in hosts if host.endpoint not in done]
        for name in sorted({*shell.route.not_honoured for shell in self.shells.values()}):
            self.events(Caution(f"kbs cannot honour the option {name} of your ssh config"))

    def _keep(self, hosts: Sequence[Host]) -> None:
        """As many as there is room for."""
        self._kept.update(host.endpoint for host in hosts[: max(0, self._most_kept - len(self._kept))])

    def open(self, host: Host) -> None:
        self._keep([host])
        shell = Shell(self._dialer, self._dialer.route(str(host)), self.events, self.stopping)
        if host.endpoint not in self._kept:
            shell.on_use = self._visits.turn_to
        try:
            shell.start()
            self.shells[host.endpoint] = shell
        except Unreachable as error:
            self.unreachable[host.endpoint] = error
        except Refused as error:
            self.refused[host.endpoint] = error

    def keep_alive(self) -> None:
        while not self.stopping.wait(SILENCE_SECONDS / 6):
            for shell in list(self.shells.values()):
                shell.beat()

    def close(self) -> None:
        self.stopping.set()
        for shell in self.shells.values():
            shell.close()
        self._dialer.close()


def failures(outcomes: Iterable[object]) -> list[KbsError]:
    """Each cause once, leaving out hosts that only stopped because of another."""
    errors = list({str(outcome): outcome for outcome in outcomes if isinstance(outcome, KbsError)}.values())
    return [error for error in errors if not isinstance(error, Stopped)] or errors[:1]


@contextmanager
def connect(settings: Settings, operator: Operator, events: Events, hosts: Sequence[Host]) -> Iterator[Fleet]:
    fleet = Fleet(settings, operator, events)
    threading.Thread(target=fleet.keep_alive, daemon=True).start()
    try:
        fleet.connect(hosts)
        yield fleet
    finally:
        fleet.close()


def ticks(seconds: float, pause: float = PAUSE, yielding: bool = False) -> Iterator[None]:
    """Paces a wait for some condition: yields at once, then again and again until the deadline.

    If `yielding`, a slow look is followed by a long pause, since it shows a host that has better things to do.
    """
    began = looked = time.monotonic()
    yield
    while (waited := time.monotonic() - began) < seconds:
        time.sleep(max(pause, min(max(waited / 30, yielding * 3 * (time.monotonic() - looked)), 2)))
        looked = time.monotonic()
        yield
