"""What the schema can say about one setting, and how that turns its text into a value."""

import os
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from bootstrap.errors import KbsError
from bootstrap.redact import HIDDEN

# Control characters, and bytes that were not UTF-8.
_NOT_TEXT = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")


class Folders(NamedTuple):
    """Where relative paths and `~` start."""

    config: Path
    home: str


class LocalPath(NamedTuple):
    kind: Literal["file", "folder"]
    must_exist: bool = True
    keywords: tuple[str, ...] = ()

    def absolute(self, text: str, folders: Folders) -> str:
        if text.lower() in self.keywords:
            return text.lower()
        if text.partition("/")[0] == "~":
            text = folders.home + text[1:]
        return os.path.normpath(folders.config / os.path.expanduser(text))  # noqa: PTH111 (Path's raises)

    def check(self, text: str) -> None:
        if text in self.keywords:
            return
        fix = f"name a {self.kind} on this machine" + "".join(f", or write {word}" for word in self.keywords)
        try:
            Path(text).stat()
        except OSError as error:
            if self.must_exist or not isinstance(error, FileNotFoundError):
                raise KbsError(f"{text}: {error.strerror}", fix=fix) from None
        else:
            if Path(text).is_dir() != (self.kind == "folder"):
                raise KbsError(f"{text} is not a {self.kind}", fix=fix)


class Derivation(NamedTuple):
    """How a setting follows from the value of `source`, which comes before it in the schema."""

    source: str
    compute: Callable[[Any], object]
    summary: str
    when_set: Literal["wins", "must agree", "ignored"] = "wins"


@dataclass(frozen=True)
class Setting:
    name: str
    attribute: str
    """Its place in `Settings`: `name`, `mapping.key`, or empty for none."""
    parse: Callable[[str], Any]
    help: str
    _: KW_ONLY
    default: str = ""
    derivation: Derivation | None = None
    example: str = ""
    second_name: str = ""
    secret: bool = False
    path: LocalPath | None = None
    optional: bool = False
    """The attribute is None unless the operator sets it."""
    may_be_empty: bool = False
    """Empty is a value. For other settings it means unset."""
    contacted: bool = False
    """Names machines that kbs or the cluster sends traffic to."""
    spelling: Callable[[Any], str] | None = None
    """The one way to show a value that can be typed in several."""

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, self.second_name) if self.second_name else (self.name,)

    @property
    def is_recomputed(self) -> bool:
        return self.derivation is not None and self.derivation.when_set == "ignored"

    def read(self, text: str, folders: Folders) -> tuple[Any, str]:
        """The value, and the text that stands for it from any folder."""
        text = text if self.secret else text.strip()
        if not text and self.optional:
            return None, ""
        if _NOT_TEXT.search(text):
            raise KbsError("holds a control character, or bytes that are not UTF-8", fix="retype it, and save as UTF-8")
        if self.path:
            text = self.path.absolute(text, folders)
        try:
            value = self.parse(text)
        except KbsError:
            if self.secret:
                raise KbsError("its secret value is not valid", fix=f"check it against: {self.help}") from None
            raise
        return value, self.spelling(value) if self.spelling else text

    def same(self, one: str, other: str, folders: Folders) -> bool:
        try:
            return one == other or bool(self.read(one, folders)[0] == self.read(other, folders)[0])
        except KbsError:
            return False

    def shown(self, text: str) -> str:
        return HIDDEN if self.secret and text else text
