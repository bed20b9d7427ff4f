"""From the declarations to the units and files of each host."""

from collections.abc import Iterator
from dataclasses import dataclass

from bootstrap.cluster import layout
from bootstrap.cluster.record import Member
from bootstrap.components.catalog import COMPONENTS, placed
from bootstrap.components.model import Cluster, Component, File, Site, Unit, text_file, unit_path
from bootstrap.components.storage import build_stamp_script
from bootstrap.config.settings import Settings
from bootstrap.errors import KbsError, raise_all
from bootstrap.pki.certificates import Identity
from bootstrap.pki.vault import Vault, host_folder
from bootstrap.remote.facts import Facts


@dataclass(frozen=True)
class Desired:
    site: Site
    units: tuple[Unit, ...]


def site_of(cluster: Cluster, member: Member, facts: Facts) -> Site:
    return Site(cluster, member, facts, placed(cluster.settings, len(cluster.masters), member.master))


def identities_at(site: Site) -> Iterator[tuple[str, Identity]]:
    for component in site.components:
        for identity in component.identities(site):
            yield host_folder(site.member.name), identity


def desired_at(site: Site, vault: Vault) -> Desired:
    stamp = build_stamp_script(site)
    return Desired(site, tuple(_unit(component, site, vault, stamp) for component in site.components))


def check_extra_args(settings: Settings) -> None:
    errors = []
    for component in COMPONENTS:
        for flag in _extra_flags(settings, component).keys() & component.reserved_flags.keys():
            setting = component.reserved_flags[flag]
            fix = f"set {setting} in its place" if setting else "take it out of the extra arguments"
            errors.append(KbsError(f"kbs itself must set --{flag}", where=component.name, fix=fix))
    raise_all(errors)


def _extra_flags(settings: Settings, component: Component) -> dict[str, str]:
    words = settings.extra_args.get(component.name, ())
    return {word.lstrip("-").partition("=")[0].replace("_", "-"): word for word in words}


def _unit(component: Component, site: Site, vault: Vault, stamp: File) -> Unit:
    checksums = site.cluster.record.software.checksums[site.facts.arch]
    files = [
        *(File(f"{layout.BIN}/{name}", checksums[name], 0o755) for name in component.binaries),
        *(File(f"{layout.BIN}/{name}", checksums[name], 0o755, live=True) for name in component.companions),
        *(text_file(f"{layout.CERTS}/{name}", vault.shared[name], secret=True) for name in component.shared),
        *(
            text_file(
                f"{layout.CERTS}/{identity.file}.{suffix}",
                vault.files[f"{host_folder(site.member.name)}{identity.file}.{suffix}"],
                secret=True,
                live=identity.operator,
            )
            for identity in component.identities(site)
            for suffix in ("crt", "key")
        ),
        *component.files(site, vault),
        stamp,
    ]
    path = unit_path(component.name)
    definition = site.render(
        f"{component.name}/{component.name}.service",
        unit=component.name,
        inputs=[path, *(file.path for file in files if not file.live)],
        extra_args=site.settings.extra_args.get(component.name, ()),
        overridden=_extra_flags(site.settings, component),
        **component.values(site),
    )
    # systemd grumbles at private units, so only those that hold the user's flags are.
    return Unit(component, (text_file(path, definition, 0o600 if component.binaries else 0o644), *files))
