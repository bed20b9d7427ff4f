"""Renders `roles/`. Every value is quoted here, for the kind of file that it lands in."""

import json
import re
import shlex
from collections.abc import Callable, Mapping
from functools import cache
from importlib.resources import files
from pathlib import PurePosixPath

lazy from jinja2 import Environment, FunctionLoader, StrictUndefined

from bootstrap.errors import KbsError

SCRIPT_MARK = "# roles/"
_PLAIN_WORD = re.compile(r"[\w@+=:,./-]+", re.ASCII)
# YAML folds or rejects these where JSON lets them stand.
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def systemd_word(value: object) -> str:
    """One argument of an Exec line, safe from word splitting, `%` specifiers and `$` variables."""
    text = str(value)
    if _PLAIN_WORD.fullmatch(text):
        return text
    escaped = re.sub(r'[\x00-\x1f\x7f"\\]', lambda match: f"\\x{ord(match[0]):02x}", text)
    return '"' + escaped.replace("%", "%%").replace("$", "$$") + '"'


def data_literal(value: object) -> str:
    """JSON, which YAML reads as it is; so does TOML, for scalars and lists."""
    text = json.dumps(value, default=str, ensure_ascii=False)
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def plain_word(value: object) -> str:
    """For formats with no dependable quoting: anything but a plain word is refused."""
    if not _PLAIN_WORD.fullmatch(str(value)):
        raise KbsError(f"{str(value)!r} cannot be written to a config file", fix="use letters, digits and . - _ / only")
    return str(value)


def environment_value(value: object) -> str:
    """For systemd's EnvironmentFile."""
    return '"' + re.sub(r'["\\`$]', r"\\\g<0>", str(value)) + '"'


_QUOTING: Mapping[str, Callable[[object], str]] = {
    ".service": systemd_word,
    ".env": environment_value,
    ".json": data_literal,
    ".toml": data_literal,
    ".yaml": data_literal,
}


@cache
def source(name: str) -> str:
    return files("bootstrap.roles").joinpath(name).read_text(encoding="utf-8")


@cache
def _environment(quote: Callable[[object], str]) -> Environment:
    return Environment(
        loader=FunctionLoader(source),
        finalize=quote,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def render(template: str, /, **values: object) -> str:
    """Renders `roles/TEMPLATE.j2`; the suffix of `template` picks the quoting."""
    quote = _QUOTING.get(PurePosixPath(template).suffix, plain_word)
    return _environment(quote).get_template(f"{template}.j2").render(values)


def assignments(**values: object) -> str:
    """Bash assignments: lists become arrays, and booleans "yes" or the empty string."""

    def word(value: object) -> str:
        if isinstance(value, list | tuple):
            return "(" + " ".join(map(word, value)) + ")"
        return shlex.quote(("yes" if value else "") if isinstance(value, bool) else str(value))

    return "".join(f"{name}={word(value)}\n" for name, value in values.items())


def script(*names: str, **values: object) -> str:
    """Bash files of `roles/`, joined, with `values` assigned ahead of them."""
    return assignments(**values) + "".join(f"{SCRIPT_MARK}{name}\n{source(name)}" for name in names)
