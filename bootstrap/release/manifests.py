"""Reads what a registry says an image is made of, in Docker's form or OCI's."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from bootstrap.config.reference import DIGEST
from bootstrap.errors import KbsError

OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
MEDIA_TYPES = (
    OCI_MANIFEST,
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)


@dataclass(frozen=True)
class Part:
    """A layer, or the image's configuration."""

    digest: str
    size: int


@dataclass(frozen=True)
class Manifest:
    content: bytes
    media_type: str
    config: Part
    parts: tuple[Part, ...]


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def read_manifest(content: bytes, arch: str) -> Manifest | str:
    """The manifest; or, of an index, the digest to ask for next."""
    with _understanding("manifest"):
        document = json.loads(content)
        if document["schemaVersion"] == 1:
            raise KbsError("the image has Docker's retired schema 1", fix="push it again with a current tool")
        if "manifests" in document:
            return _part(_entry_for(arch, document["manifests"])).digest
        config = _part(document["config"])
        parts = tuple(dict.fromkeys([config, *map(_part, document["layers"])]))
        return Manifest(content, document.get("mediaType", OCI_MANIFEST), config, parts)


def check_platform(config: bytes, arch: str) -> None:
    with _understanding("configuration"):
        if (platform := _platform(json.loads(config))) != f"linux/{arch}":
            raise _not_built_for(arch, [platform])


def _entry_for(arch: str, entries: list[dict[str, Any]]) -> dict[str, Any]:
    labelled = [entry for entry in entries if "platform" in entry]
    fitting = [entry for entry in labelled if _platform(entry["platform"]) == f"linux/{arch}"]
    # The lowest variant runs on every processor of its kind. An entry with no platform may suit any.
    fitting.sort(key=lambda entry: entry["platform"].get("variant", ""))
    if candidates := fitting or [entry for entry in entries if "platform" not in entry]:
        return candidates[0]
    raise _not_built_for(arch, [_platform(entry["platform"]) for entry in labelled])


def _platform(fields: dict[str, str]) -> str:
    return f"{fields['os']}/{fields['architecture']}"


def _part(descriptor: dict[str, Any]) -> Part:
    # The digest becomes a file's name.
    if not re.fullmatch(DIGEST, descriptor["digest"]) or not isinstance(descriptor["size"], int):
        raise ValueError
    return Part(descriptor["digest"], descriptor["size"])


def _not_built_for(arch: str, platforms: list[str]) -> KbsError:
    built = ", ".join(sorted(set(platforms) - {"unknown/unknown"})) or "no platform"
    return KbsError(f"the image is for {built}, not linux/{arch}", fix=f"name an image that is built for {arch}")


@contextmanager
def _understanding(subject: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        what = f"the answer is not a container image's {subject} with sha256 digests"
        raise KbsError(what, fix="check that the name is an image's, and that the server is a registry") from error
