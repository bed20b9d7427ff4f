"""How a request reaches each host: through which proxy, and trusting which authorities."""

import functools
import ssl
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from pathlib import Path
from urllib.request import getproxies

import httpx

from bootstrap.errors import KbsError


@dataclass(frozen=True, repr=False)  # A proxy's URL may hold a password.
class Route:
    proxies: Mapping[str, str] = field(default_factory=dict)
    ca_file: Path | None = None
    unverified: Collection[str] = ()


class Router(httpx.BaseTransport):
    """Decides for each request, since a redirect may lead to a host with other rules."""

    def __init__(self, route: Route) -> None:
        given = {name.lower().removesuffix("_proxy"): value for name, value in route.proxies.items() if value}
        self._route, self._proxies = route, getproxies() | given
        self._opened: list[httpx.HTTPTransport] = []

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        unverified = request.url.netloc.decode() in self._route.unverified
        verify = False if unverified else trust(self._route.ca_file)
        try:
            self._opened.append(httpx.HTTPTransport(verify=verify, proxy=self._proxy_for(request.url)))
        except ValueError, ImportError, httpx.InvalidURL:
            raise KbsError(
                "cannot use the proxy settings",
                fix="give HTTPS_PROXY, HTTP_PROXY and ALL_PROXY as http://host:port, and NO_PROXY as a list of hosts; "
                "a SOCKS proxy needs `pip install socksio`",
            ) from None
        return self._opened[-1].handle_request(request)

    def close(self) -> None:
        for transport in self._opened:
            transport.close()

    def _proxy_for(self, url: httpx.URL) -> str | None:
        proxy = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not proxy or is_proxy_bypassed(url, self._proxies.get("no", "")):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"


def is_proxy_bypassed(url: httpx.URL, no_proxy: str) -> bool:
    # urllib's matcher ignores CIDR ranges, `*.domain`, `*` among other entries, and entries that only spaces separate.
    suffixes = {entry.lstrip("*.") or "*" for entry in no_proxy.lower().replace(",", " ").split()}
    for entry in suffixes:
        with suppress(ValueError):  # The host or the entry is a name.
            if ip_address(url.host) in ip_network(entry, strict=False):
                return True
    hosts = (url.host, url.netloc.decode())
    return "*" in suffixes or any(f".{host}".endswith(f".{suffix}") for host in hosts for suffix in suffixes)


@functools.cache
def trust(ca_file: Path | None) -> ssl.SSLContext:
    """The system's authorities, or SSL_CERT_FILE's, and `ca_file`'s. httpx alone ignores a company's installed CA."""
    context = ssl.create_default_context()
    if ca_file:
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            why = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise KbsError(f"cannot be used as a CA: {why}", where=ca_file, fix="name the CA's PEM file") from error
    return context
