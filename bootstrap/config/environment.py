"""Separates deliberate overrides in the environment from stale values that an earlier `source` left there."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from bootstrap.config import envfile
from bootstrap.config.envfile import EnvFile
from bootstrap.config.history import FileVersion, History
from bootstrap.config.schema import BY_NAME
from bootstrap.errors import KbsError

# Lists the NAME=VALUE pairs that kbs derived when it exported them, so that they do not come back as choices.
DERIVED_LIST = "KBS_DERIVED"
MASTER_NAMES = ("MASTERS", "MASTER")
# Login profiles set these for other programs, so their presence says nothing about a config file.
PROXY_NAMES = frozenset({"HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"})
_MAX_NEIGHBOR_FILES = 50
_MAX_REPEATED_SOURCINGS = 100


@dataclass(frozen=True)
class Environment:
    # The variables as they were before the config file was sourced, if it was.
    inherited: Mapping[str, str]
    # The values for assignments that only a shell can evaluate.
    shell_values: Mapping[str, str] = frozendict()
    # Such assignments whose value in the environment came from another assignment.
    stale_shell_names: frozenset[str] = frozenset()
    # Inherited names that a known config file left, with that file's path.
    stale: Mapping[str, str] = frozendict()
    # Inherited names that are either overrides or stale.
    ambiguous: frozenset[str] = frozenset()
    # Inherited names that the file assigns regardless of the environment.
    shadowed: frozenset[str] = frozenset()
    # Inherited names that no edit of the file and no other known file explains.
    unexplained: frozenset[str] = frozenset()
    # The environment's masters are not the file's.
    has_other_masters: bool = False

    @property
    def home(self) -> str:
        return self.inherited.get("HOME") or os.path.expanduser("~")  # noqa: PTH111 (Path's raises)


def classify_environment(
    file: EnvFile, environ: Mapping[str, str], overrides: Mapping[str, str], history: History
) -> Environment:
    """Classify each variable of `environ`, and add the current version of `file` to `history`."""
    # Sourcing a file with CRLF line ends leaves the CRs in its values.
    environ = {name: re.sub(r"\\\r\n|\r", "", text) for name, text in environ.items()}
    if not file.exists:
        return Environment(environ)
    return _Classifier(file, environ, overrides, history).classify()


class _Classifier:
    def __init__(
        self, file: EnvFile, environ: Mapping[str, str], overrides: Mapping[str, str], history: History
    ) -> None:
        self._file, self._environ, self._overrides, self._history = file, environ, overrides, history
        self._unassigned = {name: text for name, text in environ.items() if name not in file.last}
        self._file_values = file.source(self._unassigned, from_shell=environ, pinned={})
        self._digests = {name: history.compute_digest(name, text) for name, text in environ.items()}
        self._current = self._build_version(file)
        self._own_versions = history.get_versions(self._current.path)
        self._other_versions = [version for version in history.versions if version.path != self._current.path]
        self._masters_name = next((name for name in MASTER_NAMES if name in environ), None)
        self._file_sets_masters = bool(file.last.keys() & MASTER_NAMES)

    def classify(self) -> Environment:
        earlier_values, shadowed = self._find_earlier_values()
        inherited = {
            name: texts[-1] for name, texts in earlier_values.items() if self._file_values.get(name) not in texts
        }
        if self._file_sets_masters and self._masters_name:
            self._other_versions += self._read_neighbor_files()
        stale, partly_stale = self._find_stale_names({name: earlier_values[name] for name in inherited})
        unknown = inherited.keys() - stale.keys()

        has_other_masters = self._has_other_masters()
        is_from_other_file = has_other_masters and self._is_known(self._masters_name, self._other_versions)
        edited = self._find_edited_names(unknown)
        ambiguous = edited | (partly_stale & unknown)
        if has_other_masters and not self._equals_other_file():
            ambiguous |= (unknown & (BY_NAME.keys() | self._file.last.keys())) - PROXY_NAMES

        # The files that were sourced after this one, which would otherwise have replaced their values.
        later_paths = {stale[name] for name in shadowed & stale.keys()} - {self._current.path}
        ambiguous |= unknown & {*v.exported_names for v in self._other_versions if v.path in later_paths}
        stale_shell_names = self._find_stale_shell_names(has_other_masters or bool(later_paths))
        explained = (self._file_values.keys() & earlier_values.keys()) - unknown - shadowed - stale_shell_names
        self._record_version(stale_shell_names, edited, {name for name in explained if earlier_values[name][1:]})
        return Environment(
            inherited=inherited,
            shell_values={name: text for name, text in self._environ.items() if name not in stale_shell_names},
            stale_shell_names=frozenset(stale_shell_names),
            stale=stale,
            ambiguous=frozenset(ambiguous),
            shadowed=frozenset(shadowed & inherited.keys()),
            unexplained=frozenset(() if is_from_other_file else unknown - edited - partly_stale),
            has_other_masters=has_other_masters,
        )

    def _find_earlier_values(self) -> tuple[dict[str, list[str]], set[str]]:
        """Return each variable's value, then that before each sourcing of `A="$A x"`; and the shadowed names."""
        markers = {
            name: f"\0{name}\0" for name, text in self._file_values.items() if self._environ.get(name, text) != text
        }
        marked = self._file.source(self._unassigned | markers, from_shell=self._environ, pinned={})
        earlier_values, shadowed = {name: [text] for name, text in self._environ.items()}, set()
        for name, marker in markers.items():
            prefix, found, suffix = (marked[name] or "").partition(marker)
            texts = earlier_values[name]
            if not found:
                shadowed.add(name)
            elif prefix or suffix:
                pattern = re.compile(f"{re.escape(prefix)}(.*){re.escape(suffix)}", re.DOTALL)
                while len(texts) < _MAX_REPEATED_SOURCINGS and (match := pattern.fullmatch(texts[-1])):
                    texts.append(match[1])
        return earlier_values, shadowed

    def _find_stale_names(self, earlier_values: Mapping[str, list[str]]) -> tuple[dict[str, str], set[str]]:
        """Return the values of the versions that this shell has sourced, and of those that it only partly has."""
        digests = {
            name: {self._history.compute_digest(name, text) for text in texts} for name, texts in earlier_values.items()
        }
        stale, partly_stale = dict[str, str](), set[str]()
        for version in (*self._other_versions, *self._own_versions):
            names = {name for name, known in version.values.items() if digests.get(name, set()).intersection(known)}
            # Sourcing another file replaces values, but unsets no name.
            if self._environ.keys() >= set(version.exported_names) or self._is_known(self._masters_name, [version]):
                stale |= dict.fromkeys(names, version.path)
            elif len(names - PROXY_NAMES) > 1:
                partly_stale |= names - PROXY_NAMES
        return stale, partly_stale

    def _find_edited_names(self, names: set[str]) -> set[str]:
        """Return those of `names` whose value may come from a version of the file that kbs never read."""
        if not self._may_have_sourced_file():
            return set()
        expressions = self._current.expressions
        if self._own_versions:
            previous = self._own_versions[-1].expressions
            changed = {name for name in names if previous.get(name) != expressions.get(name)}
        else:
            changed = names & expressions.keys()
        remembered = {*version.ambiguous_values for version in self._own_versions}
        return changed | {name for name in names if self._digests[name] in remembered}

    def _may_have_sourced_file(self) -> bool:
        exported, settings = set(self._current.exported_names), (self._environ.keys() & BY_NAME.keys()) - PROXY_NAMES
        return bool(
            (exported and exported <= self._environ.keys())
            or (self._file_sets_masters and self._masters_name and "NODES" in self._environ)
            or any(self._file_values.get(name) == self._environ[name] for name in settings)
        )

    def _has_other_masters(self) -> bool:
        name = self._masters_name
        if not (name and self._file_sets_masters) or self._is_confirmed(name):
            return False
        if self._is_known(name, [self._current, *self._own_versions]):
            return False
        if self._is_known(name, self._other_versions):
            return True
        # A cluster's config sets both lists, so MASTERS alone is an override.
        nodes = self._environ.get("NODES")
        has_other_nodes = nodes is not None and not (nodes and nodes == self._file_values.get("NODES"))
        return has_other_nodes and self._environ[name] != self._file_values.get(name)

    def _equals_other_file(self) -> bool:
        """Whether another known file accounts for all that sourcing it has put in the environment."""
        return DERIVED_LIST not in self._environ and any(
            self._is_known(self._masters_name, [version])
            and all(self._is_known(name, [version]) for name in version.exported_names if name in BY_NAME)
            for version in self._other_versions
        )

    def _find_stale_shell_names(self, sourced_other_file: bool) -> set[str]:
        stale_names = set()
        for name in (self._file.last.keys() & self._environ.keys()) - self._current.values.keys():
            expression = self._current.expressions[name]
            unedited = [version for version in self._own_versions if version.expressions.get(name) == expression]
            is_valid = self._is_known(name, unedited) or self._is_confirmed(name)
            if not is_valid and (sourced_other_file or self._is_known(name, self._own_versions)):
                stale_names.add(name)
        return stale_names

    def _is_known(self, name: str | None, versions: list[FileVersion]) -> bool:
        """Whether one of `versions` yields the value that `name` has in the environment."""
        return name in self._digests and any(self._digests[name] in v.values.get(name, ()) for v in versions)

    def _is_confirmed(self, name: str) -> bool:
        """Whether --set repeats the shell's value for an assignment that kbs cannot evaluate."""
        needs_shell = name in self._file.last and name not in self._current.values
        return needs_shell and self._overrides.get(name) == self._environ[name]

    def _record_version(self, stale_shell_names: set[str], edited: set[str], appended: set[str]) -> None:
        """`appended` are the names that sourcing the file more than once has extended."""
        version = self._current
        for name, text in self._file_values.items():
            if text is not None and name not in stale_shell_names:
                version.values[name] = [self._history.compute_digest(name, text)]
                if name in appended:
                    version.values[name].append(self._digests[name])
        version.ambiguous_values = sorted(self._digests[name] for name in edited)
        self._history.add_version(version)

    def _build_version(self, file: EnvFile) -> FileVersion:
        """Return the version with the values that need no shell."""
        expressions: dict[str, str] = {}
        for name, _, _, text in file.assignments:
            used = [expressions.get(used_name, "") for used_name in re.findall(r"\$\{?[#!]?(\w+)", text)]
            expressions[name] = self._history.compute_digest(name, " ".join([text, *used]))
        unassigned = {name: text for name, text in self._environ.items() if name not in file.last}
        values = {
            name: [self._history.compute_digest(name, text)]
            for name, text in file.source(unassigned, from_shell={}, pinned={}).items()
            if text is not None
        }
        # A file with no `export` is sourced under `set -a`.
        exported_names = sorted(file.exported_names & file.last.keys() or file.last.keys())
        return FileVersion(str(file.path.resolve()), exported_names, expressions, values)

    def _read_neighbor_files(self) -> Iterator[FileVersion]:
        """Yield the other clusters' config files nearby, which the shell may have sourced without running kbs."""
        directories = dict.fromkeys([self._file.path.parent, Path(), Path(self._environ.get("OLDPWD", ""))])
        paths = dict.fromkeys(path.resolve() for directory in directories for path in sorted(directory.glob("*.env")))
        for path in islice(paths, _MAX_NEIGHBOR_FILES):
            with suppress(KbsError):
                if str(path) != self._current.path and path.is_file():
                    neighbor = envfile.read(path)
                    if neighbor.last.keys() & MASTER_NAMES:
                        yield self._build_version(neighbor)
