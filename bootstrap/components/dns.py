"""Decides whether CoreDNS forwards queries, and on which hosts it may run: it uses its own host's nameservers."""

from collections.abc import Mapping
from typing import NamedTuple

from bootstrap.cluster.kubectl import Object
from bootstrap.cluster.objects import Live
from bootstrap.components.addons import DNS_CONFIG_MAP, DNS_DEPLOYMENT, DNS_REVISION
from bootstrap.components.model import Cluster
from bootstrap.components.node import RESOLVER_FILES, parse_nameservers, resolver_file
from bootstrap.config.settings import Settings
from bootstrap.remote.facts import Facts


class DnsUpstream(NamedTuple):
    forwards: bool
    excluded_nodes: frozenset[str] = frozenset()
    """The nodes that CoreDNS must not run on."""
    revision: str | None = None
    """A change of this annotation replaces the CoreDNS pods."""


def find_resolver_problem(facts: Facts, settings: Settings) -> str | None:
    """Returns why CoreDNS could not forward queries from the host with these `facts`."""
    usable_path = resolver_file(facts)
    path = usable_path or RESOLVER_FILES[0]
    try:
        servers = parse_nameservers(facts.files.get(path, ""))
    except ValueError:
        return f"{path} lists a nameserver that is not an IP address"
    if not servers:
        return f"{path} lists no nameserver"
    if not usable_path:
        return f"{path} lists a loopback nameserver, which in a pod is the pod itself"
    if not (ipv4_servers := {server for server in servers if server.version == 4}):
        return f"{path} lists only IPv6 nameservers, which pods cannot reach"
    if ipv4_servers == {settings.dns_server_ip}:
        return f"{path} lists only DNS_SERVER_IP {settings.dns_server_ip}, which is CoreDNS itself"
    return None


def plan_dns_upstream(cluster: Cluster, facts: Mapping[str, Facts], live: Live | None) -> DnsUpstream:
    """`facts` are by endpoint. A host that is missing from them is treated as `live` treats it."""
    current = _read_dns_upstream(live) if live else None
    custom_path = _get_custom_resolver_path(cluster)
    is_usable: dict[str, bool] = {}
    for member in cluster.record.members:
        if custom_path is not None:
            is_usable[member.name] = bool(custom_path)
        elif member.endpoint in facts:
            is_usable[member.name] = find_resolver_problem(facts[member.endpoint], cluster.settings) is None
        elif current:
            is_usable[member.name] = current.forwards and member.name not in current.excluded_nodes
    revision = current.revision if current else None
    if not any(is_usable.values()):
        return DnsUpstream(False, revision=revision)
    if live and current and not current.forwards:
        # A pod keeps the resolv.conf that it started with. Forwarding to that one, CoreDNS would exit on a loop.
        revision = str(live.others[DNS_DEPLOYMENT]["metadata"]["generation"])
    return DnsUpstream(True, frozenset(name for name, usable in is_usable.items() if not usable), revision)


def _get_custom_resolver_path(cluster: Cluster) -> object | None:
    """The kubelet's resolvConf, if KUBELET_EXTRA_ARGS or KUBELET_CONFIG_FILE sets it."""
    for word in reversed(cluster.settings.extra_args.get("kubelet", ())):
        flag, _, path = word.partition("=")
        if flag.replace("_", "-") == "--resolv-conf":
            return path
    return cluster.kubelet_overrides.get("resolvConf")


def _read_dns_upstream(live: Live) -> DnsUpstream | None:
    if not {DNS_CONFIG_MAP, DNS_DEPLOYMENT} <= live.others.keys():
        return None
    template = live.others[DNS_DEPLOYMENT]["spec"]["template"]
    node_affinity: Object = template["spec"].get("affinity", {}).get("nodeAffinity", {})
    terms = node_affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [])
    requirements = [*term.get("matchFields", []) for term in terms]
    return DnsUpstream(
        "forward ." in live.others[DNS_CONFIG_MAP].get("data", {}).get("Corefile", ""),
        frozenset(*rule["values"] for rule in requirements if rule["operator"] == "NotIn"),
        template["metadata"].get("annotations", {}).get(DNS_REVISION),
    )
