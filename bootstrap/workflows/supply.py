"""Gets hold of binaries and images: from BINARIES_DIR, a bundle, or downloads."""

from collections.abc import Collection, Mapping
from dataclasses import astuple

from bootstrap.config.settings import Settings
from bootstrap.errors import KbsError, raise_all
from bootstrap.events import Events
from bootstrap.release.blobs import Blob
from bootstrap.release.bundle import open_bundle
from bootstrap.release.contents import Contents
from bootstrap.release.download import download
from bootstrap.release.folder import binaries_in, images_in
from bootstrap.release.sources import load_source
from bootstrap.release.versions import Images, Versions

Needs = Mapping[str, Collection[str]]
"""Names of binaries, by architecture."""
Supply = Mapping[str, Mapping[str, Blob]]
"""By architecture, then by name."""


def at_hand(settings: Settings, needs: Needs, events: Events) -> Contents | None:
    """None if binaries are to be downloaded."""
    if folder := settings.binaries_dir:
        blobs = binaries_in(folder, {*names for names in needs.values()})
        return Contents(None, None, dict.fromkeys(needs, blobs), dict.fromkeys(needs, images_in(folder)))
    if not settings.bundle:
        return None
    contents, errors = open_bundle(settings.bundle, events), []
    for arch, names in needs.items():
        if missing := sorted(set(names) - contents.binaries.get(arch, {}).keys()):
            what = f"lacks {', '.join(missing) if arch in contents.binaries else 'the binaries'} for {arch}"
            fix = f"make it again with this config: kbs bundle --arch {arch} FILE"
            errors.append(KbsError(what, where=settings.bundle, fix=fix))
    raise_all(errors)
    return contents


def downloaded(settings: Settings, needs: Needs, versions: Versions, events: Events) -> Supply:
    source, own = load_source(settings.download_source), (settings.download_checksums, settings.download_urls)
    return {
        arch: download(names, versions, arch, source, events, *own, settings.proxies) for arch, names in needs.items()
    }


def image_names(settings: Settings, default: Images) -> Images:
    def placed(name: str) -> str:
        # A bundle's images have the names that they were gathered under.
        if settings.bundle:
            return name
        if settings.image_repository:
            return f"{settings.image_repository}/{name.rpartition('/')[2]}"
        return load_source(settings.download_source).image(name)

    named = (settings.pause_image, settings.dns_image, settings.ui_image)
    return Images(*(own or placed(name) for own, name in zip(named, astuple(default), strict=True)))
