"""Works out which files hold the wanted binaries, and what vouches for each. Touches neither disk nor network."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from urllib.parse import quote, urljoin

from bootstrap.config import urls
from bootstrap.config.downloads import setting
from bootstrap.errors import KbsError, raise_all
from bootstrap.release.catalog import ARCHITECTURES, BINARIES, COMPONENT_OF
from bootstrap.release.sources import Source
from bootstrap.release.versions import Versions, numbers


@dataclass(frozen=True, repr=False)  # URLs may hold passwords.
class Artifact:
    """One file to download: a binary, or an archive of several."""

    component: str
    name: str
    release: str
    url: str
    holds: tuple[str, ...]
    wanted: tuple[str, ...]
    checksum_urls: tuple[str, ...]
    # Any of these is right. With none, the first of `checksum_urls` that lists the file decides.
    trusted: tuple[str, ...]
    trusted_by: str
    # Pins on binaries inside an archive that only its server vouches for.
    member_pins: Mapping[str, str]


def artifacts_for(
    names: Collection[str],
    versions: Versions,
    arch: str,
    source: Source,
    given: Mapping[str, tuple[str, ...]],
    overrides: Mapping[str, str],
) -> list[Artifact]:
    if arch not in ARCHITECTURES:
        raise KbsError(
            f"kbs downloads for {' and '.join(ARCHITECTURES)}, not for {arch}",
            fix="set BINARIES_DIR to a folder of binaries for that processor",
        )
    if unknown := sorted(set(names) - set(COMPONENT_OF)):
        raise KbsError(f"kbs has no download for {', '.join(unknown)}", fix="supply it in BINARIES_DIR")
    artifacts: list[Artifact] = []
    errors = []
    for component, binaries in BINARIES.items():
        if wanted := tuple(name for name in binaries if name in names):
            try:
                version = _version(component, versions)
                trusted = given.get(component, ())
                template = _template(component, source, overrides.get(component, ""), bool(trusted))
                artifacts += _artifacts(component, wanted, version, arch, source, template, trusted)
            except KbsError as error:
                errors.append(error)
    raise_all(errors)
    return artifacts


def _version(component: str, versions: Versions) -> str:
    version: str = getattr(versions, component)
    if len(numbers(version)) < 3:
        raise KbsError(
            f"{version} is not a full version", where=setting(component, "VERSION"), fix="give all three numbers"
        )
    return version.strip().removeprefix("v")


def _template(component: str, source: Source, override: str, has_checksum: bool) -> str:
    endpoint = source.endpoints[component]
    template = override or (has_checksum and endpoint.archive) or endpoint.url
    if has_checksum and "{name}" in template and len(BINARIES[component]) > 1:
        raise KbsError(
            "is the checksum of an archive, but the URL names separate binaries",
            where=setting(component, "SHA256"),
            fix=f"set {setting(component, 'DOWNLOAD_URL')} to the archive, or pin each binary in a source file",
        )
    return template


def _artifacts(
    component: str,
    wanted: tuple[str, ...],
    version: str,
    arch: str,
    source: Source,
    template: str,
    given: tuple[str, ...],
) -> list[Artifact]:
    def pin(name: str) -> str | None:
        return source.pins.get(f"{name}/{version}/{arch}")

    endpoint, archive_pin = source.endpoints[component], source.archive_pins.get(f"{component}/{version}/{arch}")
    # The control-plane binaries have no pins of their own, but the archive that holds them has one.
    if archive_pin and template == endpoint.url and not all(map(pin, wanted)):
        template = endpoint.archive

    def artifact(name: str, holds: tuple[str, ...]) -> Artifact:
        url = urls.fill(template, version=version, arch=arch, name=name)
        file = quote(urls.file_name(url))
        checksum_urls = tuple(
            urljoin(url, urls.fill(checksum, version=version, arch=arch, file=file))
            for checksum in (endpoint.checksum, endpoint.fallback_checksum)
            if checksum
        )
        digest = archive_pin if template == endpoint.archive and archive_pin else pin(name)
        trusted = given or ((digest,) if digest else ())
        return Artifact(
            component=component,
            name=name,
            release=f"{version}-{arch}",
            url=url,
            holds=holds,
            wanted=tuple(binary for binary in holds if binary in wanted),
            checksum_urls=checksum_urls,
            trusted=trusted,
            trusted_by=setting(component, "SHA256") if given else f"the pin for {name} {version}",
            member_pins={} if trusted else {binary: pinned for binary in holds if (pinned := pin(binary))},
        )

    if "{name}" in template:
        return [artifact(name, (name,)) for name in wanted]
    return [artifact(component, BINARIES[component])]
