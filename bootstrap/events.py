"""What the core reports while it works. It never prints; the CLI decides how these look."""

from collections.abc import Callable
from dataclasses import dataclass

WHOLE = "cluster"
"""The subject of steps that are no one host's."""


@dataclass(frozen=True)
class Step:
    """What a host, or another subject such as "cluster", is doing now."""

    subject: str
    text: str
    done: bool = False
    idle: bool = False
    """Whether it only waits for another host."""


@dataclass(frozen=True)
class Transfer:
    """Progress of one upload or download, in bytes. `total` is 0 when unknown."""

    subject: str
    name: str
    sent: int
    total: int


@dataclass(frozen=True)
class Command:
    """A script that is about to run on a host. Secrets travel as its input, never in its text."""

    subject: str
    script: str


@dataclass(frozen=True)
class Caution:
    """Something that the operator should know, though the run goes on."""

    text: str


@dataclass(frozen=True)
class Notice:
    """Text that stays on the screen, such as the plan of the changes that follow."""

    text: str


Event = Step | Transfer | Command | Caution | Notice
Events = Callable[[Event], None]
