"""The errors that a user can cause or mend. The CLI catches their root, once."""

from collections.abc import Sequence


class KbsError(Exception):
    """Says where, what and what next."""

    def __init__(self, what: str, *, where: object = "", details: Sequence[str] = (), fix: str = "") -> None:
        super().__init__(what)
        self.what = what
        self.where = str(where)
        self.details = tuple(details)
        self.fix = fix

    def __str__(self) -> str:
        head = f"{self.where}: {self.what}" if self.where else self.what
        return "\n  ".join([head, *self.details, *([f"next: {self.fix}"] if self.fix else [])])

    def causes(self) -> tuple[KbsError, ...]:
        return (self,)


class Problems(KbsError):
    """Several errors, reported together so that one round of edits can mend them all."""

    def __init__(self, errors: Sequence[KbsError]) -> None:
        self.errors = tuple(cause for error in errors for cause in error.causes())
        super().__init__(f"{len(self.errors)} problems")

    def __str__(self) -> str:
        return "\n".join(map(str, self.errors))

    def causes(self) -> tuple[KbsError, ...]:
        return self.errors


def raise_all(errors: Sequence[KbsError]) -> None:
    if errors:
        raise errors[0] if len(errors) == 1 else Problems(errors)


def abridged(items: Sequence[object], most: int = 10) -> list[str]:
    """As many as a message has room for."""
    return [*map(str, items[:most]), *[f"and {len(items) - most} more"] * (len(items) > most)]
