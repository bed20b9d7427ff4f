"""Writes an image in the OCI layout, so that the same image always gives the same bytes."""

import io
import json
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from bootstrap import atomic
from bootstrap.release.manifests import Manifest, digest_of


def write_archive(path: Path, name: str, manifest: Manifest, files: Mapping[str, Path]) -> None:
    """`files` holds each part, by digest."""
    digest = digest_of(manifest.content)
    # The name points at one platform's manifest: given an index, ctr would look for the other platforms' layers.
    entry = {
        "mediaType": manifest.media_type,
        "digest": digest,
        "size": len(manifest.content),
        "annotations": {"io.containerd.image.name": name},
    }
    documents = {
        "oci-layout": b'{"imageLayoutVersion": "1.0.0"}',
        "index.json": json.dumps({"schemaVersion": 2, "manifests": [entry]}).encode(),
        _member(digest): manifest.content,
    }
    with (
        atomic.replacing(path, durable=False) as target,
        tarfile.open(fileobj=target, mode="w", format=tarfile.GNU_FORMAT) as archive,
    ):
        for member, content in documents.items():
            _add(archive, member, io.BytesIO(content), len(content))
        for part in manifest.parts:
            with files[part.digest].open("rb") as file:
                _add(archive, _member(part.digest), file, files[part.digest].stat().st_size)


def _member(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"


def _add(archive: tarfile.TarFile, name: str, content: IO[bytes], size: int) -> None:
    member = tarfile.TarInfo(name)
    member.size = size
    archive.addfile(member, content)


def names_in(path: Path) -> set[str]:
    """The images in an OCI or Docker archive. Empty if it cannot be told."""
    try:
        with tarfile.open(path, "r:") as archive:
            lists = {
                name: json.load(archive.extractfile(name) or io.BytesIO())
                for name in {"index.json", "manifest.json"} & set(archive.getnames())
            }
        if "manifest.json" in lists:
            return {name for image in lists["manifest.json"] for name in image["RepoTags"]}
        return {entry["annotations"]["io.containerd.image.name"] for entry in lists["index.json"]["manifests"]}
    except tarfile.TarError, ValueError, KeyError, TypeError:
        return set()
