"""Gives each host its identity, once, and holds a live cluster to its fixed settings."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv4Network
from itertools import count
from typing import Any

from bootstrap.cluster import layout
from bootstrap.cluster.record import DEFAULT_FLANNEL_PORT, Member, Record
from bootstrap.config.hosts import Host
from bootstrap.config.settings import Settings
from bootstrap.errors import KbsError, raise_all
from bootstrap.remote.facts import Facts

# A node's name must fit a certificate's common name after "system:node:".
LONGEST_NAME = 52
_NODE_NAME = re.compile(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*")

WHY_FIXED = {
    "SERVICE_CLUSTER_IP_RANGE": "every Service has its address from that range",
    "FLANNEL_NET": "every node and pod has its addresses from that range",
    "DNS_SERVER_IP": "every running pod has that address as its resolver",
    "DNS_DOMAIN": "every running pod searches that domain",
    "NETWORK_PLUGIN": "running pods would be cut off from each other",
    "container storage": "containerd would lose track of the running containers",
    "FLANNEL_PORT": "hosts with different ports cannot exchange pod traffic",
}
_NEW_CLUSTER = "another value needs a new cluster: kbs down, then kbs up"
_ALTERNATIVES = frozendict(SERVICE_CLUSTER_IP_RANGE="for more Service addresses, create a ServiceCIDR object")


def fixed_settings(settings: Settings) -> dict[str, str]:
    storage = f"{settings.runtime.snapshotter} in {settings.runtime.data_root}"
    values = (settings.service_range, settings.pod_range, settings.dns_server_ip, settings.dns_domain)
    port = settings.flannel_port if settings.network_plugin == "flannel" else DEFAULT_FLANNEL_PORT
    return dict(zip(WHY_FIXED, map(str, (*values, settings.network_plugin, storage, port)), strict=True))


def as_recorded(settings: Settings, record: Record) -> Settings:
    """The settings with the network that the cluster really has, whatever the config says by now."""
    fixed: dict[str, Any] = dict(record.fixed)
    return replace(
        settings,
        service_range=IPv4Network(fixed["SERVICE_CLUSTER_IP_RANGE"]),
        pod_range=IPv4Network(fixed["FLANNEL_NET"]),
        dns_server_ip=IPv4Address(fixed["DNS_SERVER_IP"]),
        dns_domain=fixed["DNS_DOMAIN"],
        network_plugin=fixed["NETWORK_PLUGIN"],
        flannel_port=int(fixed["FLANNEL_PORT"]),
    )


def check_fixed(settings: Settings, record: Record) -> None:
    raise_all(
        [
            KbsError(
                f"cannot change from {record.fixed[name]} to {value} on a live cluster: {WHY_FIXED[name]}",
                where=name,
                fix=f"set it back to {record.fixed[name]}; {_ALTERNATIVES.get(name, _NEW_CLUSTER)}",
            )
            for name, value in fixed_settings(settings).items()
            if record.fixed.get(name, value) != value
        ]
    )


def cluster_address(facts: Facts, settings: Settings) -> str:
    """Of those that the settings allow: the one that SSH arrived at, even behind NAT, or else the default route's."""
    usable = [
        own
        for own in facts.addresses
        if not own.interface.ip.is_loopback and fnmatchcase(own.link, settings.cluster_interface or "*")
        if any(own.interface.ip in subnet for subnet in settings.cluster_subnet) or not settings.cluster_subnet
    ]
    default_links = [route.link for route in facts.routes if route.network.prefixlen == 0]
    usable.sort(key=lambda own: (str(own.interface.ip) != facts.ssh_address, own.link not in default_links))
    return str(usable[0].interface.ip) if usable else ""


def recognise(settings: Settings, facts: Mapping[str, Facts], known: Sequence[Member]) -> dict[str, Member]:
    """The recorded member behind each configured host, by endpoint. A host may have been renamed in the config."""
    moved = _find_moved(settings, facts, known)
    moved_members = set(moved.values())
    by_endpoint = {member.endpoint: member for member in known if member not in moved_members}
    by_address = {member.address: member for member in known if member not in moved_members}
    found = {}
    for host in settings.hosts:
        seen = facts.get(host.endpoint)
        at_address = by_address.get(cluster_address(seen, settings)) if seen else None
        if member := moved.get(host.endpoint) or at_address or by_endpoint.get(host.endpoint):
            found[host.endpoint] = member
    return found


def _find_moved(settings: Settings, facts: Mapping[str, Facts], known: Sequence[Member]) -> dict[str, Member]:
    """Find the provisioned hosts that have a member's name and no longer its address, by endpoint.

    Such a host may be a clone, so it does not count while the member is, or may be, at its old address.
    """
    by_name = {member.name: member for member in known}
    host_counts = Counter(seen.hostname.lower() for seen in facts.values())
    unreached = {host.endpoint for host in settings.hosts} - facts.keys()
    return {
        endpoint: member
        for endpoint, seen in facts.items()
        if layout.PROVEN in seen.present and (member := by_name.get(seen.hostname.lower()))
        if member.address not in seen.ip_addresses
        and host_counts[member.name] == 1
        and member.endpoint not in unreached
    }


def members(
    settings: Settings,
    facts: Mapping[str, Facts],
    known: Sequence[Member],
    admit: bool = True,
    retired: Sequence[Member] = (),
) -> tuple[tuple[Member, ...], list[KbsError]]:
    """The recorded members, brought up to date, then the hosts that are new; and why any host cannot be one.

    Without `admit`, no host joins and no node becomes a master. A `retired` host's pod subnet goes only to a
    host with its address.
    """
    recognised, moved = recognise(settings, facts, known), _find_moved(settings, facts, known)
    result = {member.pod_subnet: member for member in known}
    subnets_taken, etcd_names_taken = {m.pod_subnet for m in (*known, *retired)}, {m.etcd_name for m in known}
    reserved = {member.address: member.pod_subnet for member in retired if member.pod_subnet not in result}
    subnets = (text for net in settings.pod_range.subnets(new_prefix=24) if (text := str(net)) not in subnets_taken)
    etcd_names = (name for index in count() if (name := f"infra{index}") not in etcd_names_taken)
    masters, nodes = set(settings.masters), set(settings.nodes)
    errors, claimed = [], dict[str, Host]()
    for host in settings.hosts:
        member, seen = recognised.get(host.endpoint), facts.get(host.endpoint)
        if member is None:
            if seen is None or not admit:
                continue
            address = cluster_address(seen, settings)
            member = Member(seen.hostname.lower(), address, reserved.get(address) or next(subnets, ""), "", "")
        elif seen and host.endpoint in moved:
            member = replace(member, address=cluster_address(seen, settings))
        if (other := claimed.setdefault(member.address, host)) != host and member.address:
            fix = "name each host in one way only, or tell their addresses apart with CLUSTER_SUBNET"
            errors.append(KbsError(f"has the same address as {other}, {member.address}", where=host, fix=fix))
        elif problem := _unfit(member, seen, settings, host in masters):
            errors.append(KbsError(problem[0], where=host, fix=problem[1]))
        else:
            waits = host in masters and not (admit or member.master)
            result[member.pod_subnet] = replace(
                member,
                endpoint=host.endpoint,
                dialed=seen.dialed if seen else member.dialed,
                etcd_name=member.etcd_name or (next(etcd_names) if host in masters and admit else ""),
                user=host.user or "",
                schedulable=member.schedulable if waits else host in nodes or not nodes,
            )
    return tuple(result.values()), errors


def _unfit(member: Member, seen: Facts | None, settings: Settings, in_masters: bool) -> tuple[str, str] | None:
    if not _NODE_NAME.fullmatch(member.name) or len(member.name) > LONGEST_NAME or member.name.startswith("localhost"):
        fix = f"give it a name of up to {LONGEST_NAME} letters, digits, dots and dashes with hostnamectl set-hostname"
        return f"its host name {member.name!r} cannot be a node's name", fix
    if not member.address:
        return "has no IPv4 address for the cluster", "check CLUSTER_INTERFACE and CLUSTER_SUBNET against ip address"
    if not member.pod_subnet:
        fix = "free one with kbs remove; that of a host removed while dead is free after kbs certs rotate-ca"
        return (
            "FLANNEL_NET has no /24 left for it",
            fix,
        )
    if member.master and not in_masters:
        return "is a master, but not in MASTERS", "put it back; or take it out of both lists, and kbs remove it"
    if seen and member.address not in seen.ip_addresses:
        fix = f"give it that address again; or take it out of the config, run kbs remove {member.name}, and add it back"
        return f"no longer has the address {member.address}, by which the cluster knows it", fix
    steered = settings.cluster_interface or settings.cluster_subnet
    if seen and steered and cluster_address(seen, settings) != member.address:
        fix = "put CLUSTER_INTERFACE and CLUSTER_SUBNET back"
        return f"cannot move from {member.address} on a live cluster: etcd and the other hosts know it by that", fix
    return None
