"""The kubelet and kube-proxy."""

from collections.abc import Iterable, Mapping
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any

from bootstrap.cluster import layout
from bootstrap.cluster.objects import CONTROL_PLANE
from bootstrap.cluster.record import Member
from bootstrap.components.model import Component, File, Port, Site, text_file
from bootstrap.components.yaml_files import dump_yaml, load_yaml
from bootstrap.pki.certificates import Identity
from bootstrap.pki.vault import Vault
from bootstrap.release.versions import numbers
from bootstrap.remote.facts import Facts
from bootstrap.templates import script

RESOLVER_FILES = ("/etc/resolv.conf", "/run/systemd/resolve/resolv.conf", "/run/NetworkManager/no-stub-resolv.conf")
KUBELET_CONFIG = f"{layout.CFG}/kubelet-config.yaml"
# kube-proxy's nftables mode asks for this kernel.
NFTABLES_KERNEL = (5, 13)


def parse_nameservers(text: str) -> list[IPv4Address | IPv6Address]:
    """Raises ValueError if a nameserver in `text`, a resolv.conf, is not an IP address."""
    lines = map(str.split, text.splitlines())
    return [ip_address(words[1]) for words in lines if words[1:] and words[0] == "nameserver"]


def resolver_file(facts: Facts) -> str:
    """The first file with no loopback server, which in a pod would be the pod itself. Empty if there is none."""

    def usable(path: str) -> bool:
        try:
            servers = parse_nameservers(facts.files.get(path, ""))
        except ValueError:
            return False
        return bool(servers) and not any(server.is_loopback or server.is_unspecified for server in servers)

    return next(filter(usable, RESOLVER_FILES), "")


def taints(member: Member) -> list[dict[str, str]]:
    return [] if member.schedulable else [{"key": CONTROL_PLANE, "effect": "NoSchedule"}]


def merged(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in overrides.items():
        both_maps = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_maps else value
    return result


class Kubelet(Component):
    name = "kubelet"
    stage = "client"
    runs_pods = True
    binaries = ("kubelet",)
    ports = (Port(10250, "hosts", vital=True), Port(10248, "itself"))
    shared = ("ca.crt",)
    data = ("/var/lib/kubelet", "/var/log/pods", "/var/log/containers")
    check = script("host/http-check.sh", PORT=10248, PAGE="/healthz")
    reserved_flags = frozendict(
        {"config": "KUBELET_CONFIG_FILE"} | dict.fromkeys(("hostname-override", "node-ip", "root-dir", "port"), "")
    )

    def identities(self, site: Site) -> Iterable[Identity]:
        name, address = site.member.name, site.member.address
        yield Identity("kubelet", f"system:node:{name}", group="system:nodes")
        yield Identity("kubelet-server", name, names=frozenset({name, address}), client=False)

    def files(self, site: Site, vault: Vault) -> Iterable[File]:
        yield self.kubeconfig(site)
        minor = numbers(site.cluster.versions.kubernetes)[:2]
        values = {"resolver": resolver_file(site.facts), "taints": taints(site.member), "minor": minor}
        text = site.render("kubelet/config.yaml", **values)
        if site.cluster.kubelet_overrides:
            text = dump_yaml(merged(load_yaml(text), site.cluster.kubelet_overrides))
        yield text_file(KUBELET_CONFIG, text)


class KubeProxy(Component):
    name = "kube-proxy"
    stage = "client"
    binaries = ("kube-proxy",)
    tools = ("nft",)
    modules = ("nf_tables",)
    ports = (Port(10256, "hosts"),)
    shared = ("ca.crt",)
    # Not /healthz, which also fails while the node is being deleted.
    check = script("host/http-check.sh", PORT=10256, PAGE="/livez")
    reserved_flags = frozendict({"config": "", "hostname-override": "", "cluster-cidr": "FLANNEL_NET"})

    def identities(self, site: Site) -> Iterable[Identity]:
        yield Identity("kube-proxy", "system:kube-proxy")

    def files(self, site: Site, vault: Vault) -> Iterable[File]:
        yield self.kubeconfig(site)
        yield text_file(f"{layout.CFG}/kube-proxy-prepare.sh", script("kube-proxy/prepare.sh"), live=True)

    def values(self, site: Site) -> Mapping[str, object]:
        return {"mode": "nftables" if site.facts.kernel_version >= NFTABLES_KERNEL else "iptables"}
