"""What a host should have: files and units, and the declaration that they come from."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import ClassVar, Literal

from bootstrap.cluster import layout
from bootstrap.cluster.record import Member, Record
from bootstrap.components.admission import Admission
from bootstrap.config.settings import Settings
from bootstrap.pki.certificates import Identity
from bootstrap.pki.vault import Vault
from bootstrap.release.blobs import Blob
from bootstrap.release.image_archive import names_in
from bootstrap.release.versions import Images, Versions
from bootstrap.remote.facts import Address, Facts
from bootstrap.remote.units import Units
from bootstrap.templates import render

STALE_PATTERNS = (
    "/opt/.kbs-stage-*",
    f"{layout.STATE}/*.new",
    *(
        f"{directory}/.*.kbs-new"
        for directory in (layout.BIN, layout.CFG, layout.IMAGES, layout.CERTS, layout.UNITS, "/etc/cni/net.d")
    ),
)
"""Temporary files that a killed run or a power cut can leave on a host."""


@dataclass(frozen=True)
class File:
    path: str
    sha256: str
    mode: int = 0o600
    content: bytes | None = field(default=None, repr=False)
    """None for a binary or an image, which is streamed."""
    secret: bool = False
    live: bool = False
    """Whether the unit does without a restart when this changes."""

    @property
    def is_companion(self) -> bool:
        return self.live and self.content is None


def text_file(path: str, content: str | bytes, mode: int = 0o600, *, secret: bool = False, live: bool = False) -> File:
    data = content.encode() if isinstance(content, str) else content
    return File(path, hashlib.sha256(data).hexdigest(), mode, data, secret, live)


@dataclass(frozen=True)
class Port:
    number: int
    open_to: Literal["all", "hosts", "masters", "itself"]
    protocol: str = "tcp"
    vital: bool = False
    """Whether preflight proves that other hosts reach it."""
    in_kernel: bool = False
    """Whether a network device holds it, also once the unit that made the device has stopped."""


@dataclass(frozen=True)
class Cluster:
    """All that is the same for every host."""

    settings: Settings
    record: Record
    images: Images
    admission: Admission
    archives: Mapping[str, tuple[Blob, ...]] = field(default_factory=dict)
    """Images to preload, by architecture."""
    registry_ca: str = ""
    registry_credentials: Mapping[str, tuple[str, str]] = field(default_factory=dict, repr=False)
    kubelet_overrides: Mapping[str, object] = field(default_factory=dict)

    @property
    def versions(self) -> Versions:
        return self.record.software.versions

    @cached_property
    def masters(self) -> tuple[Member, ...]:
        return self.record.masters

    # These two go to every host. Made for each, they would take quadratic time.
    @cached_property
    def subnet_table(self) -> str:
        return "".join(f"{member.pod_subnet} {member.address}\n" for member in self.record.members)

    @cached_property
    def addresses(self) -> tuple[str, ...]:
        return tuple(member.address for member in self.record.members)

    @property
    def highly_available(self) -> bool:
        return len(self.masters) > 1

    @property
    def api_url(self) -> str:
        """Where components reach the API."""
        if self.highly_available:
            return f"https://127.0.0.1:{layout.PROXY_PORT}"
        return f"https://{self.masters[0].address}:{layout.API_PORT}"

    def is_public(self, blob: Blob) -> bool:
        """Binaries and kbs's own images are. Any other image may be the user's secret."""
        if any(blob.sha256 in sums.values() for sums in self.record.software.checksums.values()):
            return True
        return bool(names := names_in(blob.path)) and names <= set(astuple(self.images))

    @property
    def advertise_address(self) -> str:
        return advertise_address(self.settings, self.record)


def advertise_address(settings: Settings, record: Record) -> str:
    """Where the operator reaches the API."""
    return settings.advertise_address or record.masters[0].dialed


@dataclass(frozen=True)
class Site:
    """One host of the cluster."""

    cluster: Cluster
    member: Member
    facts: Facts
    components: tuple[Component, ...]

    @property
    def settings(self) -> Settings:
        return self.cluster.settings

    @property
    def link(self) -> Address:
        return self.facts.link_with(self.member.address)

    @property
    def own_names(self) -> frozenset[str]:
        return frozenset({self.member.name, self.member.address, "localhost", "127.0.0.1"})

    def render(self, template: str, **values: object) -> str:
        site = {"cluster": self.cluster, "settings": self.settings, "member": self.member, "facts": self.facts}
        return render(template, layout=layout, **site, **values)


class Component:
    """Declares one systemd unit. Preflight, the plan, health gates, `validate` and `down` all derive from this."""

    name: ClassVar[str]
    binaries: ClassVar[tuple[str, ...]] = ()
    """The unit restarts when one of these changes."""
    companions: ClassVar[tuple[str, ...]] = ()
    """Binaries that come with it, but that it does not keep running."""
    tools: ClassVar[tuple[str, ...]] = ()
    """Commands that it needs from the host's own packages."""
    optional_tools: ClassVar[tuple[str, ...]] = ()
    """Commands or files that the probe should look for, beyond those."""
    modules: ClassVar[tuple[str, ...]] = ()
    ports: ClassVar[tuple[Port, ...]] = ()
    shared: ClassVar[tuple[str, ...]] = ()
    """What it reads of `Vault.shared`."""
    data: ClassVar[tuple[str, ...]] = ()
    """Folders that it fills, and `down` empties."""
    leftovers: ClassVar[tuple[str, ...]] = ()
    """Paths that show that another installer has been here."""
    check: ClassVar[str] = ""
    """A command that succeeds when the running unit is healthy."""
    reserved_flags: ClassVar[Mapping[str, str]] = frozendict()
    """Flags that extra arguments may not set, each with the setting to use, if any."""
    masters_only: ClassVar[bool] = False
    runs_pods: ClassVar[bool] = False
    """Whether an upgrade drains the host before it replaces these binaries."""
    stage: ClassVar[Literal["first", "core", "control", "host", "client"]] = "host"
    """All others wait for "first" units. The API is made of "core" units, and "control" and "client" units need it."""
    reloads: ClassVar[bool] = False
    """Whether a reload takes up changed files. Such units hold the lists of hosts, and disturb nothing."""

    def wanted(self, settings: Settings, masters: int) -> bool:
        return True

    def tools_at(self, settings: Settings, facts: Facts) -> tuple[str, ...]:
        return self.tools

    def get_ports(self, settings: Settings) -> tuple[Port, ...]:
        """`ports`, and those whose number is a setting."""
        return self.ports

    def get_data_paths(self, site: Site) -> tuple[str, ...]:
        """The directories whose mounts the unit waits for, beyond those that all units use."""
        return self.data

    def identities(self, site: Site) -> Iterable[Identity]:
        return ()

    def files(self, site: Site, vault: Vault) -> Iterable[File]:
        """Whatever it needs beyond its unit, binaries and certificates."""
        return ()

    def complaint(self, units: Units) -> str:
        """What is wrong with the unit, or the empty string."""
        unit = units[self.name]
        if not unit.running:
            return f"is {unit.state}" if unit.file else "is not installed"
        closed = (port for port in self.ports if (port.protocol, port.number) not in units.listening)
        if port := next(closed, None):
            return f"does not listen on port {port.number}"
        return unit.complaint and f"is unhealthy: {unit.complaint}"

    def values(self, site: Site) -> Mapping[str, object]:
        """Whatever its unit's template needs beyond the site."""
        return {}

    def config(self, site: Site, name: str, *, secret: bool = False, **values: object) -> File:
        """Renders `roles/COMPONENT/NAME.j2` to `/opt/kubernetes/cfg/COMPONENT-NAME`."""
        return text_file(
            f"{layout.CFG}/{self.name}-{name}", site.render(f"{self.name}/{name}", **values), secret=secret
        )

    def periodic(self, name: str, command: Sequence[str], seconds: int = 0, calendar: str = "") -> Iterator[File]:
        """A timer that runs a bash script while this unit is up. The unit's template lists it in `timers`."""
        timer = render("systemd/periodic.timer", owner=self.name, seconds=seconds, calendar=calendar)
        yield text_file(f"{layout.UNITS}/{name}.timer", timer, 0o644, live=True)
        service = render("systemd/periodic.service", owner=self.name, command=command)
        yield text_file(unit_path(name), service, 0o644, live=True)

    def kubeconfig(self, site: Site, identity: str = "", server: str = "", live: bool = False) -> File:
        identity = identity or self.name
        content = render(
            "kubectl/kubeconfig.yaml", layout=layout, identity=identity, server=server or site.cluster.api_url
        )
        return text_file(f"{layout.CFG}/{identity}.kubeconfig", content, live=live)


@dataclass(frozen=True)
class Unit:
    component: Component
    files: tuple[File, ...]

    @property
    def name(self) -> str:
        return self.component.name

    @cached_property
    def inputs(self) -> Mapping[str, str]:
        """The checksums that the unit must have started with."""
        return {file.path: file.sha256 for file in self.files if not file.live}


def unit_path(name: str) -> str:
    return f"{layout.UNITS}/{name}.service"
