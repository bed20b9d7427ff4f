"""Every setting, once. Parsing, `kbs config`, the example file and the manual's table all come from here."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from bootstrap.config import downloads, nodes, runtime, values
from bootstrap.config.flags import parse_flags
from bootstrap.config.hosts import (
    MAX_HOSTS,
    Host,
    literal_ip,
    parse_address,
    parse_host,
    parse_hosts,
    parse_ip,
    split_list,
)
from bootstrap.config.setting import Derivation, LocalPath, Setting

_ADMISSION_CONTROL = (
    "Initializers,NamespaceLifecycle,LimitRanger,ServiceAccount,PersistentVolumeClaimResize,"
    "DefaultTolerationSeconds,Priority,PVCProtection,ResourceQuota"
)


def _spaced(hosts: Sequence[Host]) -> str:
    return " ".join(map(str, hosts))


def _etcd_servers(masters: Sequence[Host]) -> str:
    return ",".join(f"https://{master.address}:2379" for master in masters)


def _etcd_members(masters: Sequence[Host]) -> str:
    return ",".join(f"infra{index}=https://{master.address}:2380" for index, master in enumerate(masters))


def _count(hosts: str) -> Setting:
    derivation = Derivation(hosts, len, f"the length of {hosts}", "must agree")
    return Setting(
        f"NUM_{hosts}", "", values.number(0, MAX_HOSTS), f"If set, it must agree with {hosts}.", derivation=derivation
    )


def _format_boolean(value: bool) -> str:
    return str(value).lower()


def _switch(name: str, attribute: str, help: str) -> Setting:
    return Setting(
        f"KUBE_{name}",
        attribute,
        values.boolean,
        help,
        default="true",
        second_name=name,
        spelling=_format_boolean,
    )


def _extra_args(prefix: str, unit: str, example: str) -> Setting:
    return Setting(
        f"{prefix}_EXTRA_ARGS",
        f"extra_args.{unit}",
        parse_flags,
        f"More options for {unit}.",
        example=example,
        spelling=shlex.join,
    )


def _version(prefix: str, of: str) -> Setting:
    return Setting(
        f"{prefix}_VERSION",
        f"{prefix.lower()}_version",
        values.version,
        f"The full version of {of}. Unset: the cluster's own, or kbs's default.",
        optional=True,
    )


def _download(component: str) -> tuple[Setting, Setting]:
    archive = "the Kubernetes server tarball" if component == "kubernetes" else f"the {component} download"
    url, sha256 = (downloads.setting(component, suffix) for suffix in ("DOWNLOAD_URL", "SHA256"))
    return (
        Setting(url, f"download_urls.{component}", str, f"Another URL for {archive}.", secret=True),
        Setting(sha256, f"download_checksums.{component}", downloads.parse_checksums, f"The sha256 of {archive}."),
    )


def _file(name: str, help: str, example: str, kind: Literal["file", "folder"] = "file") -> Setting:
    return Setting(name, name.lower(), Path, help, example=example, path=LocalPath(kind), optional=True)


def _proxy(name: str, help: str) -> Setting:
    return Setting(name, f"proxies.{name}", str.strip, help, secret=name != "NO_PROXY")


def _password(prefix: str, of: str) -> Setting:
    help = f"The {of} password. Unset: asked for once, if a host wants one."
    return Setting(f"{prefix}_PASSWORD", f"{prefix.lower()}_password", str, help, optional=True, secret=True)


def _image(prefix: str, of: str) -> Setting:
    return Setting(
        f"{prefix}_IMAGE",
        f"{prefix.lower()}_image",
        values.image,
        f"The full name of the image for {of}.",
        optional=True,
    )


SECTIONS: dict[str, tuple[Setting, ...]] = {
    "Hosts": (
        Setting(
            "MASTER",
            "",
            parse_host,
            "The only master, if MASTERS is unset.",
            default="centos@172.10.0.11",
            example="centos@10.0.0.11",
        ),
        Setting(
            "MASTERS",
            "masters",
            values.masters,
            "Hosts for etcd and the control plane, each as [user@]address-or-name[:port]. The user needs sudo.",
            derivation=Derivation("MASTER", str, "MASTER"),
            example="centos@10.0.0.11",
            contacted=True,
            spelling=_spaced,
        ),
        Setting(
            "NODES",
            "nodes",
            parse_hosts,
            "Hosts for workloads; a master may be one. Empty means none, and the masters then run workloads.",
            default="centos@172.10.0.12 centos@172.10.0.13",
            example="centos@10.0.0.12 centos@10.0.0.13",
            may_be_empty=True,
            contacted=True,
            spelling=_spaced,
        ),
        Setting(
            "SSH_KNOWN_HOSTS",
            "ssh_known_hosts",
            Path,
            "The file of trusted host keys. Unset: your own.",
            example="known_hosts",
            path=LocalPath("file", must_exist=False),
            optional=True,
        ),
        _file("SSH_CONFIG", "An ssh config file to read in place of your own.", "ssh_config"),
        Setting(
            "SSH_JUMP_HOST",
            "ssh_jump_host",
            parse_host,
            "A [user@]host[:port] through which every host is reached.",
            example="centos@bastion.example.com",
            optional=True,
            contacted=True,
        ),
        Setting(
            "SSH_KEPT_CONNECTIONS",
            "ssh_kept_connections",
            values.number(1, MAX_HOSTS),
            "How many hosts stay connected for a whole run. kbs logs in to the others for each step.",
            default="200",
        ),
        _password("SSH", "login"),
        _password("SUDO", "sudo"),
        Setting(
            "SKIP_CHECKS",
            "skip_checks",
            lambda text: split_list(text.lower()),
            "Preflight checks to skip, by name.",
            example="memory",
        ),
    ),
    "API address and certificates": (
        Setting(
            "MASTER_ADVERTISE_ADDRESS",
            "advertise_address",
            parse_address,
            "Where your kubeconfig reaches the API, such as a load balancer.",
            derivation=Derivation("MASTERS", lambda masters: masters[0].address, "the first master"),
            example="api.example.com",
            optional=True,
            contacted=True,
        ),
        Setting(
            "MASTER_ADVERTISE_IP",
            "advertise_ip",
            parse_ip,
            "The IP address behind MASTER_ADVERTISE_ADDRESS.",
            derivation=Derivation(
                "MASTER_ADVERTISE_ADDRESS",
                lambda address: literal_ip(address) or "",
                "MASTER_ADVERTISE_ADDRESS, if that is an address",
            ),
            example="10.0.0.10",
            optional=True,
            contacted=True,
        ),
        Setting(
            "EXTRA_SANS",
            "extra_sans",
            values.certificate_names,
            "More names, wildcard names and addresses for the API certificate.",
            example="k8s.example.com 10.0.0.10",
        ),
        Setting(
            "CERT_DIR",
            "cert_dir",
            Path,
            "The folder on this machine that keeps the cluster's keys and certificates.",
            default="certs",
            path=LocalPath("folder", must_exist=False),
        ),
        Setting(
            "CERT_LIFETIME",
            "cert_lifetime",
            values.lifetime,
            "How long new certificates last, in days (d), hours (h) or minutes (m).",
            default="365d",
        ),
    ),
    "Network and add-ons": (
        Setting(
            "SERVICE_CLUSTER_IP_RANGE",
            "service_range",
            values.service_range,
            "Addresses for Services: a /12 to a /29, apart from the pods and the hosts.",
            default="192.168.3.0/24",
        ),
        Setting(
            "FLANNEL_NET",
            "pod_range",
            values.pod_range,
            "Addresses for pods, with any NETWORK_PLUGIN. Each host gets a /24 of it.",
            default="172.16.0.0/16",
            second_name="CLUSTER_IP_RANGE",
        ),
        Setting(
            "NON_MASQUERADE_CIDR",
            "non_masquerade",
            values.address_ranges,
            "Ranges beyond the pods' own that see a pod's address, not its host's. They must route it back.",
            example="10.0.0.0/8",
        ),
        Setting(
            "CLUSTER_INTERFACE",
            "cluster_interface",
            values.link_name,
            "The interface that carries cluster traffic. Unset: the one that SSH arrives on.",
            example="eth1",
            optional=True,
        ),
        Setting(
            "CLUSTER_SUBNET",
            "cluster_subnet",
            values.address_ranges,
            "The ranges that hold the hosts' cluster addresses, where their interfaces' names differ.",
            example="10.0.0.0/24",
        ),
        Setting(
            "NETWORK_PLUGIN",
            "network_plugin",
            values.choice("flannel", "routes", "none"),
            "flannel (VXLAN), routes (no daemon, for hosts on one subnet) or none (bring your own).",
            default="flannel",
            spelling=str,
        ),
        Setting(
            "FLANNEL_PORT",
            "flannel_port",
            values.number(1, 65_535),
            "The UDP port of flannel's VXLAN traffic between hosts.",
            default="8472",
            spelling=str,
        ),
        _switch("ENABLE_CLUSTER_DNS", "enable_dns", "Whether to install CoreDNS."),
        Setting(
            "DNS_SERVER_IP",
            "dns_server_ip",
            parse_ip,
            "The address of the DNS Service, inside the service range.",
            derivation=Derivation(
                "SERVICE_CLUSTER_IP_RANGE",
                values.default_dns_ip,
                "address 100 of the service range (10 or 2 of a small one)",
            ),
            example="192.168.3.100",
        ),
        Setting("DNS_DOMAIN", "dns_domain", values.domain, "The cluster's DNS domain.", default="cluster.local"),
        _switch("ENABLE_CLUSTER_UI", "enable_ui", "Whether to install the Headlamp web UI."),
        Setting(
            "NODE_LABELS",
            "node_labels",
            nodes.parse_labels,
            "Labels for all of NODES, or with @HOST for one host.",
            example="tier=web disk=ssd@10.0.0.12",
        ),
        Setting(
            "NODE_TAINTS",
            "node_taints",
            nodes.parse_taints,
            "Taints for all of NODES, or with @HOST for one host.",
            example="gpu=yes:NoSchedule@10.0.0.13",
        ),
        _file("MANIFESTS_DIR", "A folder of your own manifests, which up applies.", "manifests", "folder"),
    ),
    "Components": (
        Setting(
            "ADMISSION_CONTROL",
            "admission_control",
            values.plugins,
            "Admission plugins to add to Kubernetes' defaults and NodeRestriction. Old names are translated.",
            default=_ADMISSION_CONTROL,
        ),
        Setting(
            "DISABLE_ADMISSION_CONTROL",
            "disable_admission_control",
            values.plugins,
            "Admission plugins to turn off.",
            example="DefaultStorageClass",
        ),
        _file("ADMISSION_CONFIG_FILE", "An AdmissionConfiguration file for the API server.", "admission.yaml"),
        _file("KUBELET_CONFIG_FILE", "A YAML file that is merged over kbs's kubelet configuration.", "kubelet.yaml"),
        Setting(
            "DOCKER_OPTS",
            "runtime",
            runtime.parse_docker_opts,
            "Docker daemon options, translated for containerd. One with no equivalent is an error.",
            example="--insecure-registry=registry.example.com:5000",
        ),
        Setting(
            "CONTAINER_STORAGE_DIR",
            "storage.data_root",
            runtime.storage_folder,
            "Where hosts keep images and containers. Unset: /var/lib/containerd.",
            example="/data/containerd",
            optional=True,
        ),
        Setting(
            "CONTAINER_SNAPSHOTTER",
            "storage.snapshotter",
            runtime.snapshotter,
            "overlayfs, native, btrfs or zfs; Docker's names for them work too. Unset: overlayfs.",
            example="native",
            second_name="DOCKER_STORAGE",
            optional=True,
        ),
        Setting(
            "CONTAINER_SELINUX",
            "container_selinux",
            values.boolean,
            "Whether containerd labels containers for SELinux, on hosts that have it enabled.",
            default="true",
            spelling=_format_boolean,
        ),
        _extra_args("ETCD", "etcd", "--quota-backend-bytes=8589934592"),
        _extra_args("APISERVER", "kube-apiserver", "--event-ttl=2h"),
        _extra_args("CONTROLLER_MANAGER", "kube-controller-manager", "--v=2"),
        _extra_args("SCHEDULER", "kube-scheduler", "--v=2"),
        _extra_args("CONTAINERD", "containerd", "--log-level=debug"),
        _extra_args("KUBELET", "kubelet", "--node-labels=tier=web"),
        _extra_args("KUBE_PROXY", "kube-proxy", "--v=2"),
        _extra_args("FLANNELD", "flanneld", "--v=2"),
    ),
    "Binaries and images": (
        _file(
            "BINARIES_DIR",
            "A flat folder of binaries, with optional images/*.tar, used in place of downloads.",
            "binaries",
            "folder",
        ),
        Setting(
            "DOWNLOAD_SOURCE",
            "download_source",
            str,
            "upstream, china, or the path of a file that gives every download endpoint.",
            default="upstream",
            path=LocalPath("file", keywords=("upstream", "china")),
        ),
        Setting(
            "K8S_VERSION",
            "k8s_version",
            values.kubernetes_version,
            "The Kubernetes to download, as 1.34 or 1.34.3. Unset: the cluster's own, or kbs's default.",
            example="1.34",
            optional=True,
        ),
        _version("ETCD", "etcd"),
        _version("CONTAINERD", "containerd"),
        _version("RUNC", "runc"),
        _version("CNI", "the CNI plugins"),
        _version("FLANNEL", "flanneld"),
        *(setting for component in downloads.COMPONENTS for setting in _download(component)),
        _image("PAUSE", "pod sandboxes"),
        _image("DNS", "CoreDNS"),
        _image("UI", "Headlamp"),
        Setting(
            "IMAGE_REPOSITORY",
            "image_repository",
            values.repository,
            "A repository that holds pause, coredns and headlamp under just those names.",
            example="registry.example.com/kubernetes",
            optional=True,
        ),
        _file("BUNDLE", "A file from kbs bundle. With it, nothing is downloaded.", "cluster.bundle"),
        Setting(
            "BUNDLE_IMAGES",
            "bundle_images",
            values.images,
            "More images for kbs bundle to gather.",
            example="nginx:1.29",
        ),
    ),
    "Registries and proxies": (
        Setting(
            "REGISTRY_MIRRORS",
            "registry_mirrors",
            runtime.registry_mirrors,
            "Mirrors to try first, each as REGISTRY=URL.",
            example="docker.io=https://mirror.example.com",
        ),
        _file("REGISTRY_CA_FILE", "More CA certificates (PEM) to trust for registries.", "registry-ca.pem"),
        _file("REGISTRY_AUTH_FILE", "Registry credentials, as docker login writes them.", "~/.docker/config.json"),
        _proxy("HTTPS_PROXY", "The proxy for downloads and, if config.env sets it, for the hosts' image pulls."),
        _proxy("HTTP_PROXY", "The same for plain HTTP."),
        _proxy("NO_PROXY", "What to reach directly. kbs adds the cluster's own ranges and names."),
    ),
    "Rollout": (
        Setting(
            "PROCESS_CHECK_TIMEOUT",
            "timeout",
            values.number(1, 86_400),
            "Seconds to wait for a unit to become healthy.",
            default="180",
        ),
        Setting(
            "NODE_BATCH_SIZE",
            "node_batch_size",
            values.number(1, MAX_HOSTS),
            "How many nodes of a live cluster are changed at once.",
            default="10",
        ),
    ),
    "Derived": (
        _count("MASTERS"),
        _count("NODES"),
        Setting(
            "MASTER_IP",
            "",
            str,
            "Always recomputed.",
            derivation=Derivation("MASTER", lambda master: master.address, "the address of MASTER", "ignored"),
        ),
        Setting(
            "ETCD_SERVERS",
            "",
            str,
            "Always recomputed.",
            derivation=Derivation("MASTERS", _etcd_servers, "each master's etcd client URL", "ignored"),
        ),
        Setting(
            "ETCD_INITIAL_CLUSTER",
            "",
            str,
            "Always recomputed.",
            derivation=Derivation("MASTERS", _etcd_members, "each master's etcd name and peer URL", "ignored"),
        ),
    ),
}

SCHEMA = tuple(setting for section in SECTIONS.values() for setting in section)
BY_NAME = {name: setting for setting in SCHEMA for name in setting.names}

# Variables of kube-up's older versions and other providers, each with the setting that replaces it.
OLD_NAMES = {
    "MINIONS": "NODES",
    "NUM_MINIONS": "NUM_NODES",
    "MINION_IPS": "NODES",
    "MINION_NAMES": "NODES",
    "NODE_IPS": "NODES",
    "NODE_NAMES": "NODES",
    "KUBE_MASTER": "MASTERS",
    "PORTAL_NET": "SERVICE_CLUSTER_IP_RANGE",
    "KUBE_SERVICE_CLUSTER_IP_RANGE": "SERVICE_CLUSTER_IP_RANGE",
    "KUBE_DNS_SERVER_IP": "DNS_SERVER_IP",
    "KUBE_DNS_DOMAIN": "DNS_DOMAIN",
    "KUBE_ADMISSION_CONTROL": "ADMISSION_CONTROL",
    "MASTER_EXTRA_SANS": "EXTRA_SANS",
    "KUBE_PROXY_EXTRA_OPTS": "KUBE_PROXY_EXTRA_ARGS",
    "EXTRA_DOCKER_OPTS": "DOCKER_OPTS",
}
# Other programs use these too, so in the environment they count only if there is no config file.
GENERIC_OLD_NAMES = {
    "KUBE_VERSION": "K8S_VERSION",
    "KUBERNETES_VERSION": "K8S_VERSION",
    "NETWORK_PROVIDER": "NETWORK_PLUGIN",
}
