"""Rules that valid values can still break: between settings, and against this machine's files."""

from collections.abc import Iterator, Mapping
from datetime import timedelta

from bootstrap.config import downloads, urls
from bootstrap.config.hosts import Host, check_host_count, literal_ip, merge_hosts
from bootstrap.config.resolve import Resolved
from bootstrap.config.runtime import RuntimeOptions
from bootstrap.errors import KbsError, abridged

_SERVICES, _PODS = "SERVICE_CLUSTER_IP_RANGE", "FLANNEL_NET"


def conflicts(settings: Mapping[str, Resolved]) -> Iterator[KbsError]:
    """Each rule runs if the settings that it needs are valid."""
    for rule in (_host_lists, _ranges_apart, _hosts_outside_ranges, _dns_address, _marked_hosts, _one_way, _urls):
        yield from rule(settings)


def missing_paths(settings: Mapping[str, Resolved]) -> Iterator[KbsError]:
    for resolved in settings.values():
        if resolved.setting.path and resolved.text:
            try:
                resolved.setting.path.check(resolved.text)
            except KbsError as error:
                yield resolved.error(error.what, error.fix)


def cautions(settings: Mapping[str, Resolved]) -> Iterator[str]:
    master, masters = settings["MASTER"], settings["MASTERS"].value
    if (count := len(masters)) % 2 == 0:
        yield f"{count} masters survive no more failures than {count - 1}: etcd needs a majority, so use an odd number"
    if (lifetime := settings["CERT_LIFETIME"]).value < timedelta(hours=3):
        minutes = lifetime.value // timedelta(minutes=1)
        yield f"{lifetime.origin}: with CERT_LIFETIME={lifetime.text}, certificates expire after {minutes} minutes"
    if (
        master.chosen
        and master.text != master.setting.default
        and master.value.endpoint not in merge_hosts(masters, ())
    ):
        yield f"{master.origin}: MASTER has no effect, because MASTERS is set and does not list {master.value}"


def _hosts(settings: Mapping[str, Resolved], name: str) -> tuple[Host, ...]:
    return settings[name].value if name in settings else ()


def _host_lists(settings: Mapping[str, Resolved]) -> Iterator[KbsError]:
    nodes = _hosts(settings, "NODES")
    hosts = merge_hosts(_hosts(settings, "MASTERS"), nodes)
    for node in nodes:
        if node.user and node.user != (master := hosts[node.endpoint]).user:
            yield settings["NODES"].error(f"{node} is {master} in MASTERS", "use the same user in both lists")
    try:
        check_host_count(len(hosts))
    except KbsError as error:
        yield settings["NODES"].error(f"with the masters, {error.what}", error.fix)
    if (pods := settings.get(_PODS)) and (room := pods.value.num_addresses // 256) < len(hosts):
        yield pods.error(
            f"each of {len(hosts)} hosts needs a /24, and {pods.value} holds {room}",
            f"use a /{24 - (len(hosts) - 1).bit_length()} or wider",
        )


def _ranges_apart(settings: Mapping[str, Resolved]) -> Iterator[KbsError]:
    services, pods = settings.get(_SERVICES), settings.get(_PODS)
    if services and pods and services.value.overlaps(pods.value):
        blamed, other = (pods, services) if pods.chosen else (services, pods)
        yield blamed.error(f"{blamed.value} overlaps {other.setting.name}, {other.value}", "move one of the two ranges")


def _hosts_outside_ranges(settings: Mapping[str, Resolved]) -> Iterator[KbsError]:
    addresses = {name: [host.address for host in _hosts(settings, name)] for name in ("MASTERS", "NODES")}
    for name in ("MASTER_ADVERTISE_ADDRESS", "MASTER_ADVERTISE_IP"):
        if name in settings and settings[name].chosen:
            addresses[name] = [settings[name].text]
    for name, texts in addresses.items():
        ips = list(filter(None, map(literal_ip, texts)))
        for network in filter(None, map(settings.get, (_SERVICES, _PODS))):
            if inside := [ip for ip in ips if ip in network.value]:
                yield network.error(
                    f"{network.value} overlaps {' '.join(abridged(inside, 1))} of {name}",
                    f"set {network.setting.name} to a range that your network does not use",
                )


def _dns_address(settings: Mapping[str, Resolved]) -> Iterator[KbsError]:
    services, dns = settings.get(_SERVICES), settings.get("DNS_SERVER_IP")
    if not (services and dns):
        return
    network = services.value
    fix = f"use one from {network[2]} to {network[-2]}, or unset DNS_SERVER_IP so that it follows the range"
    taken = {network[0]: "network address", network[1]: "API Service's address", network[-1]: "broadcast address"}
    if dns.value not in network:
        yield dns.error(f"{dns.value} is outside {_SERVICES}, {network}", fix)
    elif dns.value in taken:
        yield dns.error(f"{dns.value} is the {taken[dns.value]} in {network}", fix)


def _marked_hosts(settings: Mapping[str, Resolved]) -> Iterator[KbsError]:
    hosts = merge_hosts(_hosts(settings, "MASTERS"), _hosts(settings, "NODES"))
    for marks in filter(None, map(settings.get, ("NODE_LABELS", "NODE_TAINTS"))):
        for mark in marks.value:
            if mark.host and mark.host.endpoint not in hosts:
                yield marks.error(f"{mark.host} is in neither MASTERS nor NODES", "use the address in MASTERS or NODES")


def _one_way(settings: Mapping[str, Resolved]) -> Iterator[KbsError]:
    given = {name: resolved for name, resolved in settings.items() if resolved.value}
    if "BUNDLE" in given and "BINARIES_DIR" in given:
        yield given["BUNDLE"].error("BINARIES_DIR is set too", "keep one of the two")
    for name, field in (("CONTAINER_STORAGE_DIR", "data_root"), ("CONTAINER_SNAPSHOTTER", "snapshotter")):
        if name in given and "DOCKER_OPTS" in given:
            other = getattr(given["DOCKER_OPTS"].value, field)
            if other not in (given[name].value, getattr(RuntimeOptions, field)):
                yield given[name].error(f"DOCKER_OPTS says {other}", "keep one of the two")


def _urls(settings: Mapping[str, Resolved]) -> Iterator[KbsError]:
    """Not in their parser, since what a secret's parser says is never shown."""
    for component in downloads.COMPONENTS:
        url = settings.get(downloads.setting(component, "DOWNLOAD_URL"))
        if url and url.value and (fault := urls.fault_in(url.value)):
            yield url.error(fault, "correct it, or unset it")
