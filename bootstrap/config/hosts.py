"""Hosts as the operator names them: `[user@]address-or-name[:port]`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address

from bootstrap.errors import KbsError, raise_all

MAX_HOSTS = 5000
_MAX_REPORTED = 20
_FORM = "write hosts as [user@]address-or-name[:port], such as centos@10.0.0.11"
_USER = re.compile(r"\w[\w.@\\-]{0,255}", re.ASCII)
_NAME = re.compile(r"(?=.{1,253}$)\w[\w-]*(\.\w[\w-]*)*", re.ASCII)
# The resolver reads 10.1, 010.0.0.1 and 0xa000001 as addresses, and not the ones that they resemble.
_ADDRESS_LIKE = re.compile(r"(.*\.)?(\d+|0x[\da-f]*)|(\d+\.){3}[^.]*", re.IGNORECASE)


@dataclass(frozen=True)
class Host:
    user: str | None
    address: str
    port: int | None

    def __str__(self) -> str:
        return (f"{self.user}@" if self.user else "") + self.address + (f":{self.port}" if self.port else "")

    @property
    def endpoint(self) -> str:
        """What makes two hosts the same host."""
        return self.address.lower() + ("" if self.port in (None, 22) else f":{self.port}")


def split_list(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


def literal_ip(address: str) -> IPv4Address | None:
    with suppress(ValueError):
        return IPv4Address(address)
    return None


def parse_ip(text: str) -> IPv4Address:
    refuse_ipv6(text)
    if (ip := literal_ip(text)) is None:
        raise KbsError(f"{text!r:.80} is not an IPv4 address", fix="write four numbers, 0 to 255, without leading 0s")
    if ip.is_unspecified or ip.is_multicast or ip.is_reserved:
        raise KbsError(f"{ip} cannot be the address of a machine", fix="use a unicast address, such as 10.0.0.11")
    return ip


def parse_address(text: str) -> str:
    refuse_ipv6(text)
    if not _NAME.fullmatch(text):
        raise KbsError(
            f"{text!r:.80} is not an address or a host name",
            fix="write one like 10.0.0.11 or node-1.example.com, in letters, digits, '.', '-' and '_' alone",
        )
    if _ADDRESS_LIKE.fullmatch(text):
        parse_ip(text)
    return text


def parse_host(text: str) -> Host:
    user, at, endpoint = text.rpartition("@")
    if ":" in user or "://" in text:
        raise KbsError("a host cannot hold a password or be a URL", fix=_FORM)
    if len(split_list(text)) > 1:
        raise KbsError(f"{text!r:.80} is more than one host", fix="name one host; lists go in MASTERS and NODES")
    if at and not _USER.fullmatch(user):
        raise KbsError(f"{text!r:.80} has no valid user name before '@'", fix=_FORM)
    refuse_ipv6(endpoint)
    address, colon, port = endpoint.partition(":")
    if colon and not (re.fullmatch("[0-9]{1,5}", port) and 0 < int(port) < 65536):
        raise KbsError(f"{text!r:.80} has no port from 1 to 65535 after ':'", fix=_FORM)
    if not address:
        raise KbsError(f"{text!r:.80} has no address", fix=_FORM)
    return Host(user or None, parse_address(address), int(port) if colon else None)


def parse_hosts(text: str) -> tuple[Host, ...]:
    items = split_list(text)
    check_host_count(len(items))
    hosts: dict[str, Host] = {}
    errors = []
    for item in items:
        try:
            host = parse_host(item)
        except KbsError as error:
            errors.append(error)
            continue
        if (first := hosts.setdefault(host.endpoint, host)) is not host:
            errors.append(KbsError(f"{host} repeats {first}", fix="list each host once"))
    raise_all(errors[:_MAX_REPORTED])
    return tuple(hosts.values())


def check_host_count(count: int) -> None:
    if count > MAX_HOSTS:
        raise KbsError(f"{count} hosts are over the limit of {MAX_HOSTS}", fix="split them into several clusters")


def merge_hosts(masters: Sequence[Host], nodes: Sequence[Host]) -> dict[str, Host]:
    """One host for each endpoint, masters first. Of two spellings, the one that names a user stays."""
    merged: dict[str, Host] = {}
    for host in (*masters, *nodes):
        if host.user and not merged.get(host.endpoint, host).user:
            merged[host.endpoint] = host
        merged.setdefault(host.endpoint, host)
    return merged


def refuse_ipv6(text: str) -> None:
    if text.count(":") > 1:
        raise KbsError(f"{text!r:.80}: IPv6 and dual stack are not supported", fix="use IPv4 only")
