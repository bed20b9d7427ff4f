"""The validated settings that the rest of kbs works from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Literal

from bootstrap.config.hosts import Host
from bootstrap.config.nodes import Mark
from bootstrap.config.runtime import RuntimeOptions


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A host in both lists is the same `Host` in `masters`, `nodes` and `hosts`."""

    # The resolved path of the config file that was read.
    config_file: Path | None = field(compare=False)
    # Each setting's effective, normalized text by its primary name. Includes secrets in clear.
    texts: Mapping[str, str] = field(repr=False, compare=False)
    # The primary names of the settings whose value comes from --set or the environment.
    overridden: frozenset[str] = field(compare=False)

    masters: tuple[Host, ...]
    nodes: tuple[Host, ...]
    hosts: tuple[Host, ...]
    ssh_known_hosts: Path | None
    ssh_config: Path | None
    ssh_jump_host: Host | None
    ssh_kept_connections: int
    ssh_password: str | None = field(repr=False)
    sudo_password: str | None = field(repr=False)
    skip_checks: tuple[str, ...]

    # None unless the operator set them: the default stays with the master that was first at creation.
    advertise_address: str | None
    advertise_ip: IPv4Address | None
    cert_dir: Path
    cert_lifetime: timedelta
    extra_sans: tuple[str, ...]

    service_range: IPv4Network
    pod_range: IPv4Network
    network_plugin: Literal["flannel", "routes", "none"]
    flannel_port: int
    non_masquerade: tuple[IPv4Network, ...]
    cluster_interface: str | None
    cluster_subnet: tuple[IPv4Network, ...]
    dns_server_ip: IPv4Address
    dns_domain: str
    enable_dns: bool
    enable_ui: bool
    node_labels: tuple[Mark, ...]
    node_taints: tuple[Mark, ...]
    manifests_dir: Path | None

    admission_control: tuple[str, ...]
    disable_admission_control: tuple[str, ...]
    admission_config_file: Path | None
    kubelet_config_file: Path | None
    runtime: RuntimeOptions
    container_selinux: bool
    extra_args: Mapping[str, tuple[str, ...]]

    binaries_dir: Path | None
    download_source: str
    download_urls: Mapping[str, str] = field(repr=False)
    download_checksums: Mapping[str, tuple[str, ...]]
    # None is the cluster's recorded version, or kbs's default for a new cluster.
    k8s_version: str | None
    etcd_version: str | None
    containerd_version: str | None
    runc_version: str | None
    cni_version: str | None
    flannel_version: str | None
    pause_image: str | None
    dns_image: str | None
    ui_image: str | None
    image_repository: str | None
    bundle: Path | None
    bundle_images: tuple[str, ...]

    registry_mirrors: Mapping[str, tuple[str, ...]]
    registry_ca_file: Path | None
    registry_auth_file: Path | None
    proxies: Mapping[str, str] = field(repr=False)
    # Without those that are only in the operator's environment, such as a laptop's own, which hosts cannot reach.
    host_proxies: Mapping[str, str] = field(repr=False)

    timeout: int
    node_batch_size: int
