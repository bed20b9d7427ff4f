"""Checks of the Node objects."""

from collections.abc import Callable, Collection, Iterator

from bootstrap.cluster import health
from bootstrap.cluster.kubectl import Object
from bootstrap.cluster.objects import CORDONED, Live
from bootstrap.cluster.record import Record
from bootstrap.errors import KbsError
from bootstrap.workflows.survey import Survey
from bootstrap.workflows.validation.hosts import find_failed_units, get_labels, get_reached_members
from bootstrap.workflows.validation.report import Check, Consequence

_CONDITION_FIXES = frozendict(
    DiskPressure="free disk space on the host; until then the kubelet evicts pods",
    MemoryPressure="free memory on the host, or move pods off it",
    PIDPressure="stop processes on the host, or move pods off it",
    NetworkUnavailable="see the log of the pod network's agent on the host",
)


def check_nodes(state: Survey, record: Record, live: Live, read_log: Callable[[str, str], list[str]]) -> Check:
    """`read_log(endpoint, unit)` returns log lines."""
    endpoints = {member: endpoint for endpoint, member in get_reached_members(state).items()}
    labels, failed_units = get_labels(state), find_failed_units(state, record)
    problems: list[KbsError] = []
    warnings, ready_count = [], 0
    for member in record.members:
        endpoint, node = endpoints.get(member), live.nodes.get(member.name)
        label = labels[endpoint] if endpoint else member.endpoint
        error = health.node_complaint(node)
        what = f"{member.name}: {error}"
        if node and not error:
            ready_count += 1
            problems += _find_ready_node_problems(node, label)
            if node["spec"].get("unschedulable") and CORDONED not in node["metadata"].get("annotations", {}):
                warnings.append(f"the node {member.name} is cordoned")
        elif endpoint is None or endpoint in failed_units:
            problems.append(Consequence(what, "units" if endpoint else "hosts", label))
        elif state.settings.network_plugin == "none" and "NetworkPluginNotReady" in error:
            problems.append(KbsError(what, where=label, fix="install a network add-on"))
        else:
            fix = "see journalctl -u kubelet -u containerd on the host" if node else "kbs up"
            problems.append(KbsError(what, where=label, details=read_log(endpoint, "kubelet"), fix=fix))
    problems += _find_foreign_nodes(record, live.nodes.keys())
    summary = f"{ready_count} of {len(record.members)} Ready"
    return Check("nodes", summary, tuple(problems), ready_count > 0, tuple(warnings))


def _find_ready_node_problems(node: Object, label: str) -> Iterator[KbsError]:
    name = node["metadata"]["name"]
    for condition in node["status"]["conditions"]:
        if condition["status"] == "True" and (fix := _CONDITION_FIXES.get(condition["type"])):
            yield KbsError(f"{name} has the condition {condition['type']}", where=label, fix=fix)
    if CORDONED in node["metadata"].get("annotations", {}):
        what = f"{name} was cordoned by a run that was interrupted or is in progress"
        yield KbsError(what, where=label, fix="run that command again, or kbs up to uncordon it")


def _find_foreign_nodes(record: Record, node_names: Collection[str]) -> Iterator[KbsError]:
    member_names = {member.name for member in record.members}
    for member in record.retired:
        if member.name in node_names and member.name not in member_names:
            what = f"was removed without being cleaned, and has registered again as the node {member.name}"
            yield KbsError(what, where=member.endpoint, fix=f"kbs remove {member.endpoint}")
