"""The checks of one host's ports, routes, resolver and packet filter."""

import re
from ipaddress import IPv4Address, IPv4Network

from bootstrap.components.dns import find_resolver_problem
from bootstrap.components.host_setup import HOSTS_FILE, get_localhost_entries
from bootstrap.components.network import ROUTE_PROTOCOL
from bootstrap.components.node import RESOLVER_FILES
from bootstrap.preflight.remnants import find_stale_links
from bootstrap.preflight.subject import Advisory, Findings, Subject
from bootstrap.remote.facts import HostRoute


def check_ports(host: Subject) -> Findings:
    for component in host.components:
        unit = host.facts.units[component.name]
        if not unit.state.startswith(("inactive", "failed")):
            continue
        for port in component.get_ports(host.settings):
            # `leftovers` reports a stale link, which holds a port without a process.
            is_held_by_link = port.in_kernel and (bool(find_stale_links(host)) if host.new else bool(unit.file))
            if not is_held_by_link and (port.protocol, port.number) in host.facts.units.listening:
                what = f"port {port.number}/{port.protocol}, which {component.name} needs, is in use"
                fix = f"stop the process that ss -lntup 'sport = {port.number}' names"
                link_fix = (
                    "; if it names none, delete the link that ip -d link show type vxlan lists, or set FLANNEL_PORT"
                )
                yield what, fix + link_fix if port.in_kernel else fix


def check_ranges(host: Subject) -> Findings:
    if not host.new:
        return
    facts, settings, stale_links = host.facts, host.settings, find_stale_links(host)
    for name, network in (("SERVICE_CLUSTER_IP_RANGE", settings.service_range), ("FLANNEL_NET", settings.pod_range)):
        addresses = [a for a in facts.addresses if a.link not in stale_links and a.interface.network.overlaps(network)]
        routes = [
            route
            for route in facts.routes
            if route.link not in stale_links and _is_overlapping(route, network)
            if route.network not in {own.interface.network for own in addresses}
        ]
        overlaps = [f"address {own.interface} on {own.link}" for own in addresses]
        overlaps += [f"route {route.text}" for route in routes]
        if overlaps:
            what = f"its {', '.join(overlaps)} overlap{'s' if len(overlaps) == 1 else ''} {name} {network}"
            yield what, f"delete that from the host if it is unused; or, for a new cluster, choose another {name}"


def _is_overlapping(route: HostRoute, network: IPv4Network) -> bool:
    if not route.link:
        # kbs's routes are more specific than one that discards a larger range.
        return route.network.subnet_of(network)
    # Default routes, which VPNs split in two halves, cover everything.
    return (
        route.network.prefixlen > 1 and route.network.overlaps(network) and f"proto {ROUTE_PROTOCOL}" not in route.text
    )


def check_subnet(host: Subject) -> Findings:
    if host.settings.network_plugin == "routes":
        own = host.facts.link_with(host.member.address).interface.network
        if far := next((member for member in host.members if IPv4Address(member.address) not in own), None):
            what = f"{far.address} is outside its subnet {own}, so NETWORK_PLUGIN=routes cannot reach it"
            yield what, "use hosts in one subnet; or, for a new cluster, set NETWORK_PLUGIN=flannel"


def check_resolver(host: Subject) -> Findings:
    """The cluster works without one. Only a new host whose real servers are behind a local cache is refused."""
    problem = find_resolver_problem(host.facts, host.settings) if host.settings.enable_dns else None
    if problem and not host.has_kubelet_override("resolvConf"):
        what = f"{problem}, so CoreDNS cannot resolve external names from this host"
        fix = f"list only reachable IPv4 nameservers in {RESOLVER_FILES[0]}; if there are none, add resolver"
        fix += " to SKIP_CHECKS"
        yield (what, fix) if host.new and "loopback" in problem else Advisory(what, fix)


def check_localhost(host: Subject) -> Findings:
    if HOSTS_FILE in host.facts.read_only and not get_localhost_entries(host.facts):
        what = f"{HOSTS_FILE} has no entry for localhost, and is read-only or immutable"
        yield what, f"add the line '127.0.0.1 localhost' to {HOSTS_FILE}"


def check_forwarding(host: Subject) -> Findings:
    """In nftables any chain's drop is final, so no rule of kbs's can override it."""
    pod_range = host.settings.pod_range
    for name, text in host.facts.forward_chains.items():
        lines = [re.sub(r' comment ".*"|\bcounter\b', "", line).strip() for line in text.split("\n")]
        rules = [line for line in lines if line and not line.startswith(("table ", "chain ", "type ", "}"))]
        drops_rest = "policy drop" in text or any(re.fullmatch(r"(log .*)?(drop|reject( with .*)?)", r) for r in rules)
        if not drops_rest or str(pod_range) in text:
            continue
        may_accept = any(
            re.search(r"\b(accept|jump|goto|vmap)\b", rule) and "established" not in rule for rule in rules
        )
        what = f"the nftables chain {name} drops forwarded packets"
        commands = "; ".join(f"nft insert rule {name} ip {end} {pod_range} accept" for end in ("saddr", "daddr"))
        fix = f"{commands}; and add both rules to the file that loads the chain at boot"
        if host.new and not may_accept:
            yield f"{what}, so pods would have no network", fix
        else:
            yield Advisory(f"{what}, and has no rule for FLANNEL_NET {pod_range}", fix)
