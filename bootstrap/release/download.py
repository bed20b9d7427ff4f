"""Binaries from a download source: fetched together, verified and cached."""

import hashlib
import threading
from collections.abc import Collection, Mapping
from pathlib import Path

from bootstrap import atomic
from bootstrap.config.downloads import setting
from bootstrap.config.urls import file_name, shown
from bootstrap.errors import KbsError
from bootstrap.events import Events, Step, Transfer
from bootstrap.release.artifacts import Artifact, artifacts_for
from bootstrap.release.blobs import Blob, describe, fill_verified
from bootstrap.release.cache import cache_dir, locked, writing
from bootstrap.release.checksums import listed
from bootstrap.release.sources import Source
from bootstrap.release.together import together
from bootstrap.release.unpack import unpack
from bootstrap.release.versions import Versions

# httpx is slow to import, and most runs download nothing.
lazy from bootstrap.release.route import Route
lazy from bootstrap.release.transfer import TransferError, fetch

LONGEST_CHECKSUM_LIST = 4 << 20


def download(
    names: Collection[str],
    versions: Versions,
    arch: str,
    source: Source,
    events: Events,
    checksums: Mapping[str, tuple[str, ...]] = frozendict(),
    urls: Mapping[str, str] = frozendict(),
    proxies: Mapping[str, str] = frozendict(),
) -> dict[str, Blob]:
    """`checksums` and `urls` are the user's own, by component. `events` is called from several threads."""
    blobs: dict[str, Blob] = {}
    missing = []
    for artifact in artifacts_for(names, versions, arch, source, checksums, urls):
        blobs |= (cached := _cached(artifact))
        if not cached:
            missing.append(artifact)
    for obtained in together(lambda artifact, stop: _obtain(artifact, events, stop, proxies), missing):
        blobs |= obtained
    return {name: blobs[name] for name in names}


def _section(artifact: Artifact) -> str:
    """A file with a known checksum is the same from any mirror. Any other is only as good as its URL."""
    identity = repr(artifact.trusted or (artifact.url, *artifact.checksum_urls, artifact.member_pins))
    return f"downloads/{artifact.name}-{artifact.release}-{hashlib.sha256(identity.encode()).hexdigest()[:24]}"


def _receipt(binary: Path) -> Path:
    return binary.with_name(f"{binary.name}.sha256")


def _cached(artifact: Artifact) -> dict[str, Blob]:
    """All the wanted binaries, if each is still what was verified; otherwise none."""
    paths = {name: cache_dir() / _section(artifact) / name for name in artifact.wanted}
    try:
        receipts = {name: _receipt(path).read_bytes() for name, path in paths.items()}
        blobs = describe(paths)
    except OSError, KbsError:
        return {}
    return blobs if all(blob.sha256.encode() == receipts[name] for name, blob in blobs.items()) else {}


def _obtain(artifact: Artifact, events: Events, stop: threading.Event, proxies: Mapping[str, str]) -> dict[str, Blob]:
    waiting = Step("download", f"{artifact.name}: waiting for another kbs to fetch it")
    with writing(_section(artifact)) as folder, locked(part := folder / "part", lambda: events(waiting)):
        if cached := _cached(artifact):
            return cached
        for draft in folder.glob(".*"):  # Left by a run that was stopped while it unpacked.
            draft.unlink()
        _fetch_verified(artifact, part, events, stop, proxies)
        try:
            blobs = describe(unpack(part, artifact.holds, folder, shown(artifact.url)))
            _check_contents(artifact, blobs)
            for blob in blobs.values():
                atomic.write(_receipt(blob.path), blob.sha256.encode())
        except OSError, KbsError:
            for name in artifact.holds:
                (folder / name).unlink(missing_ok=True)
                _receipt(folder / name).unlink(missing_ok=True)
            raise
        finally:
            part.unlink(missing_ok=True)
    return blobs


def _fetch_verified(
    artifact: Artifact, part: Path, events: Events, stop: threading.Event, proxies: Mapping[str, str]
) -> None:
    def progress(sent: int, total: int) -> None:
        events(Transfer("download", artifact.name, sent, total))

    expected, origin = artifact.trusted, artifact.trusted_by
    if not expected:
        sha256, origin = _fetch_checksum(artifact, part.with_name("checksums"), stop, proxies)
        expected = (sha256,)
    found = fill_verified(part, expected, lambda: fetch(artifact.url, part, stop, progress, route=Route(proxies)))
    if found not in expected:
        raise _mismatch(artifact, file_name(artifact.url), found, " or ".join(expected), origin)


def _fetch_checksum(
    artifact: Artifact, copy: Path, stop: threading.Event, proxies: Mapping[str, str]
) -> tuple[str, str]:
    """Returns the published sha256, and the redacted URL that listed it."""
    failures, remedies = [], []
    for url in artifact.checksum_urls:
        copy.unlink(missing_ok=True)
        try:
            fetch(url, copy, stop, route=Route(proxies))
            with copy.open(encoding="utf-8", errors="replace") as file:
                if sha256 := listed(file.read(LONGEST_CHECKSUM_LIST), file_name(artifact.url)):
                    return sha256, shown(url)
            failures.append(f"{shown(url)} has no sha256 for {file_name(artifact.url)}")
        except TransferError as error:
            failures.append(f"{error.where}: {error.what}")
            remedies.append(error.fix)
        finally:
            copy.unlink(missing_ok=True)
    raise _unverifiable(artifact, failures or ["the download source names no checksum file"], remedies)


def _check_contents(artifact: Artifact, blobs: Mapping[str, Blob]) -> None:
    if absent := [name for name in artifact.wanted if name not in blobs]:
        raise KbsError(
            f"{file_name(artifact.url)} does not hold {', '.join(absent)}",
            where=shown(artifact.url),
            fix=f"point {setting(artifact.component, 'DOWNLOAD_URL')} or DOWNLOAD_SOURCE at the release's tar archive",
        )
    for name, pin in artifact.member_pins.items():
        if name in blobs and blobs[name].sha256 != pin:
            raise _mismatch(artifact, name, blobs[name].sha256, pin, f"the pin for {name}")


def _mismatch(artifact: Artifact, name: str, found: str, expected: str, voucher: str) -> KbsError:
    return KbsError(
        f"{name} has the wrong checksum, and was thrown away",
        where=shown(artifact.url),
        details=[f"expected {expected}, from {voucher}", f"received {found}"],
        fix="run again or choose another DOWNLOAD_SOURCE; "
        f"for a build of your own, set {setting(artifact.component, 'SHA256')}",
    )


def _unverifiable(artifact: Artifact, failures: list[str], remedies: list[str]) -> KbsError:
    subject = "the server archive" if artifact.component == "kubernetes" else file_name(artifact.url)
    vouch = f"set {setting(artifact.component, 'SHA256')} to the sha256 of {subject}"
    return KbsError(
        f"cannot verify {artifact.name}, which has no pinned checksum in this version",
        where=shown(artifact.url),
        details=failures,
        fix="; or ".join(dict.fromkeys([vouch, *remedies])),
    )
