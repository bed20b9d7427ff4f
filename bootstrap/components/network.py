"""The pod network, and each host's way to the API servers."""

from collections.abc import Iterable, Mapping
from functools import cache
from ipaddress import IPv4Address, IPv4Network

from bootstrap.cluster import layout
from bootstrap.components.model import Component, File, Port, Site, text_file
from bootstrap.config.settings import Settings
from bootstrap.pki.certificates import Identity
from bootstrap.pki.vault import Vault
from bootstrap.remote.facts import Facts
from bootstrap.templates import render, script

VXLAN_OVERHEAD = 50
KERNEL_VXLAN_PORT = 8472
ROUTE_PROTOCOL = 107
"""Marks the routes that kbs made, so that it removes no others."""
CNI_PLUGIN_DIRECTORY = "/opt/cni/bin"
"""Where network add-ons install their plugins, with NETWORK_PLUGIN=none."""


class Network(Component):
    name = "kbs-network"
    reloads = True
    tools = ("nft",)
    check = f"bash {layout.CFG}/kbs-network.sh check"

    def files(self, site: Site, vault: Vault) -> Iterable[File]:
        settings, member, link = site.settings, site.member, site.link
        has_plugin = settings.network_plugin != "none"
        hosts_file = _render_hosts_file(site.cluster.addresses, settings.non_masquerade) if has_plugin else None
        repair_scripts = [
            _render_repair_script("forward.sh", POD_RANGE=settings.pod_range),
            _render_repair_script("host-ports.sh", PLUGIN_DIRECTORY=layout.BIN if has_plugin else CNI_PLUGIN_DIRECTORY),
        ]
        values = {
            "SERVICES": settings.service_range,
            "SUBNETS": site.cluster.subnet_table if settings.network_plugin == "routes" else "",
            "LINK": link.link,
            "SOURCE": member.address,
            "PROTOCOL": ROUTE_PROTOCOL,
            "RULES": site.render("kbs-network/rules.nft", masquerades_hosts=hosts_file is not None),
            "HOSTS_FILE": hosts_file.path if hosts_file else "",
            # So that a change of the file reloads the unit.
            "HOSTS_CHECKSUM": hosts_file.sha256 if hosts_file else "",
            "REPAIR_SCRIPTS": [file.path for file in repair_scripts],
            "FLANNEL": settings.network_plugin == "flannel",
        }
        yield text_file(f"{layout.CFG}/kbs-network.sh", script("kbs-network/routes.sh", **values))
        yield from repair_scripts
        if hosts_file:
            yield hosts_file
        # Nothing else would restore routes after their link went down, or rules after a firewall flushed them.
        yield from self.periodic("kbs-network-mend", [f"{layout.CFG}/kbs-network.sh", "mend"], seconds=5)
        if has_plugin:
            mtu = link.mtu - VXLAN_OVERHEAD if settings.network_plugin == "flannel" else link.mtu
            yield text_file("/etc/cni/net.d/10-kbs.conflist", site.render("kbs-network/cni.json", mtu=mtu), live=True)


def _render_repair_script(name: str, **values: object) -> File:
    return text_file(f"{layout.CFG}/kbs-network-{name}", script(f"kbs-network/{name}", **values), live=True)


@cache
def _render_hosts_file(addresses: tuple[str, ...], non_masquerade: tuple[IPv4Network, ...]) -> File | None:
    """Lists the `addresses` inside `non_masquerade`. All hosts share the result, which keeps planning linear."""
    inside = [address for address in addresses if any(IPv4Address(address) in network for network in non_masquerade)]
    if not inside:
        return None
    return text_file(
        f"{layout.CFG}/kbs-network-hosts.nft", render("kbs-network/hosts.nft", addresses=inside), live=True
    )


class Flannel(Component):
    name = "flanneld"
    stage = "client"
    binaries = ("flanneld",)
    optional_tools = ("ethtool",)
    modules = ("vxlan",)
    shared = ("ca.crt",)
    data = ("/run/flannel",)
    check = "[[ $(ip -o link show flannel.1 up) ]] || { echo 'its link flannel.1 is down or missing'; false; }"
    reserved_flags = frozendict({"iface": "", "public-ip": "", "net-config-path": ""})

    def wanted(self, settings: Settings, masters: int) -> bool:
        return settings.network_plugin == "flannel"

    def get_ports(self, settings: Settings) -> tuple[Port, ...]:
        return (Port(settings.flannel_port, "hosts", "udp", vital=True, in_kernel=True),)

    def identities(self, site: Site) -> Iterable[Identity]:
        yield Identity("flanneld", "kbs:flanneld")

    def files(self, site: Site, vault: Vault) -> Iterable[File]:
        yield self.kubeconfig(site)
        yield self.config(site, "network.json", default_port=KERNEL_VXLAN_PORT)
        if "ethtool" not in site.facts.tools:
            content = site.render("flanneld/offload.link")
            yield text_file("/etc/systemd/network/10-kbs-flannel.link", content, 0o644, live=True)


class ApiProxy(Component):
    name = "kbs-api-proxy"
    stage = "control"
    reloads = True
    tools = ("haproxy",)
    ports = (Port(layout.PROXY_PORT, "itself"),)

    def wanted(self, settings: Settings, masters: int) -> bool:
        return masters > 1

    def files(self, site: Site, vault: Vault) -> Iterable[File]:
        yield self.config(site, "haproxy.cfg", tunes_keepalive=_can_tune_keepalive(site.facts))

    def values(self, site: Site) -> Mapping[str, object]:
        return {"config": f"{layout.CFG}/{self.name}-haproxy.cfg"}


def _can_tune_keepalive(facts: Facts) -> bool:
    """Whether HAProxy has the `srvtcpka-*` keywords of 2.3."""
    if facts.haproxy_version:
        return facts.haproxy_version >= (2, 3)
    # It is not installed yet. Distributions with an older one (EL 8, Debian 11, Ubuntu 20.04) have systemd 239 to 247.
    return not 0 < facts.systemd < 249
