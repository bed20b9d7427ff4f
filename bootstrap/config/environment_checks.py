"""Reports the environment values that are ignored, or that kbs must not guess about."""

from collections.abc import Collection, Iterator, Mapping

from bootstrap.config.environment import PROXY_NAMES
from bootstrap.config.resolve import Resolution, Resolved
from bootstrap.config.schema import BY_NAME
from bootstrap.config.sources import Sources
from bootstrap.errors import KbsError, abridged


def find_differences(settings: Mapping[str, Resolved], baseline: Mapping[str, Resolved]) -> list[str]:
    """Return the names that are set in `settings`, and have another value in `baseline`."""
    return [
        name
        for name, resolved in settings.items()
        if resolved.chosen and name in baseline and resolved.value != baseline[name].value
    ]


def find_ambiguity(sources: Sources, settings: Mapping[str, Resolved]) -> KbsError | None:
    """Return one error for all the environment values that may be either overrides or stale."""
    environment, file = sources.environment, sources.file
    conflicts: dict[str, tuple[str, str]] = {}
    variables = set()
    if environment.ambiguous:
        baseline = Resolution(sources.exclude(environment.ambiguous)).settings
        conflicts = {name: (baseline[name].text, settings[name].text) for name in find_differences(settings, baseline)}
        variables = {*BY_NAME[name].names for name in conflicts} | (file.building_blocks() if conflicts else set())
        variables &= environment.ambiguous
    for name, resolved in _find_shadowed_settings(sources, settings, environment.unexplained - PROXY_NAMES):
        conflicts[name] = (resolved.text, environment.inherited[name])
        variables.add(name)
    if not conflicts:
        return None
    return KbsError(
        f"the environment changes {', '.join(abridged([*conflicts]))}: an override, or left by an earlier `source`?",
        where=file.path,
        details=[
            f"{name}: {BY_NAME[name].shown(file_text)!r:.400} by the file,"
            f" {BY_NAME[name].shown(environment_text)!r:.400} by the environment"
            for name, (file_text, environment_text) in conflicts.items()
        ],
        fix=f"`unset {' '.join(sorted(variables))}` to follow the file;"
        f" to override it for one run, --set {next(iter(conflicts)) if len(conflicts) == 1 else 'NAME'}=VALUE",
    )


def find_ignored_values(sources: Sources, settings: Mapping[str, Resolved]) -> Iterator[str]:
    """Yield warnings, in case a value that has no effect was meant as an override."""
    environment, advice = sources.environment, "use --set to override"
    if environment.stale and (names := find_differences(Resolution(sources.include_stale()).settings, settings)):
        paths = sorted(
            {path for name, path in environment.stale.items() if name in names} or {*environment.stale.values()}
        )
        yield f"ignored in the environment, as left by sourcing {', '.join(paths)}: {', '.join(names)}; {advice}"
    unrefused = environment.inherited.keys() - environment.stale.keys() - (environment.unexplained - PROXY_NAMES)
    if names := [name for name, _ in _find_shadowed_settings(sources, settings, unrefused)]:
        yield f"{sources.file.path.name} takes precedence over the environment for {', '.join(names)}; {advice}"


def _find_shadowed_settings(
    sources: Sources, settings: Mapping[str, Resolved], names: Collection[str]
) -> Iterator[tuple[str, Resolved]]:
    """Yield those of `names` that the file assigns outright, to another value than the environment's."""
    for name in sorted(sources.environment.shadowed.intersection(names, BY_NAME)):
        setting, text = BY_NAME[name], sources.environment.inherited[name]
        resolved = settings.get(setting.name)
        is_from_file = not (setting.is_recomputed or sources.overrides.keys() & setting.names)
        if resolved and is_from_file and not setting.same(text, resolved.text, sources.folders):
            yield name, resolved
