"""Checks a YAML document against a schema. Kubernetes components ignore the keys that they do not know."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from bootstrap.errors import KbsError

_TYPE_NAMES = {bool: "true or false", int: "an integer", float: "a number", str: "a string"}


@dataclass(frozen=True)
class Pattern:
    """A string that matches `regex`."""

    regex: str
    description: str


@dataclass(frozen=True)
class ListOf:
    item: Schema


@dataclass(frozen=True)
class MapOf:
    """A mapping with arbitrary keys."""

    item: Schema


# A Mapping lists the allowed keys, and `object` allows any value.
type Schema = type | Pattern | ListOf | MapOf | Mapping[str, Schema]


def find_schema_errors(
    value: object, schema: Schema, where: object, key_path: str = "", *, is_exhaustive: bool = True
) -> Iterator[KbsError]:
    """Yield an error for each unknown key and wrong type in `value`.

    Null is valid, as in Kubernetes, except for a nested `Pattern`, where it would be parsed as an empty string.
    Unless the schema `is_exhaustive`, an unknown key is an error only if it is very similar to a known key.
    """

    def find_item_errors(item: object, item_schema: Schema, suffix: str) -> Iterator[KbsError]:
        item_path = f"{key_path}{suffix}".removeprefix(".")
        return find_schema_errors(item, item_schema, where, item_path, is_exhaustive=is_exhaustive)

    match schema, value:
        case ListOf(item_schema), list(items):
            for index, item in enumerate(items):
                yield from find_item_errors(item, item_schema, f"[{index}]")
        case MapOf(item_schema), dict(entries):
            for key, item in entries.items():
                yield from find_item_errors(item, item_schema, f".{key}")
        case Mapping() as fields, dict(entries):
            for key, item in entries.items():
                if key in fields:
                    yield from find_item_errors(item, fields[key], f".{key}")
                elif is_exhaustive or _find_similar_key(key, fields, cutoff=0.9):
                    similar = _find_similar_key(key, fields, cutoff=0.8)
                    fix = f"did you mean {similar}?" if similar else "check its spelling and indentation, or remove it"
                    yield KbsError(f"unknown key {f'{key_path}.{key}'.removeprefix('.'):.120}", where=where, fix=fix)
        case Pattern(regex, description), _ if value is not None or "." in key_path:
            if not (isinstance(value, str) and re.fullmatch(regex, value)):
                shown_value = "empty" if value is None else f"{value!r:.80}"
                yield KbsError(f"{key_path} is {shown_value}", where=where, fix=f"write {description}")
        case _ if not (value is None or schema in (object, type(value)) or (schema is float and type(value) is int)):
            needs_quotes = schema is str and not isinstance(value, list | dict)
            fix = "put the value in quotes" if needs_quotes else "correct the value"
            yield KbsError(f"{key_path} must be {_describe_schema(schema)}", where=where, fix=fix)


def _describe_schema(schema: Schema) -> str:
    if isinstance(schema, type):
        return _TYPE_NAMES[schema]
    return "a list, as in [a, b]" if isinstance(schema, ListOf) else "a mapping, as in {key: value}"


def _find_similar_key(key: str, fields: Mapping[str, Schema], cutoff: float) -> str | None:
    by_lower_case = {name.lower(): name for name in fields}
    matches = get_close_matches(re.sub("[-_]", "", key.lower()), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None
