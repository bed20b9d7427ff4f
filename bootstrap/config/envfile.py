"""A config.env as a list of assignments, and the values that sourcing it would give."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from io import StringIO
from pathlib import Path
from typing import NamedTuple

from dotenv.parser import parse_stream

from bootstrap.config.words import NAME, Scanner, Variable, Word, expand, names_in
from bootstrap.errors import KbsError, raise_all

MAX_CHARACTERS = 1_000_000
MAX_ASSIGNMENTS = 10_000
_MAX_ERRORS = 20
_END = r"(?:[ \t]|\\\n)*(?:;|\n|\Z|(?<=[ \t])#.*)"
_NO_EFFECT = rf"(?:set(?: +[-+][aeux]*(?:o +(?:allexport|errexit|nounset|pipefail))?)+|export(?: +{NAME})+){_END}"
_EXPORT = re.compile(rf"export((?:[ \t]+{NAME})+)")
_ARRAY_DECLARATION = rf"(?:declare|typeset|readonly|export)[ \t]+-\w*[aA]\w*[ \t]+({NAME})|({NAME})\[[^]\n]*\]\+?="
_SHELL_PROGRAM = re.compile(r"(if|for|while|until|case|function|source|eval|\.)\s|[\w-]+ *\(\)|[\[({]|.*<<")
_USE_NO_CONFIG = "for a shell program, run `set -a; source FILE`, then kbs with --no-config"

Values = dict[str, str | None]


class Assignment(NamedTuple):
    name: str
    word: Word
    origin: str
    # The value's source text.
    text: str = ""


@dataclass(frozen=True)
class EnvFile:
    path: Path
    assignments: tuple[Assignment, ...] = ()
    errors: tuple[KbsError, ...] = ()
    exported_names: frozenset[str] = frozenset()
    exists: bool = True
    is_empty: bool = False

    @cached_property
    def last(self) -> dict[str, Assignment]:
        return {assignment.name: assignment for assignment in self.assignments}

    def building_blocks(self) -> set[str]:
        """The names that other names are made from."""
        return {used for name, word, *_ in self.assignments for used in names_in(word) if used != name}

    def unset_names(self, outside: Collection[str]) -> Iterator[tuple[Assignment, str]]:
        """Each plain `$NAME` that nothing has set by then, and so stands for nothing."""
        known = set(outside)
        for assignment in self.assignments:
            known.add(assignment.name)
            for part in assignment.word:
                if isinstance(part, Variable) and not part.operator and part.name not in known:
                    yield assignment, part.name

    def source(
        self,
        before: Mapping[str, str],
        *,
        from_shell: Mapping[str, str],
        pinned: Mapping[str, str],
        defaults: bool = True,
    ) -> Values:
        """What each assigned name ends as. One that needs a shell is as in `from_shell`, or else None."""
        scope: Values = {**before, **pinned}
        total = 0
        for assignment in self.assignments:
            name, word, origin, _ = assignment
            if name in pinned:
                continue
            total -= len(scope.get(name) or "")
            pieces = []
            for piece in expand(word, scope, defaults=defaults):
                if piece is None:
                    # The shell has kept only the last of a name's values.
                    scope[name] = from_shell.get(name) if assignment is self.last[name] else None
                    break
                pieces.append(piece)
                if (total := total + len(piece)) > 10 * MAX_CHARACTERS:
                    raise KbsError(f"{name} grows too large", where=origin, fix="look for a value that repeats itself")
            else:
                scope[name] = "".join(pieces)
        return {name: scope[name] for name in self.last}


def read(path: Path) -> EnvFile:
    try:
        # As in bash, a comment may be in any encoding.
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        fix = "check the path, or write a config file with `kbs init`"
        raise KbsError(f"cannot be read: {error.strerror}", where=path, fix=fix) from None
    if len(text) > MAX_CHARACTERS:
        raise KbsError(f"is over the limit of {MAX_CHARACTERS:,} characters", where=path, fix="check the path")
    if "\0" in text:
        raise KbsError("is not UTF-8 text", where=path, fix="save it as UTF-8")
    return parse(text, path)


def parse(text: str, path: Path) -> EnvFile:
    """Reads past a bad line, unless that leaves the meaning of the lines after it in doubt."""
    scanner = Scanner(text)
    assignments: list[Assignment] = []
    errors: list[KbsError] = []
    exported_names: set[str] = set()
    line, start = 1, 0
    while scanner.take(r"(?:\s+|#.*)*+") and scanner.position < len(text):
        line += text.count("\n", start, scanner.position)
        start, origin, name = scanner.position, f"{path.name}:{line}", ""
        if export := _EXPORT.match(text, start):
            exported_names.update(export[1].split())
        if scanner.take(_NO_EFFECT):
            continue
        try:
            name, appends = _name(scanner)
            word, word_text = _value(scanner)
            if appends:
                word, word_text = (Variable(name), *word), f"${{{name}}}{word_text}"
            assignments.append(Assignment(name, word, origin, word_text))
        except KbsError as error:
            # The line itself is not shown: it may hold a password.
            errors.append(KbsError(f"{name}: {error.what}" if name else error.what, where=origin, fix=error.fix))
            scanner.take(".*")
            statement = text[start : scanner.position]
            if "\n" in statement or _SHELL_PROGRAM.match(statement) or len(errors) == _MAX_ERRORS:
                raise_all(errors)
            if name:
                assignments.append(Assignment(name, (None,), origin))
        if len(assignments) > MAX_ASSIGNMENTS:
            raise KbsError(f"is over the limit of {MAX_ASSIGNMENTS:,} assignments", where=path, fix="check the path")
    return EnvFile(path, tuple(assignments), tuple(errors), frozenset(exported_names), is_empty=not text)


def _name(scanner: Scanner) -> tuple[str, bool]:
    if array := scanner.take(_ARRAY_DECLARATION):
        raise _create_array_error(f"{array[1] or array[2]}: ")
    # python-dotenv gets the line only up to its `=`, because it reads values differently from bash.
    head = scanner.take(r"[^=\n'#]+=")
    key = head and next(parse_stream(StringIO(head[0]))).key
    if not (found := re.fullmatch(rf"({NAME})(\+?)", key or "")):
        raise KbsError(
            "this line is not an assignment", fix=f"write NAME=value, or # before a comment; {_USE_NO_CONFIG}"
        )
    return found[1], bool(found[2])


def _value(scanner: Scanner) -> tuple[Word, str]:
    if scanner.take(_END):
        return (), ""
    if scanner.take(r"[ \t]*\((?:[^()]*\))?"):
        raise _create_array_error()
    # In bash, `A= B=1` is two assignments.
    if not scanner.take(rf"[ \t]+{NAME}\+?="):
        scanner.take(r"[ \t]*")
        start, word, end = scanner.position, scanner.word(), scanner.position
        if scanner.take(_END):
            return word, scanner.text[start:end]
    raise KbsError(
        "the value is not one word: it has a space or one of & | < > ( ) { outside quotes",
        fix='put the whole value in one pair of quotes, as in NAME="a b", with one assignment on each line',
    )


def _create_array_error(prefix: str = "") -> KbsError:
    what = f"{prefix}the value is a bash array, which kbs does not read and bash does not export"
    return KbsError(what, fix='write the items as one quoted string, as in NAME="a b"')
