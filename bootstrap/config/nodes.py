"""Labels and taints, each for all of NODES or for one host."""

from typing import NamedTuple

from bootstrap.config.hosts import Host, parse_host, split_list
from bootstrap.config.values import matching
from bootstrap.errors import KbsError

_NAME = r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"
_KEY = rf"([a-z0-9]([a-z0-9.-]{{0,251}}[a-z0-9])?/)?{_NAME}"
_EFFECTS = {effect.lower(): effect for effect in ("NoSchedule", "PreferNoSchedule", "NoExecute")}


class Mark(NamedTuple):
    key: str
    value: str
    effect: str
    """Empty for a label."""
    host: Host | None


def parse_labels(text: str) -> tuple[Mark, ...]:
    return _marks(text, rf"{_KEY}=({_NAME})?", "a label", "tier=web, or tier=web@10.0.0.12 for one host")


def parse_taints(text: str) -> tuple[Mark, ...]:
    pattern = rf"{_KEY}(=({_NAME})?)?:(?i:{'|'.join(_EFFECTS)})"
    return _marks(text, pattern, "a taint", "gpu=yes:NoSchedule, or gpu=yes:NoSchedule@10.0.0.12 for one host")


def _marks(text: str, pattern: str, kind: str, example: str) -> tuple[Mark, ...]:
    marks = []
    for word in split_list(text):
        mark, at, host = word.partition("@")
        pair, _, effect = matching(pattern, mark, kind, example).partition(":")
        key, _, value = pair.partition("=")
        marks.append(Mark(key, value, _EFFECTS.get(effect.lower(), ""), parse_host(host) if at else None))
    values: dict[tuple[str, str, str | None], str] = {}
    for key, value, effect, target in marks:
        if (first := values.setdefault((key, effect, target.endpoint if target else None), value)) != value:
            raise KbsError(f"{key} is both {first!r} and {value!r}", fix="keep one value, or add @HOST to each")
    return tuple(marks)
