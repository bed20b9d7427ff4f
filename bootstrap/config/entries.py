"""Settings as text, for `kbs config`."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from bootstrap.config.environment import DERIVED_LIST
from bootstrap.config.resolve import DEFAULT, DERIVED
from bootstrap.config.schema import BY_NAME


@dataclass(frozen=True)
class Entry:
    name: str
    value: str
    origin: str
    unconfirmed: bool = False
    """Holds one of the public default addresses that the config file does not name outright."""


def as_env(entries: Sequence[Entry]) -> str:
    """Gives the same settings again, secrets apart, whether it is sourced or read as a config file."""
    lines, derived = [], []
    for entry in entries:
        name, quoted = entry.name, shlex.quote(entry.value)
        if BY_NAME[name].secret:
            lines.append(f"# {name} is a secret, and is left out.")
        elif name == BY_NAME[name].second_name:
            lines.append(f'export {name}="${BY_NAME[name].name}"')
        else:
            lines.append(f"export {name}=${{{name}:-{quoted}}}" if entry.unconfirmed else f"export {name}={quoted}")
        if BY_NAME[name].derivation and entry.origin in (DEFAULT, DERIVED):
            derived.append(f"{name}={entry.value}")
    lines.append("# kbs derives these afresh for as long as they keep the values listed here.")
    lines.append(f"export {DERIVED_LIST}={shlex.quote(' '.join(derived))}")
    return "\n".join(lines) + "\n"
