"""Which text each name has, between `--set`, the config file and the environment."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from bootstrap.config.envfile import EnvFile, Values
from bootstrap.config.environment import DERIVED_LIST, MASTER_NAMES, Environment
from bootstrap.config.schema import BY_NAME, GENERIC_OLD_NAMES, OLD_NAMES
from bootstrap.config.setting import Folders, Setting
from bootstrap.errors import KbsError

ENVIRONMENT = "environment"
OVERRIDE = "--set"


class Given(NamedTuple):
    name: str
    text: str | None
    """None if it is set to something that cannot be read, which `Sources.errors` explains."""
    origin: str


class Sources:
    def __init__(
        self, file: EnvFile, environment: Environment, overrides: Mapping[str, str], excluded: Collection[str]
    ) -> None:
        """`excluded` are the names in `environment` to treat as unset."""
        self.file, self.environment, self.overrides, self._excluded = file, environment, overrides, excluded
        self.folders = Folders(file.path.absolute().parent, environment.home)
        self.errors = list(file.errors)
        self.cautions: list[str] = []
        self.variables = {name: text for name, text in environment.inherited.items() if name not in excluded}
        self._unrelated = {name: text for name, text in self.variables.items() if name not in file.last}
        # What the file gives by itself, and with the environment and --set.
        self._fresh = self._source(self._unrelated, pinned={})
        self._sourced = self._source(self.variables, pinned=overrides)
        self._check_names()
        self._warn_of_unset_names()

    def exclude(self, names: Collection[str]) -> Sources:
        return Sources(self.file, self.environment, self.overrides, {*self._excluded, *names})

    def include_stale(self) -> Sources:
        return Sources(self.file, self.environment, self.overrides, {*self._excluded} - self.environment.stale.keys())

    def is_overridden(self, setting: Setting) -> bool:
        """Whether --set or the environment gives `setting` its value, directly or through another name."""
        return any(
            origin in (OVERRIDE, ENVIRONMENT) or text != self._fresh[name] for name, text, origin in self.given(setting)
        )

    def given(self, setting: Setting) -> list[Given]:
        """The setting under each of its names, from the strongest source that sets it."""
        for layer in (self.overrides, self._sourced, self.variables):
            derived = (layer.get(DERIVED_LIST) or "").split()
            found = [
                Given(name, layer[name], self._origin(name))
                for name in setting.names
                if name in layer and f"{name}={layer[name]}" not in derived
            ]
            if found or any(name in layer for name in setting.names):
                chosen = [one for one in found if one.text is None or one.text.strip() or setting.may_be_empty]
                # In the environment, a second name may be left over from sourcing kube-up's script.
                return chosen[:1] if layer is self.variables else chosen
        return []

    def _source(self, variables: Mapping[str, str], pinned: Mapping[str, str]) -> Values:
        before = {"HOME": self.folders.home, **variables}
        return self.file.source(before, from_shell=self.environment.shell_values, pinned=pinned)

    def _origin(self, name: str) -> str:
        if name in self.overrides:
            return OVERRIDE
        if name not in self._sourced or self._fresh[name] != self._sourced[name] == self.variables.get(name):
            return ENVIRONMENT
        return self.file.last[name].origin

    def _warn_of_unset_names(self) -> None:
        for (name, _, origin, _), unset in self.file.unset_names({"HOME", *self._unrelated, *self.overrides}):
            # In a password, the name is part of the secret.
            what = "a $NAME" if name in BY_NAME and BY_NAME[name].secret else f"${unset}"
            if self._sourced[name] is not None and self._fresh[name] is not None:
                self.cautions.append(f"{origin}: {name} holds {what}, which is unset; single quotes keep a $ as it is")

    def _check_names(self) -> None:
        building_blocks = self.file.building_blocks() | {DERIVED_LIST}
        reported = {error.where for error in self.file.errors}
        for name, (_, word, origin, _) in self.file.last.items():
            if setting := BY_NAME.get(name):
                # A value built on a bad line is mended with that line.
                excused = setting.is_recomputed or origin in reported or (reported and None not in word)
                if self._sourced[name] is None and not excused:
                    self.errors.append(self._create_shell_error(name, origin))
            elif name not in building_blocks:
                if name not in OLD_NAMES | GENERIC_OLD_NAMES and (closest := find_closest_name(name)):
                    self.errors.append(_unknown(name, origin, closest))
                else:
                    self.cautions.append(f"{origin}: {name} is not a kbs setting")

    def _create_shell_error(self, name: str, origin: str) -> KbsError:
        command = f"set -a; source {shlex.quote(str(self.file.path.absolute()))}; set +a"
        if not (stale_names := self.environment.stale_shell_names):
            fix = f"run `{command}` first, or write the value out"
            return KbsError(f"{name} needs a shell to work out", where=origin, fix=fix)
        # Sourcing does not replace the value of ${NAME:-default}.
        names = sorted({*stale_names, *(MASTER_NAMES if self.environment.has_other_masters else ())})
        confirmation = " ".join(f'--set {each}="${each}"' for each in sorted(stale_names & BY_NAME.keys() or {name}))
        return KbsError(
            f"{name} needs a shell, and the environment has the value from another file or from before an edit",
            where=origin,
            fix=f"run `unset {' '.join(names)}; {command}`; if the value stays the same, add {confirmation} once",
        )


def parse_overrides(arguments: Sequence[str]) -> tuple[dict[str, str], list[KbsError]]:
    overrides, errors = {}, []
    for argument in arguments:
        name, equals, text = argument.partition("=")
        if not equals:
            errors.append(KbsError("the value has no `=`", where=OVERRIDE, fix="write --set NAME=VALUE"))
        elif (name := name.strip()) in BY_NAME:
            overrides[name] = text
        else:
            errors.append(
                _unknown(name, OVERRIDE, (OLD_NAMES | GENERIC_OLD_NAMES).get(name) or find_closest_name(name))
            )
    return overrides, errors


def find_closest_name(name: str, cutoff: float = 0.8) -> str | None:
    return next(iter(get_close_matches(name.upper(), BY_NAME, n=1, cutoff=cutoff)), None)


def _unknown(name: str, origin: str, closest: str | None) -> KbsError:
    fix = f"did you mean {closest}?" if closest else "`kbs config` lists the settings"
    return KbsError(f"{name:.80} is not a setting", where=origin, fix=fix)
