"""From the config file, the environment and `--set` to settings, or to every error at once."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

from bootstrap.config import checks, default_hosts, envfile
from bootstrap.config.entries import Entry, as_env
from bootstrap.config.environment import MASTER_NAMES, classify_environment
from bootstrap.config.environment_checks import find_ambiguity, find_ignored_values
from bootstrap.config.history import History
from bootstrap.config.hosts import merge_hosts
from bootstrap.config.old_names import find_old_name_errors, find_unread_variables
from bootstrap.config.resolve import Resolution, Resolved
from bootstrap.config.settings import Settings
from bootstrap.config.sources import ENVIRONMENT, Sources, parse_overrides
from bootstrap.errors import KbsError, raise_all

__all__ = ["DEFAULT_PATH", "Config", "Entry", "Purpose", "as_env", "load"]

DEFAULT_PATH = Path("config.env")


class Purpose(Enum):
    SHOW = auto()
    """Connects to nothing."""
    INSPECT = auto()
    """Connects, so the default hosts are refused."""
    CHANGE = auto()
    """Plans or changes hosts, so an ambiguous environment and missing files are refused too."""


@dataclass(frozen=True)
class Config:
    settings: Settings
    entries: tuple[Entry, ...]
    cautions: tuple[str, ...]


def load(
    path: Path | None,
    environ: Mapping[str, str],
    overrides: Sequence[str],
    purpose: Purpose,
    *,
    no_config: bool = False,
    history_file: Path | None = None,
) -> Config:
    """`history_file` remembers the values of earlier runs, so that stale ones in `environ` are recognized."""
    file = _config_file(path, no_config)
    history = History(history_file if file.exists else None)
    pinned, errors = parse_overrides(overrides)
    environment = classify_environment(file, environ, pinned, history)
    sources = Sources(file, environment, pinned, excluded=environment.stale)
    resolution = Resolution(sources)
    ambiguity = find_ambiguity(sources, resolution.settings)
    if environment.has_other_masters and environment.shadowed.intersection(MASTER_NAMES):
        # Masters that the file replaces are no override: the shell has sourced another cluster's config.
        sources = sources.exclude(environment.ambiguous)
        resolution = Resolution(sources)
    settings, named = resolution.settings, default_hosts.named_outright(file)

    errors += [*sources.errors, *resolution.errors, *find_old_name_errors(sources, settings)]
    errors += checks.conflicts(settings)
    if purpose is not Purpose.SHOW:
        errors += default_hosts.refusals(settings, named, file)
    if purpose is Purpose.CHANGE:
        errors += [*([ambiguity] if ambiguity else []), *checks.missing_paths(settings)]
    raise_all(errors)

    entries = tuple(
        Entry(name, setting.shown(text), origin, bool(default_hosts.unconfirmed(text, named)))
        for setting, _, text, origin in settings.values()
        for name in setting.names
    )
    cautions = [*history.warnings, *sources.cautions, *resolution.cautions, *checks.cautions(settings)]
    cautions += [*find_unread_variables(sources), *find_ignored_values(sources, settings)]
    if ambiguity:
        cautions.append(str(ambiguity))
    if purpose is Purpose.CHANGE and file.assignments:
        cautions += _list_environment_overrides(settings, file)
    return Config(_assemble(settings, sources), entries, tuple(cautions))


def _config_file(path: Path | None, no_config: bool) -> envfile.EnvFile:
    if no_config and path:
        raise KbsError("--config and --no-config contradict each other", fix="give only one of them")
    if no_config or not (path or os.path.lexists(DEFAULT_PATH)):
        return envfile.EnvFile(DEFAULT_PATH, exists=False)
    return envfile.read(path or DEFAULT_PATH)


def _list_environment_overrides(settings: Mapping[str, Resolved], file: envfile.EnvFile) -> Iterator[str]:
    """A line that was added, sourced and deleted between two runs leaves what looks just like an override."""
    if names := [
        setting.name
        for setting, _, text, origin in settings.values()
        if origin == ENVIRONMENT
        and (
            file.last.keys() & setting.names
            or not (text == setting.default or setting.secret or setting.name == "NO_PROXY")
        )
    ]:
        yield f"set in the environment and not in {file.path.name}: {', '.join(names)}"


def _assemble(settings: Mapping[str, Resolved], sources: Sources) -> Settings:
    file = sources.file
    fields: dict[str, Any] = {}
    for resolved in settings.values():
        attribute, _, key = resolved.setting.attribute.partition(".")
        value = None if resolved.setting.optional and not resolved.chosen else resolved.value
        if key:
            fields.setdefault(attribute, {})[key] = value
        elif attribute:
            fields[attribute] = value
    hosts = merge_hosts(fields["masters"], fields["nodes"])
    for role in ("masters", "nodes"):
        fields[role] = tuple(hosts[host.endpoint] for host in fields[role])
    storage = {name: value for name, value in fields.pop("storage").items() if value}
    fields["runtime"] = replace(fields["runtime"], **storage)
    fields["host_proxies"] = {
        name: url
        for name, url in fields["proxies"].items()
        if url and (settings[name].origin != ENVIRONMENT or name in file.last)
    }
    return Settings(
        config_file=file.path.resolve() if file.exists else None,
        texts=frozendict({name: resolved.text for name, resolved in settings.items()}),
        overridden=frozenset(
            name for name, resolved in settings.items() if resolved.chosen and sources.is_overridden(resolved.setting)
        ),
        hosts=tuple(hosts.values()),
        **fields,
    )
