"""`kbs bundle`: gathers all that an install with no internet needs. Connects to no host."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bootstrap.components.catalog import binaries_of, placed
from bootstrap.components.runtime import mirrors
from bootstrap.config.reference import parse_reference, registry_host
from bootstrap.config.settings import Settings
from bootstrap.errors import KbsError
from bootstrap.events import Events
from bootstrap.release import elf
from bootstrap.release.blobs import Blob
from bootstrap.release.bundle import check_replaceable, write_bundle
from bootstrap.release.contents import Contents
from bootstrap.release.image_archive import names_in
from bootstrap.release.pull import pull
from bootstrap.release.registries import RegistryAccess, read_credentials
from bootstrap.release.versions import check_supported, default_images
from bootstrap.workflows import supply
from bootstrap.workflows.software import wanted_versions


def bundle(settings: Settings, path: Path, architectures: Sequence[str], events: Events) -> Contents:
    check_replaceable(path)
    # The config that installs from this bundle can be the one that makes it.
    settings = replace(settings, bundle=None)
    versions = wanted_versions(settings, None)
    check_supported(versions.kubernetes, versions.etcd, versions.containerd)
    needs = dict.fromkeys(architectures, binaries_of(placed(settings, masters=1, on_master=True)))
    found = supply.at_hand(settings, needs, events)
    if found is None:
        found = Contents(versions, None, supply.downloaded(settings, needs, versions, events), {})
    for arch, binaries in found.binaries.items():
        if wrong := sorted(name for name, blob in binaries.items() if elf.architecture(blob) != arch):
            raise KbsError(f"these are not {arch} programs: {', '.join(wrong)}", fix="check --arch and BINARIES_DIR")

    images = supply.image_names(settings, default_images(versions.kubernetes))
    enabled = [(images.pause, True), (images.dns, settings.enable_dns), (images.ui, settings.enable_ui)]
    own = [image for image, is_enabled in enabled if is_enabled]
    archives = {
        arch: (*given, *_pulled(settings, [*_lacking(own, given), *settings.bundle_images], arch, events))
        for arch in architectures
        for given in [found.archives.get(arch, ())]
    }
    contents = replace(found, images=images, archives=archives)
    write_bundle(path, contents, events)
    return contents


def _lacking(images: Sequence[str], archives: Sequence[Blob]) -> list[str]:
    held = set()
    for name in [*names_in(archive.path) for archive in archives]:
        with suppress(KbsError):
            held.add(parse_reference(name))
    return [image for image in images if parse_reference(image) not in held]


def _pulled(settings: Settings, images: Sequence[str], arch: str, events: Events) -> list[Blob]:
    credentials = read_credentials(settings.registry_auth_file) if settings.registry_auth_file else {}
    insecure = tuple(map(registry_host, settings.runtime.insecure_registries))
    access = RegistryAccess(mirrors(settings), insecure, settings.registry_ca_file, credentials)
    return [pull(image, arch, access, events, settings.proxies) for image in dict.fromkeys(images)]
