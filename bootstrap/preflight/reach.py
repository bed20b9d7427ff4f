"""Tries the cluster's ports between the hosts, with a stand-in listener where no unit runs yet."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import batched, product
from typing import Literal

from bootstrap.components.model import Port
from bootstrap.errors import KbsError, abridged
from bootstrap.preflight.subject import Subject
from bootstrap.remote.fleet import MOST_AT_ONCE, Fleet
from bootstrap.templates import script

_REQUIRED_COMMANDS = ("cat", "mkdir", "rm", "sleep", "systemd-socket-activate", "timeout")


@dataclass(frozen=True)
class Way:
    source: Subject
    target: Subject
    port: Port

    @property
    def word(self) -> str:
        """As the scripts name it. The first three parts are its path under bash's /dev."""
        return f"{self.port.protocol}/{self.target.member.address}/{self.port.number}/{self.source.member.address}"

    @property
    def held(self) -> bool:
        return (self.port.protocol, self.port.number) in self.target.facts.units.listening


def _ways(sources: Sequence[Subject], targets: Sequence[Subject]) -> Iterator[Way]:
    """firewalld is kbs's to open."""
    for source, target in product(sources, targets):
        if source is not target and (source.new or target.new) and not target.facts.firewalld_runs:
            audiences = {"all", "hosts", *(["masters"] if source.member.master else [])}
            ports = [*component.get_ports(target.settings) for component in target.components]
            for way in (Way(source, target, port) for port in ports if port.vital and port.open_to in audiences):
                # Only a listener of our own can tell that a datagram came.
                if (way.held and way.port.protocol == "tcp") or (target.new and not way.held):
                    yield way


def rounds(hosts: Sequence[Subject]) -> Iterator[list[Way]]:
    """Between each host and each master, so the work grows only linearly. Few nodes listen at a time."""
    masters, nodes = [h for h in hosts if h.member.master], [h for h in hosts if not h.member.master]
    for index, batch in enumerate(list(batched(nodes, MOST_AT_ONCE, strict=False)) or [()]):
        yield [*_ways(masters, batch if index else [*masters, *batch]), *_ways(batch, masters)]


def reach(hosts: Sequence[Subject], fleet: Fleet) -> Iterator[KbsError]:
    # Without these commands, every port would appear to be blocked.
    hosts = [host for host in hosts if host.facts.missing_commands.isdisjoint(_REQUIRED_COMMANDS)]
    blocked = [*_blocked(tried, fleet) for tried in rounds(hosts)]
    for endpoint, lost in _by_host(blocked, "source").items():
        places = [f"{way.target.member.address}:{way.port.number}/{way.port.protocol}" for way in lost]
        what = f"cannot reach {', '.join(abridged(places))}"
        yield KbsError(
            what,
            where=endpoint,
            fix="open those ports in the firewalls between them, and check that the hosts have routes to each other",
        )


def _blocked(tried: Sequence[Way], fleet: Fleet) -> list[Way]:
    def ask(by_host: Mapping[str, list[Way]], *names: str) -> set[str]:
        def run(endpoint: str) -> str:
            text = script(*names, WAYS=[way.word for way in by_host[endpoint]])
            return fleet.shells[endpoint].run(text, doing="try the ports between the hosts", timeout=300)

        return {word for answer in fleet.each(run, by_host) for word in answer.split()}

    awaited = _by_host((way for way in tried if not way.held), "target")
    with ExitStack() as stack:
        for endpoint in awaited:
            stack.enter_context(fleet.shells[endpoint].duty("stand-in listeners"))
        untried = ask(awaited, "host/listen.sh", "checks/listen.sh")
        failed = ask(_by_host(tried, "source"), "checks/connect.sh")
        # With many trying at once, a few run out of time though nothing is in their way.
        failed = ask(_by_host((way for way in tried if way.word in failed), "source"), "checks/connect.sh")
        failed |= ask(awaited, "checks/stop-listening.sh")
    return [way for way in tried if way.word in failed and way.word not in untried]


def _by_host(some: Iterable[Way], end: Literal["source", "target"]) -> dict[str, list[Way]]:
    grouped = defaultdict(list)
    for way in some:
        grouped[getattr(way, end).member.endpoint].append(way)
    return grouped
