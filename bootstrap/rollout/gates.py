"""What a host must pass after a change before the next one is touched."""

import time
from collections.abc import Collection, Sequence

from bootstrap.cluster import health
from bootstrap.cluster.kubectl import Kubectl
from bootstrap.cluster.objects import read_nodes
from bootstrap.cluster.write_check import WriteCheck, check_api_write, find_regression
from bootstrap.components.catalog import API_SERVER, KUBELET
from bootstrap.components.model import Component
from bootstrap.errors import KbsError, raise_all
from bootstrap.events import Caution
from bootstrap.remote.fleet import ticks
from bootstrap.remote.units import last_log_lines
from bootstrap.rollout.masters import Masters
from bootstrap.rollout.watch import HostWatch

WRITE_SECONDS = 8
# Some units open their port, and only then find that they cannot work.
STEADY_SECONDS = 2
# A kubelet renews its lease every 10 s, and at once when it starts.
HEARTBEAT_SECONDS = 45
_SILENT = "its kubelet does not reach the API"


def units_gate(work: HostWatch, restarted: Sequence[Component]) -> None:
    quick = all(component.stage == "core" or component.reloads for component in restarted)
    work.wait(restarted, crashes=2, steady=0 if quick else STEADY_SECONDS)


def master_gate(work: HostWatch, baseline: WriteCheck | None = None, is_rollback: bool = False) -> None:
    """/readyz, a write and dry-run Pods, all on this master directly. A rollback needs only the write."""
    work.wait([API_SERVER], crashes=10**9)
    work.shell.say("checking that its API server takes writes")
    for _ in ticks(WRITE_SECONDS, 0.5):
        check = check_api_write(Kubectl(work.shell), work.member.name)
        if (error := check.error if is_rollback else find_regression(baseline, check)) is None:
            for warning in check.warnings:
                work.shell.events(Caution(warning))
            return
    details = [error or "", *last_log_lines(work.shell, API_SERVER.name, int(work.restarted_at))[-2:]]
    fix = "revert or correct the changed setting, then run kbs up"
    raise KbsError("kube-apiserver runs, but does not pass its gate", where=work.shell.label, details=details, fix=fix)


def node_gate(works: Sequence[HostWatch], masters: Masters, was_ready: Collection[str], seconds: float) -> None:
    """Ready is not enough: it stays true for most of a minute after a kubelet loses touch."""
    if not works:
        return
    # If this process restarted nothing, as in a resumed run, only a renewal from now on proves the kubelet.
    since = {work: work.restarted_at or work.read_clock() for work in works}
    heard_by = time.monotonic() + HEARTBEAT_SECONDS
    for _ in ticks(seconds, 0.3):
        renewed, nodes = masters.ask(lambda api: (health.renewals(api, "kube-node-lease"), read_nodes(api)), seconds)
        complaints = {}
        for work in works:
            name = work.member.name
            if renewed.get(name, 0) < since[work]:
                complaints[work] = _SILENT
            elif complaint := health.node_complaint(nodes.get(name), name in was_ready):
                complaints[work] = complaint
        if not complaints or (_SILENT in complaints.values() and time.monotonic() > heard_by):
            break
    raise_all([node_failure(work, complaint) for work, complaint in complaints.items()])


def node_failure(work: HostWatch, complaint: str) -> KbsError:
    log = last_log_lines(work.shell, KUBELET.name, int(work.restarted_at))
    return KbsError(complaint, where=work.shell.label, details=log, fix="journalctl -u kubelet on the host")
