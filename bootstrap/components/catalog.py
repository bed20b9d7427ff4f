"""Every component, in the order that a host starts them."""

from dataclasses import replace

from bootstrap.cluster import layout
from bootstrap.components.control_plane import ApiServer, ControllerManager, Etcd, Scheduler
from bootstrap.components.host_setup import HOSTS_FILE, HostSetup
from bootstrap.components.installers import (
    CNI_CONFIG_DIRECTORY,
    CNI_CONFIG_PATTERNS,
    INSTALLERS,
    KUBELET_CHECKPOINTS,
    KUBELET_ROOT,
)
from bootstrap.components.model import STALE_PATTERNS, Component
from bootstrap.components.network import ApiProxy, Flannel, Network
from bootstrap.components.node import RESOLVER_FILES, Kubelet, KubeProxy
from bootstrap.components.protection import Protection
from bootstrap.components.runtime import Containerd, PreloadedImages
from bootstrap.components.storage import SHARED_PATHS
from bootstrap.config.settings import Settings
from bootstrap.remote.commands import PACKAGE_BY_COMMAND
from bootstrap.remote.facts import Questions

ETCD, API_SERVER, CONTAINERD, KUBELET = Etcd(), ApiServer(), Containerd(), Kubelet()
COMPONENTS: tuple[Component, ...] = (
    Protection(),
    HostSetup(),
    ETCD,
    API_SERVER,
    Network(),
    CONTAINERD,
    PreloadedImages(),
    ApiProxy(),
    ControllerManager(),
    Scheduler(),
    KUBELET,
    KubeProxy(),
    Flannel(),
)


def placed(settings: Settings, masters: int, on_master: bool) -> tuple[Component, ...]:
    return tuple(c for c in COMPONENTS if (on_master or not c.masters_only) and c.wanted(settings, masters))


def binaries_of(components: tuple[Component, ...]) -> tuple[str, ...]:
    return tuple(name for component in components for name in (*component.binaries, *component.companions))


QUESTIONS = Questions(
    checks={component.name: component.check for component in COMPONENTS},
    tools=sorted({"zstd", "dnf", "apt-get", *(tool for c in COMPONENTS for tool in c.tools + c.optional_tools)}),
    modules=[*component.modules for component in COMPONENTS],
    paths=[
        *(layout.PROVEN, layout.UNDO, f"{layout.BIN}/*", f"{layout.CFG}/*", f"{layout.CERTS}/*"),
        *(*ETCD.leftovers, *STALE_PATTERNS, *CNI_CONFIG_PATTERNS),
        *[*installer.paths for installer in INSTALLERS],
    ],
    read=[layout.OWNER, layout.RECORD, *RESOLVER_FILES, HOSTS_FILE, *KUBELET_CHECKPOINTS],
    commands=list(PACKAGE_BY_COMMAND),
    directories=[
        *("/opt", layout.BIN, layout.CERTS, layout.UNITS, "/etc/sysctl.d", CNI_CONFIG_DIRECTORY, "/run"),
        *(layout.STATE, layout.ETCD_DATA, KUBELET_ROOT, "/var/log/pods"),
    ],
    mounted_paths=[*SHARED_PATHS, layout.IMAGES, *[*component.data for component in COMPONENTS]],
    foreign_units=[*installer.units for installer in INSTALLERS],
)


def apply_settings(questions: Questions, settings: Settings) -> Questions:
    """`questions`, with the fields that depend on `settings`."""
    return replace(questions, containerd_root=settings.runtime.data_root, needs_haproxy=len(settings.masters) > 1)


def data_folders(settings: Settings) -> list[str]:
    # What the user's own network add-on puts here is part of the cluster, and would break the next one.
    add_on = [CNI_CONFIG_DIRECTORY, "/opt/cni/bin"] if settings.network_plugin == "none" else []
    return [settings.runtime.data_root, *add_on, *[*component.data for component in COMPONENTS]]
