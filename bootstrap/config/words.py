"""Bash's quoting and expansion for the right side of an assignment, without running anything."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from bootstrap.errors import KbsError


class Variable(NamedTuple):
    name: str
    operator: str = ""
    operand: Word = ()


# None stands for a part whose value only a shell can tell.
Word = tuple[str | Variable | None, ...]

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_SET_BY_BASH = re.compile(
    r"_|BASH\w*|EPOCH\w+|E?UID|GROUPS|HOST(NAME|TYPE)|IFS|LINENO|MACHTYPE|OPTIND|OSTYPE|PPID|S?RANDOM|SECONDS"
)
_TRIMS: dict[str, Callable[[str, str], str]] = {
    "#": lambda value, mark: value.split(mark, 1)[-1],
    "##": lambda value, mark: value.rsplit(mark, 1)[-1],
    "%": lambda value, mark: value.rsplit(mark, 1)[0],
    "%%": lambda value, mark: value.split(mark, 1)[0],
}
_MAX_DEPTH = 20


class Scanner:
    """Reads words from `text`, moving `position` past each."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self._depth = 0

    def take(self, pattern: str) -> re.Match[str] | None:
        if found := re.compile(pattern, re.ASCII).match(self.text, self.position):
            self.position = found.end()
        return found

    def word(self) -> Word:
        self._depth = 0
        return tuple(self._unquoted(ends=r" \t\n;&|<>(){"))

    def _unquoted(self, ends: str) -> Iterator[str | Variable | None]:
        tilde_expands = True
        while True:
            if self.take(r"\\\n"):
                continue
            if tilde_expands and self.take(rf"~(?=[/:{ends}]|\Z)"):
                yield Variable("HOME")
            elif tilde_expands and self.take("~"):
                yield None
            elif found := self.take(rf"""([^\\'"$`:{ends}]+|:)|'([^']*)'|\\(.)"""):
                yield found[found.lastindex or 0]
                tilde_expands = found[0] == ":"
                continue
            elif self.take(r"\$'(\\.|[^'\\])*'|\$(?=\")"):
                yield None
            elif self.take('"'):
                yield from self._quoted(nested=False)
            elif self._at("$", "`"):
                yield self._expansion(quoted=False)
            elif self._at("'"):
                raise _unclosed("'")
            else:
                return
            tilde_expands = False

    def _quoted(self, *, nested: bool) -> Iterator[str | Variable | None]:
        while not self.take('"'):
            if found := self.take(r'([^\\"$`]+)|\\([\\"$`])|\\\n()'):
                yield found[found.lastindex or 0]
            elif self.take(r"\\"):
                yield None if nested else "\\"
            # In "${A:-"$B"c}" bash drops the inner quotes first, and so reads $Bc.
            elif nested and self.take(rf'\$(?="[^}}])|\${NAME}(?="[\w"\\])'):
                yield None
            else:
                yield self._expansion(quoted=True, closer='"')

    def _quoted_default(self) -> Iterator[str | Variable | None]:
        while not self._at("}"):
            if found := self.take(r"""([^\\'"$`}]+|'[^\\'"$`}]*')|\\([\\"$`}])|\\\n()"""):
                yield found[found.lastindex or 0]
            elif self.take(rf"""'[^']*'|\\.|\$(?=['"])|\${NAME}(?="[\w"\\])"""):
                yield None
            elif self.take('"'):
                yield from self._quoted(nested=True)
            else:
                yield self._expansion(quoted=True, closer="}")

    def _expansion(self, *, quoted: bool, closer: str = "`") -> str | Variable | None:
        if found := self.take(rf"\$({NAME})\b(?!\\\n[\w\\])|\$\{{({NAME})\}}"):
            return Variable(found[1] or found[2])
        if found := self.take(rf"\$\{{({NAME})(?:(##?)\*([\w@.:/-])|(%%?)([\w@.:/-])\*)\}}"):
            return Variable(found[1], found[2] or found[4], (found[3] or found[5],))
        # These assign to other names, or leave bash itself unsure of where they end.
        if self.take(rf"\$\{{{NAME}:?=|\$\[|\$\$[{{(\[]"):
            fix = "write ${A:-default}, or put text that is meant as it is in single quotes"
            raise KbsError("kbs does not read ${A:=default}, $[...] or $${...}", fix=fix)
        if found := self.take(rf"\$\{{(?:({NAME})(:?-))?"):
            self._descend()
            operand = tuple(self._quoted_default() if quoted else self._unquoted(ends="}"))
            self._close("}")
            substitutes_process = any(isinstance(part, str) and re.search(r"[<>]\(", part) for part in operand)
            return Variable(found[1], found[2], operand) if found[1] and not substitutes_process else None
        if self.take(r"\$\("):
            self._skip_command()
            return None
        if self.take(r"`(\\[\s\S]|[^`\\])*`|\$[\w$!?#*@-]|\$(?=\\\n)"):
            return None
        if self.take(r"\$"):
            return "$"
        raise _unclosed("`" if self._at("`") else closer)

    def _skip_command(self) -> None:
        self._descend()
        tuple(self._unquoted(ends="()"))
        while self.take(r"\("):
            self._skip_command()
            tuple(self._unquoted(ends="()"))
        self._close(")")

    def _at(self, *marks: str) -> bool:
        return self.text.startswith(marks, self.position)

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise KbsError(f"the value is nested more than {_MAX_DEPTH} deep", fix="write it out plainly")

    def _close(self, mark: str) -> None:
        if not self.take(re.escape(mark)):
            raise _unclosed(mark)
        self._depth -= 1


def _unclosed(mark: str) -> KbsError:
    return KbsError(f"a closing {mark} is missing", fix="add it; text inside single quotes is taken as it is")


def expand(word: Word, scope: Mapping[str, str | None], *, defaults: bool = True) -> Iterator[str | None]:
    """The pieces of the word's value. Without `defaults`, `${A:-x}` is read as `$A`."""
    for part in word:
        if not isinstance(part, Variable):
            yield part
            continue
        value = scope.get(part.name, None if _SET_BY_BASH.fullmatch(part.name) else "")
        if value == "" and defaults and (part.operator == ":-" or (part.operator == "-" and part.name not in scope)):
            yield from expand(part.operand, scope)
        elif value and part.operator in _TRIMS:
            yield _TRIMS[part.operator](value, str(part.operand[0]))
        else:
            yield value


def names_in(word: Word) -> Iterator[str]:
    for part in word:
        if isinstance(part, Variable):
            yield part.name
            yield from names_in(part.operand)
