"""Reads and writes YAML in the dialect of Kubernetes: our own rendered text, and the files that settings name."""

import json
import math
import re
from pathlib import Path
from typing import Any

import yaml

from bootstrap.errors import KbsError

LARGEST_FILE = 32 << 20
_PASTE_MARKS = {b"\t": "a tab", b"\xc2\xa0": "a non-breaking space", b"```": "a Markdown code fence"}

_TAG = "tag:yaml.org,2002:"
_WHOLE = r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|[0-9]+)"
_DECIMAL = r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?"


class _Loader(yaml.CSafeLoader):
    """Reads plain words as Kubernetes does: `y` is true, `1e3` is a number, and dates, `=` and 12:30 are text."""

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._flattened: set[yaml.MappingNode] = set()

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        # Flattening adds the entries of `<<` keys, which the mapping's own may replace.
        if node not in self._flattened:
            self._flattened.add(node)
            _check_duplicate_keys(node)
        super().flatten_mapping(node)


class _DuplicateKeyError(yaml.MarkedYAMLError):
    pass


def _check_duplicate_keys(node: yaml.MappingNode) -> None:
    """Only the last value of a key would take effect. Helm charts often repeat a key with its value, harmlessly."""
    first_entries: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    for key, value in node.value:
        if isinstance(key, yaml.ScalarNode) and key.tag != f"{_TAG}merge":
            first_key, first_value = first_entries.setdefault(key.value, (key, value))
            if first_key is not key and _get_content(first_value) != _get_content(value):
                problem = f"duplicate key {key.value:.80}, with another value on line {first_key.start_mark.line + 1}"
                raise _DuplicateKeyError(problem=problem, problem_mark=key.start_mark)


def _get_content(node: yaml.Node) -> object:
    if isinstance(node, yaml.MappingNode):
        return [(_get_content(key), _get_content(value)) for key, value in node.value]
    return [*map(_get_content, node.value)] if isinstance(node, yaml.SequenceNode) else node.value


class _Dumper(yaml.SafeDumper):
    """Quotes the text that Kubernetes would take for something else."""


def _number_or_text(loader: Any, node: Any) -> object:
    digits = node.value.replace("_", "")
    if re.fullmatch(_WHOLE, digits):
        base = 8 if re.fullmatch("[-+]?0[0-7]+", digits) else 10 if digits.lstrip("+-").isdigit() else 0
        return int(digits, base)
    if re.fullmatch(_DECIMAL, digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return node.value


_CLASSES: tuple[Any, ...] = (_Loader, _Dumper)
for _class in _CLASSES:
    _class.add_implicit_resolver(f"{_TAG}bool", re.compile("[yYnN]$"), list("yYnN"))
    _class.add_implicit_resolver(f"{_TAG}float", re.compile(r"[\w.+-]+$"), list("+-.0123456789"))
_Loader.bool_values = {**_Loader.bool_values, "y": True, "n": False}
for _kind in ("timestamp", "value"):
    _Loader.add_constructor(_TAG + _kind, lambda loader, node: node.value)
for _kind in ("int", "float"):
    _Loader.add_constructor(_TAG + _kind, _number_or_text)


def load_yaml(text: str) -> Any:
    return yaml.load(text, _Loader)


def dump_yaml(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False)


def load_documents(text: str | bytes) -> list[Any]:
    return [document for document in yaml.load_all(text, _Loader) if document is not None]


def read_documents(path: Path, setting: str) -> list[Any]:
    fix = f"correct the file, or {setting}"
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise KbsError(f"is larger than the limit of {LARGEST_FILE >> 20} MiB", where=path, fix=fix)
        content = path.read_bytes()
        # Through JSON, as Kubernetes reads it.
        return list(json.loads(json.dumps(load_documents(content))))
    except OSError as error:
        raise KbsError(f"cannot be read: {error.strerror}", where=path, fix=fix) from None
    except yaml.MarkedYAMLError as error:
        # Not the error's own text, which quotes the line, and that may be part of a Secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if isinstance(error, _DuplicateKeyError):
            fix = "merge the two entries into one; separate documents need a --- line between them"
        hints = [] if isinstance(error, _DuplicateKeyError) else _find_paste_errors(content, line)
        what = f"is not valid YAML: {error.problem}"
        raise KbsError(what, where=f"{path}:{line}", details=hints, fix=fix) from None
    except yaml.YAMLError, KeyError, TypeError, ValueError, RecursionError:
        raise KbsError("is not plain YAML in UTF-8", where=path, fix=fix) from None


def _find_paste_errors(content: bytes, line: int) -> list[str]:
    """Name what editors and web pages add, on the error's `line` or just before it."""
    nearby_text = b"\n".join(content.splitlines()[max(0, line - 3) : line])
    return [
        f"there is {name} on or just before this line" for mark, name in _PASTE_MARKS.items() if mark in nearby_text
    ]


def read_mapping(path: Path, setting: str) -> dict[str, Any]:
    documents = read_documents(path, setting) or [{}]
    if path.is_file() and path.stat().st_size == 0:
        raise KbsError("is empty (0 bytes)", where=path, fix=f"restore its content, or remove {setting}")
    if len(documents) > 1 or not isinstance(documents[0], dict):
        raise KbsError("must hold one YAML mapping", where=path, fix=f"correct the file, or {setting}")
    return documents[0]
