"""An image from its registry or a mirror, as an archive for `ctr images import`."""

import hashlib
import re
import threading
from collections.abc import Mapping
from pathlib import Path

from bootstrap.config.reference import Reference, parse_reference
from bootstrap.errors import KbsError
from bootstrap.events import Caution, Events, Transfer
from bootstrap.release.blobs import Blob, describe
from bootstrap.release.cache import drop_old, locked, remove_temporary_files, writing
from bootstrap.release.image_archive import write_archive
from bootstrap.release.manifests import Manifest, Part, check_platform, digest_of
from bootstrap.release.registries import RegistryAccess
from bootstrap.release.repository import Repository, repositories
from bootstrap.release.route import trust
from bootstrap.release.together import together


def pull(
    image: str, arch: str, access: RegistryAccess, events: Events, proxies: Mapping[str, str] = frozendict()
) -> Blob:
    """`events` is called from several threads."""
    reference, failures = parse_reference(image), dict[str, KbsError]()
    trust(access.ca_file)  # A bad CA file is no server's fault.
    with writing("images") as folder:
        drop_old(folder)
        for repository in repositories(reference, access, proxies):
            try:
                blob = _pull_from(repository, reference, arch, folder, events)
            except KbsError as error:
                failures[repository.server] = error
                continue
            for server, failure in failures.items():
                # An insecure registry that turns out to have no TLS is as the user said.
                if server != repository.server.replace("http://", "https://"):
                    events(Caution(f"{reference} came from {repository.server}, since {server} failed: {failure.what}"))
            return blob
    raise KbsError(
        f"cannot be pulled for {arch}",
        where=reference,
        details=[f"{server}: {error.what}" for server, error in failures.items()],
        fix="; or ".join(dict.fromkeys(error.fix for error in failures.values())),
    )


def _pull_from(repository: Repository, image: Reference, arch: str, folder: Path, events: Events) -> Blob:
    manifest = repository.manifest(image.tag_or_digest, arch)
    files = {part.digest: folder / part.digest.removeprefix("sha256:") for part in manifest.parts}
    received, lock = dict.fromkeys(manifest.parts, 0), threading.Lock()

    def save(part: Part, stop: threading.Event) -> None:
        def progress(sent: int, _: int) -> None:
            with lock:
                received[part] = sent
                events(Transfer("download", str(image), sum(received.values()), sum(each.size for each in received)))

        repository.save(part, files[part.digest], stop, progress)

    # The configuration comes first, so that an image for another processor costs no layers.
    save(manifest.config, threading.Event())
    check_platform(files[manifest.config.digest].read_bytes(), arch)
    together(save, manifest.parts[1:])
    return _archive(str(image), manifest, files, folder)


def _archive(image: str, manifest: Manifest, files: Mapping[str, Path], folder: Path) -> Blob:
    # The hash keeps apart names that differ only in their punctuation.
    name = f"{re.sub('[^A-Za-z0-9.-]', '_', image)[:120]}-{hashlib.sha256(image.encode()).hexdigest()[:8]}.tar"
    path = folder / f"{digest_of(manifest.content)[-32:]}-{name}"
    with locked(path):
        remove_temporary_files(path)
        write_archive(path, image, manifest, files)
    return describe({name: path})[name]
