"""Proves the pod network: pod to pod across hosts, a Service and a DNS lookup.

The pods are static, so no admission plugin can stop them, and they run the pause image, which every
host has. The host's own tools do the talking, from inside each pod's network namespace.
"""

import base64
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from bootstrap.cluster.kubectl import Object
from bootstrap.cluster.layout import CFG
from bootstrap.config.settings import Settings
from bootstrap.errors import KbsError
from bootstrap.events import Caution
from bootstrap.remote.fleet import MOST_AT_ONCE, Fleet, failures
from bootstrap.remote.shell import Shell
from bootstrap.remote.units import last_log_lines
from bootstrap.templates import render, script

ECHO_PORT = 8080
START_SECONDS = 45
TALK_SECONDS = 12
POD_LIFETIME = 600
START, POD, SERVICE, DNS = "start", "pod", "service", "dns"
NETWORK_PARTS = (POD, SERVICE, DNS)
SKIP_REASONS = frozendict(full="has no room for a test pod", disabled="has no staticPodPath directory for a test pod")
"""By the output of create-static-pod.sh."""


class DataPathError(KbsError):
    """A test pod did not start, or did not reach something."""

    def __init__(
        self, what: str, *, where: str, parts: Collection[str], peer: str = "", details: Sequence[str] = (), fix: str
    ) -> None:
        super().__init__(what, where=where, details=details, fix=fix)
        self.parts = frozenset(parts)
        self.peer = peer or where

    @property
    def faults(self) -> set[tuple[str, str]]:
        """Pairs of a host's label and a part. Either end may be the cause of a failure between two pods."""
        return {(label, part) for part in self.parts for label in self._get_labels(part)}

    def is_explained_by(self, known_faults: Collection[tuple[str, str]]) -> bool:
        """A host that could start no pod has no baseline for the other parts."""
        return all(
            any((label, known) in known_faults for label in self._get_labels(part) for known in (part, START))
            for part in self.parts
        )

    def _get_labels(self, part: str) -> tuple[str, ...]:
        return (self.where, self.peer) if part == POD else (self.where,)


@dataclass(frozen=True)
class Target:
    shell: Shell
    pause_image: str
    node: Object


@dataclass(frozen=True)
class _Pod:
    shell: Shell
    pid: str
    address: str


def dns_query(name: str) -> bytes:
    """A recursive question for the A record of `name`."""
    labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))
    return b"kb\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00" + labels + b"\x00\x00\x01\x00\x01"


def lookup_script(settings: Settings) -> str:
    """Succeeds where the cluster's DNS gives the right address for the API's Service."""
    query = base64.b64encode(dns_query(f"kubernetes.default.svc.{settings.dns_domain}")).decode()
    answer = f"0004{settings.service_range[1].packed.hex()}"
    return script("checks/lookup.sh", SERVER=settings.dns_server_ip, QUERY=query, ANSWER=answer)


def check(
    fleet: Fleet, targets: Sequence[Target], settings: Settings, min_timeout: int = 0, with_dns: bool = True
) -> tuple[int, list[KbsError]]:
    """Gives the number of hosts that had room for a pod, and the failures among them.

    `min_timeout` extends the timeout of each step, up to PROCESS_CHECK_TIMEOUT.
    """
    timeout = min(max(TALK_SECONDS, min_timeout), settings.timeout)
    with _test_pods(fleet, targets, settings, min_timeout) as started:
        pods = [pod for pod in started if isinstance(pod, _Pod)]
        # In a ring every host both sends and receives, at a cost that grows only linearly.
        pairs = zip(pods, pods[1:] + pods[:1], strict=True)
        talked = fleet.attempt_each(lambda pair: _talk(*pair, settings, timeout, with_dns), pairs)
        return len(targets) - started.count(None), failures([*started, *talked])


def start_failures(fleet: Fleet, targets: Sequence[Target], settings: Settings, min_timeout: int) -> list[KbsError]:
    with _test_pods(fleet, targets, settings, min_timeout) as started:
        return failures(started)


@contextmanager
def _test_pods(
    fleet: Fleet, targets: Sequence[Target], settings: Settings, min_timeout: int
) -> Iterator[list[_Pod | KbsError | None]]:
    name = f"kbs-check-{secrets.token_hex(3)}"
    # The first pod must last until the last has started and talked.
    timeout = min(max(START_SECONDS, min_timeout), settings.timeout)
    lifetime = POD_LIFETIME + len(targets) // MOST_AT_ONCE * 2 * timeout
    try:
        yield fleet.attempt_each(lambda target: _start(target, name, lifetime, timeout), targets)
    finally:
        with suppress(KbsError):
            stop = f"systemctl start {name} || true; systemctl stop --no-block {name}.timer {name}-echo.service"
            fleet.each(lambda target: target.shell.attempt(stop), targets)


def _start(target: Target, name: str, lifetime: int, timeout: int) -> _Pod | None:
    shell = target.shell
    shell.say("starting a test pod")
    start = script(
        "checks/create-static-pod.sh",
        "checks/start-pod.sh",
        NAME=name,
        MANIFEST=render("checks/static-pod.json", name=name, image=target.pause_image),
        KUBELET_CONFIG=f"{CFG}/kubelet-config.yaml",
        PORT=ECHO_PORT,
        MAX_PODS=int(target.node["status"]["allocatable"]["pods"]),
        PATIENCE=timeout,
        LIFETIME=lifetime,
    )
    result = shell.attempt(start, timeout=timeout + 30)
    if not result.ok:
        details = [*result.last_words, *last_log_lines(shell, "kubelet")]
        what = f"kubelet did not start a test pod in {timeout} s"
        fix = "journalctl -u kubelet -u containerd on the host shows the cause"
        raise DataPathError(what, where=shell.label, parts=[START], details=details, fix=fix)
    if reason := SKIP_REASONS.get(result.out.strip()):
        shell.events(Caution(f"{shell.label} {reason}, so its network was not tried"))
        return None
    pid, address = result.out.split()
    return _Pod(shell, pid, address)


def get_network_advice(settings: Settings) -> str:
    if settings.network_plugin != "flannel":
        return "check that the firewalls on and between the hosts pass pod addresses"
    return (
        f"allow UDP port {settings.flannel_port} between the hosts (VMware NSX drops 8472: set FLANNEL_PORT for a new"
        " cluster), and install ethtool, with which kbs runs ethtool -K flannel.1 tx-checksum-ip-generic off"
    )


def _talk(pod: _Pod, peer: _Pod, settings: Settings, timeout: int, with_dns: bool) -> None:
    api, name = settings.service_range[1], f"kubernetes.default.svc.{settings.dns_domain}"
    talk = script(
        "checks/from-pod.sh",
        PID=pod.pid,
        PEER=peer.address if peer is not pod else "",
        PORT=ECHO_PORT,
        API_SERVICE=api,
        LOOKUP=lookup_script(settings) if settings.enable_dns and with_dns else "",
        DOMAIN=settings.dns_domain,
        PATIENCE=timeout,
    )
    meanings = {
        POD: f"cannot talk to the pod {peer.address} on {peer.shell.label}",
        SERVICE: f"cannot reach the Service kubernetes at {api}:443",
        DNS: f"cannot resolve {name}, which CoreDNS serves at {settings.dns_server_ip}",
    }
    output = pod.shell.run(talk, doing="check the pod network", timeout=timeout + 60).splitlines()
    if failed := [part for part in meanings if part in output]:
        what = "a pod here " + "; ".join(meanings[part] for part in failed)
        details = [line for line in output if line not in meanings] if DNS in failed else []
        fix = f"if the config was changed, revert that and run kbs up; otherwise {get_network_advice(settings)}"
        raise DataPathError(what, where=pod.shell.label, parts=failed, peer=peer.shell.label, details=details, fix=fix)
