"""The result of `kbs validate`."""

from dataclasses import dataclass
from typing import Literal

from bootstrap.errors import KbsError


@dataclass(frozen=True)
class Check:
    name: str
    summary: str
    problems: tuple[KbsError, ...] = ()
    """Any problem makes the cluster degraded."""
    usable: bool = True
    """False makes the cluster broken."""
    warnings: tuple[str, ...] = ()
    """These do not affect the verdict."""


@dataclass(frozen=True)
class Report:
    checks: tuple[Check, ...]

    @property
    def verdict(self) -> Literal["healthy", "degraded", "broken"]:
        if not all(check.usable for check in self.checks):
            return "broken"
        return "degraded" if any(check.problems for check in self.checks) else "healthy"


class Consequence(KbsError):
    """A failure whose cause the check `cause` reports. It has no log lines and no next step of its own."""

    def __init__(self, what: str, cause: str, where: object = "") -> None:
        super().__init__(f"{what} (see {cause})", where=where)
        self.cause = cause
