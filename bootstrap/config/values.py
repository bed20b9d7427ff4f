"""From the text of a simple setting to its value."""

import re
from collections.abc import Callable
from datetime import timedelta
from ipaddress import IPv4Address, IPv4Network

from bootstrap.config.hosts import Host, parse_address, parse_hosts, parse_ip, refuse_ipv6, split_list
from bootstrap.config.reference import parse_reference
from bootstrap.errors import KbsError

_BOOLEANS = dict.fromkeys(("true", "yes", "y", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "n", "off", "0"), False
)
_UNUSABLE_RANGES = tuple(map(IPv4Network, ("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4")))
_LABEL = "[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"


def matching(pattern: str, text: str, kind: str, example: str) -> str:
    if not re.fullmatch(pattern, text, re.ASCII):
        raise KbsError(f"{text!r:.80} is not {kind}", fix=f"write it like {example}")
    return text


def choice(*options: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in options:
            raise KbsError(f"{text!r:.80} is not one of the choices", fix=f"use one of: {', '.join(options)}")
        return text.lower()

    return parse


def boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise KbsError(f"{text!r:.80} is neither true nor false", fix="write true or false")
    return _BOOLEANS[text.lower()]


def number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (re.fullmatch("[0-9]{1,9}", text) and least <= int(text) <= most):
            raise KbsError(f"{text!r:.80} is not a whole number from {least} to {most}", fix="write one, in digits")
        return int(text)

    return parse


def masters(text: str) -> tuple[Host, ...]:
    if not (hosts := parse_hosts(text)):
        raise KbsError("a cluster needs a master", fix="name at least one host")
    return hosts


def service_range(text: str) -> IPv4Network:
    if not 12 <= (network := address_range(text)).prefixlen <= 29:
        raise KbsError(f"kube-apiserver does not accept a range the size of {network}", fix="use a /12 to a /29")
    return network


def pod_range(text: str) -> IPv4Network:
    if (network := address_range(text)).prefixlen > 24:
        raise KbsError(f"{network} is smaller than the /24 that each host gets", fix="use a wider one, such as a /16")
    return network


def address_range(text: str) -> IPv4Network:
    refuse_ipv6(text)
    address, _, bits = text.partition("/")
    first = parse_ip(address)
    matching(r".*/([12]?\d|3[0-2])", text, "an address range", "10.96.0.0/16")
    network = IPv4Network((first, int(bits)), strict=False)
    if first != network.network_address:
        raise KbsError(f"{text} does not begin at the start of its range", fix=f"write {network}")
    if any(map(network.overlaps, _UNUSABLE_RANGES)):
        raise KbsError(f"{network} holds addresses that cannot be routed", fix="use a private range")
    return network


def default_dns_ip(services: IPv4Network) -> IPv4Address:
    return services[next(offset for offset in (100, 10, 2) if offset < services.num_addresses - 1)]


def domain(text: str) -> str:
    name = text.lower().removesuffix(".")
    return matching(rf"(?=.{{1,253}}$){_LABEL}(\.{_LABEL})*", name, "a DNS domain", "cluster.local")


def plugins(text: str) -> tuple[str, ...]:
    return tuple(matching("[A-Za-z][A-Za-z0-9]*", name, "a plugin's name", "LimitRanger") for name in split_list(text))


def certificate_names(text: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(split_list(text)))
    for name in names:
        parse_address(re.sub(r"^\*\.", "any.", name))
    return names


def image(text: str) -> str:
    parse_reference(text)
    return text


def version(text: str) -> str:
    return matching(r"\d+\.\d+\.\d+(-[a-z0-9.]+)?", text.lower().removeprefix("v"), "a full version", "1.2.3")


def kubernetes_version(text: str) -> str:
    return matching(
        r"1(\.(0|[1-9]\d{0,2})){1,2}", text.lower().removeprefix("v"), "a Kubernetes version", "1.34 or 1.34.3"
    )


def address_ranges(text: str) -> tuple[IPv4Network, ...]:
    """0.0.0.0/0 is allowed here: it is how one says "all"."""
    return tuple(IPv4Network(word) if word == "0.0.0.0/0" else address_range(word) for word in split_list(text))


def link_name(text: str) -> str:
    return matching(r"[\w.*-]{1,15}", text, "an interface's name", "eth1, or ens* for any that starts so")


def repository(text: str) -> str:
    return matching(
        r"[A-Za-z0-9][\w.-]*(:\d+)?(/[a-z0-9][a-z0-9._-]*)*", text.rstrip("/"), "a repository", "hub.local/k8s"
    )


def images(text: str) -> tuple[str, ...]:
    return tuple(map(image, split_list(text)))


def lifetime(text: str) -> timedelta:
    if re.fullmatch(r"\d+ ?M", text):
        raise KbsError(f"{text:.80} may mean months or minutes", fix="write days, as in 365d, or minutes, as in 90m")
    matching(r"[1-9]\d{0,4} ?[mhd]", text.lower(), "a length of time", "365d (days), 12h (hours) or 90m (minutes)")
    return timedelta(minutes=int(text[:-1]) * {"m": 1, "h": 60, "d": 1440}[text[-1].lower()])
