"""Where files and images come from: a built-in source, or a user's file of the same form."""

import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from bootstrap.config import urls
from bootstrap.config.downloads import sha256_in
from bootstrap.errors import KbsError, raise_all
from bootstrap.release.catalog import ARCHITECTURES, BINARIES, COMPONENT_OF
from bootstrap.release.versions import DEFAULT_MINOR, default_images

DATA = Path(__file__).with_name("data")
BUILT_IN = ("upstream", "china")
FORMAT = 1


@dataclass(frozen=True, repr=False)  # URLs may hold passwords.
class Endpoint:
    url: str
    checksum: str = ""
    archive: str = ""
    fallback_checksum: str = ""


@dataclass(frozen=True)
class Source:
    endpoints: Mapping[str, Endpoint]
    images: Mapping[str, str]
    pins: Mapping[str, str] = field(repr=False)
    archive_pins: Mapping[str, str] = field(repr=False)
    """The sha512 of an endpoint's `archive`. Empty for a user's source, whose mirror may not carry the archive."""

    def image(self, upstream_name: str) -> str:
        prefix = _longest_prefix(upstream_name, self.images)
        return self.images[prefix].rstrip("/") + upstream_name.removeprefix(prefix) if prefix else upstream_name


def load_source(name_or_path: str) -> Source:
    built_in = name_or_path.lower() in BUILT_IN
    path = DATA / f"{name_or_path.lower()}.toml" if built_in else Path(name_or_path)
    fix = f"correct the file; {DATA / 'upstream.toml'} shows the form"
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise KbsError(
            f"cannot read this download source: {error.strerror}",
            where=path,
            fix=f"set DOWNLOAD_SOURCE to {', '.join(BUILT_IN)} or the path of a source file",
        ) from error
    except ValueError as error:
        raise KbsError(f"is not valid TOML: {error}", where=path, fix=fix) from error
    raise_all([KbsError(fault, where=path, fix=fix) for fault in _faults(document)])
    shipped_pins = tomllib.loads((DATA / "pins.toml").read_text())
    pins = shipped_pins["sha256"] | document.get("sha256", {})
    return Source(
        endpoints={component: Endpoint(**document[component]) for component in BINARIES},
        images=document["images"],
        pins={key: sha256 for key, text in pins.items() if (sha256 := sha256_in(text))},
        archive_pins=shipped_pins["sha512"] if built_in else {},
    )


def _longest_prefix(image: str, prefixes: Mapping[str, str]) -> str:
    return max((prefix for prefix in prefixes if image.startswith((f"{prefix}/", f"{prefix}:"))), key=len, default="")


def _faults(document: dict[str, Any]) -> Iterator[str]:
    if document.get("format") != FORMAT:
        yield f"needs `format = {FORMAT}` at its top, the only format that this kbs reads"
        return
    # A missing table is an error, so that a private mirror never falls back to the internet.
    required = [*BINARIES, "images"]
    yield from (f"lacks [{name}]" for name in required if name not in document)
    for name, table in document.items():
        if name == "format":
            continue
        if name not in (*required, "sha256"):
            yield f"has an unknown table [{name}]"
        elif not isinstance(table, dict) or not all(isinstance(value, str) for value in table.values()):
            yield f'[{name}] must be a table of key = "text", with quotes around any key that has a dot'
        else:
            check = {"images": _image_faults, "sha256": _pin_faults}.get(name, _endpoint_faults)
            yield from (f"[{name}] {fault}" for fault in check(table))


def _endpoint_faults(table: dict[str, str]) -> Iterator[str]:
    if "url" not in table:
        yield "lacks url"
    for key, template in table.items():
        if key in ("checksum", "fallback_checksum"):
            absolute = template if "//" in template else urljoin("https://host/", template)
            fault = urls.fault_in(absolute, ("version", "arch", "file"))
        elif key in ("url", "archive"):
            fault = urls.fault_in(template)
        else:
            fault = "is not one of url, archive, checksum, fallback_checksum"
        if fault:
            yield f"{key} {fault}"


def _image_faults(table: dict[str, str]) -> Iterator[str]:
    for image in astuple(default_images(DEFAULT_MINOR)):
        if not _longest_prefix(image, table):
            yield f"has no entry for {image}"
    for prefix, replacement in table.items():
        if len(replacement.split()) != 1 or "://" in replacement or "@" in replacement:
            yield f"{prefix} must be a registry with an optional path, such as mirror.example.com/k8s"


def _pin_faults(table: dict[str, str]) -> Iterator[str]:
    for key, text in table.items():
        parts = key.split("/")
        if len(parts) != 3 or parts[0] not in (*BINARIES, *COMPONENT_OF) or parts[2] not in ARCHITECTURES:
            yield f"{key} is not a key such as kubelet/1.34.11/amd64"
        elif not sha256_in(text):
            yield f"{key} is not 64 hexadecimal digits"
