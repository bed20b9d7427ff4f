"""Opens verified Fabric connections, through shared jump hosts where the route has any."""

import logging
import math
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from fabric import Config, Connection
from paramiko import ChannelException, SSHException, Transport
from paramiko.common import OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED
from paramiko.ssh_exception import IncompatiblePeer

from bootstrap.config.hosts import parse_host
from bootstrap.config.settings import Settings
from bootstrap.errors import KbsError
from bootstrap.remote.host_keys import HostKeyVerifier
from bootstrap.remote.link import CommandLink, Link
from bootstrap.remote.login import Login
from bootstrap.remote.operator import Operator
from bootstrap.remote.ssh_config import Route, resolve

RETRY_PAUSES = (0.3, 1, 3)
MOST_JUMPS = 8
# Long enough that hosts which wait for a dead jump host share one attempt at it.
JUMP_RETRY_SECONDS = 2

# paramiko logs tracebacks for errors that it raises as well.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
logging.getLogger("paramiko").propagate = False


class Unreachable(KbsError):
    """The host is off, cut off or frozen. The other hosts may still be served."""


class Dialer:
    def __init__(self, settings: Settings, operator: Operator) -> None:
        self._settings = settings
        self._operator = operator
        self._jumps: dict[tuple[str, ...], Connection] = {}
        self._failed_jumps: dict[tuple[str, ...], tuple[KbsError, float]] = {}
        self._jumping = threading.RLock()
        self._retrying = threading.RLock()

    def route(self, destination: str) -> Route:
        route = self._resolve(destination)
        jump = self._settings.ssh_jump_host
        # The jump host may be one of the cluster's own.
        if jump and jump.endpoint != parse_host(destination).endpoint:
            return replace(route, jumps=(str(jump),), proxy_command="")
        return route

    def _resolve(self, destination: str) -> Route:
        return resolve(destination, self._settings.ssh_config, self._settings.ssh_known_hosts)

    def open(self, route: Route, depth: int = 0) -> Connection:
        """Retries a host that drops the handshake, which is how a busy sshd sheds load.

        Retries go one at a time, since a ProxyCommand may lead them all through the same sshd.
        """
        pauses = list(RETRY_PAUSES)
        while True:
            with self._retrying if route.proxy_command and len(pauses) < len(RETRY_PAUSES) else nullcontext():
                link = self._link(route, depth)
                try:
                    return self._handshake(route, link)
                except KbsError:
                    link.close()
                    raise
                except IncompatiblePeer as error:
                    fix = "allow AES, curve25519 or ECDH, and SHA-2 in its sshd and in your ssh config"
                    raise KbsError(str(error), where=route.label, fix=fix) from None
                except (SSHException, EOFError, OSError) as error:
                    link.close()
                    if not pauses or isinstance(error.__context__, TimeoutError):
                        raise _unreachable(route, _handshake_trouble(route, error), link.last_words()) from None
            time.sleep(pauses.pop(0))

    def _link(self, route: Route, depth: int) -> Link:
        target = (route.hostname, route.port)
        try:
            if route.jumps:
                transport = self._jump(route.jumps, depth + 1).transport
                return Link(transport.open_channel("direct-tcpip", target, ("", 0), timeout=route.connect_timeout))
            if route.proxy_command:
                return CommandLink(route.proxy_command)
            link = socket.create_connection(target, route.connect_timeout)
        except ChannelException as error:
            if error.code == OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED:
                fix = "check AllowTcpForwarding and PermitOpen in the jump host's sshd"
                raise Unreachable(f"{route.jumps[-1]} may not forward to it", where=route.label, fix=fix) from None
            raise _unreachable(route, f"the jump host says: {error.text}") from None
        except (SSHException, EOFError, OSError) as error:
            raise _unreachable(route, error) from None
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return Link(link)

    def _jump(self, chain: tuple[str, ...], depth: int) -> Connection:
        if depth > MOST_JUMPS:
            raise KbsError("the jump hosts form a loop", where=chain[-1], fix="set ProxyJump none for this one")
        with self._jumping:
            if chain in self._failed_jumps and time.monotonic() < self._failed_jumps[chain][1]:
                raise self._failed_jumps[chain][0]
            if chain not in self._jumps or not self._jumps[chain].is_connected:
                route = self._resolve(chain[-1])
                try:
                    self._jumps[chain] = self.open(replace(route, jumps=chain[:-1] or route.jumps), depth)
                except KbsError as error:
                    # Only a host that is away may come back; a wrong password tried again could lock the account.
                    pause = JUMP_RETRY_SECONDS if isinstance(error, Unreachable) else math.inf
                    self._failed_jumps[chain] = (error, time.monotonic() + pause)
                    raise
            return self._jumps[chain]

    def _handshake(self, route: Route, link: Link) -> Connection:
        verifier = HostKeyVerifier(route, None if route.jumps or route.proxy_command else link.getpeername()[0])

        def make_transport(sock: Any, **options: Any) -> Transport:
            transport = Transport(sock, **options)
            choices = transport.get_security_options()
            choices.key_types = verifier.order_algorithms(choices.key_types)
            for kind, allowed in route.algorithms.items():
                setattr(choices, kind, [name for name in getattr(choices, kind) if name in allowed])
            # GCM needs no separate MAC pass, which about doubles upload speed.
            choices.ciphers = sorted(choices.ciphers, key=lambda name: "gcm" not in name)
            return transport

        options = {
            "sock": link,
            "transport_factory": make_transport,
            "auth_strategy": Login(route, self._operator, self.login_password),
            "banner_timeout": route.connect_timeout,
            "channel_timeout": 30,
        }
        # A Config of its own, as each Connection rebuilds the one that it is given.
        connection = Connection(route.hostname, route.user, route.port, Config(lazy=True), False, connect_timeout=30)
        connection.connect_kwargs = options
        connection.client.set_missing_host_key_policy(verifier)
        try:
            connection.open()
        except BaseException:
            connection.client.close()
            raise
        return connection

    def login_password(self) -> str | None:
        return self._settings.ssh_password or self._operator.secret("SSH password")

    def sudo_password(self) -> str | None:
        return self._settings.sudo_password or self._operator.secret("sudo password on the hosts")

    def clear_failed_jumps(self) -> None:
        self._failed_jumps.clear()

    def close(self) -> None:
        for jump in reversed(self._jumps.values()):
            jump.close()


def _handshake_trouble(route: Route, error: Exception) -> object:
    if isinstance(error.__context__, TimeoutError):
        return f"no SSH greeting in {route.connect_timeout} s"
    return "" if "protocol banner" in str(error) else error


def _unreachable(route: Route, cause: object, details: Sequence[str] = ()) -> Unreachable:
    reason = getattr(cause, "strerror", None) or str(cause) or "it closed the connection"
    fix = f"check that it is on, and that sshd listens on {route.hostname} port {route.port}"
    return Unreachable(f"cannot connect: {reason}", where=route.label, details=details, fix=fix)
