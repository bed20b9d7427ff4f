"""Keeps kbs away from kube-up's default hosts, which are public addresses that belong to strangers."""

import re
from collections.abc import Iterator, Mapping

from bootstrap.config.envfile import EnvFile
from bootstrap.config.resolve import Resolved
from bootstrap.config.schema import SCHEMA
from bootstrap.errors import KbsError

_DEFAULT_ADDRESS = re.compile(r"(?<![\w.-])172\.10\.0\.\d+(?![\w.-])")


def named_outright(file: EnvFile) -> set[str]:
    """The default addresses that the file gives as hosts with no help from the environment or a `:-`."""
    values = file.source({}, from_shell={}, pinned={}, defaults=False)
    names = ["MASTER", *(name for setting in SCHEMA if setting.contacted for name in setting.names)]
    return {address for name in names for address in _DEFAULT_ADDRESS.findall(values.get(name) or "")}


def unconfirmed(text: str, named: set[str]) -> list[str]:
    return [address for address in _DEFAULT_ADDRESS.findall(text) if address not in named]


def refusals(settings: Mapping[str, Resolved], named: set[str], file: EnvFile) -> Iterator[KbsError]:
    for resolved in settings.values():
        setting = resolved.setting
        is_list = setting.name in ("MASTERS", "NODES")
        if setting.contacted and (is_list or resolved.chosen) and (addresses := unconfirmed(resolved.text, named)):
            remedy = 'set MASTERS and NODES to your hosts (NODES="" for none)' if is_list else "change or unset it"
            yield resolved.error(
                f"kbs does not connect to {', '.join(addresses[:3])}: the defaults, 172.10.0.x, are public addresses",
                f"{remedy}; if the address is yours, name it in {file.path} outright, not as a :- default",
                details=[f"{file.path} is empty (0 bytes)"] if file.is_empty else [],
            )
