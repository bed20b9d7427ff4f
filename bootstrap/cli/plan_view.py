"""Prints a plan."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from bootstrap.cli.options import Format
from bootstrap.cli.results import problem_data, show
from bootstrap.cluster.objects import title
from bootstrap.components.packages import packages_for
from bootstrap.errors import abridged
from bootstrap.rollout.diff import FileChange, HostPlan
from bootstrap.workflows.plan import Preview

MAX_DIFF_LINES = 16
_SIGNS = {"new": "+", "create": "+", "delete": "-", "obsolete": "-"}


def show_plan(output: Format, preview: Preview) -> None:
    data = _get_plan_data(preview)
    show(output, data, [*_format_changes(data), *_format_summary(data)])


def format_changes(preview: Preview) -> list[str]:
    """For a run that is about to make them."""
    diffs = {
        endpoint: {path: "\n".join(abridged(diff.splitlines(), MAX_DIFF_LINES)) for path, diff in by_path.items()}
        for endpoint, by_path in preview.diffs.items()
    }
    lines = _format_changes(_get_plan_data(replace(preview, diffs=diffs)))
    return ["Planned changes:", *(f"  {line}" for line in lines)]


def _get_plan_data(preview: Preview) -> dict[str, Any]:
    plan = preview.plan
    return {
        "changes": not plan.idle,
        "creates": plan.creates,
        "verification_pending": plan.cluster.record.verification_pending,
        "version": plan.cluster.versions.kubernetes,
        "hosts": [_host(host, preview.diffs[host.member.endpoint]) for host in plan.hosts if not host.idle],
        "together": [host.member.endpoint for host in plan.hosts if host.rewire or host.needs_repair],
        "in_turn": [[host.member.endpoint for host in batch] for batch in plan.batches],
        "objects": [
            {"object": title(change.wanted), "action": change.action, "fields": change.fields}
            for change in (*plan.object_changes(plan.live), *plan.manifests)
        ],
        "warnings": [
            *plan.cautions,
            *["no API server answers, so add-ons were not compared"] * (not (plan.live or plan.creates)),
        ],
        "missed": list(map(problem_data, preview.missed)),
    }


def _host(host: HostPlan, diffs: Mapping[str, str]) -> dict[str, object]:
    def file(change: FileChange) -> dict[str, str]:
        kind = "binary" if change.file.content is None else "secret" if change.file.secret else "text"
        return {
            "path": change.file.path,
            "reason": change.reason,
            "kind": kind,
            "diff": diffs.get(change.file.path, ""),
        }

    def why_restarted(name: str, inputs: Mapping[str, str]) -> str:
        started = host.facts.units[name].started_with
        changed = sorted(
            path.rpartition("/")[2] for path in {*inputs, *started} if inputs.get(path) != started.get(path)
        )
        return f"for {', '.join(changed)}" if changed else "forced"

    states = host.facts.units
    units = [
        *(("reload", unit, "for the new hosts") for unit in host.rewire),
        *(("start", unit, unit.component.complaint(states)) for unit in host.stopped),
        *(("mend", unit, unit.component.complaint(states)) for unit in host.ailing),
        *(("enable", unit, "is disabled") for unit in host.disabled if states[unit.name].file),
        *(("reload" if host.only_reloads(u) else "restart", u, why_restarted(u.name, u.inputs)) for u in host.restart),
    ]
    obsolete = [{"path": path, "reason": "obsolete", "kind": "text", "diff": ""} for path in host.obsolete]
    return {
        "host": host.member.endpoint,
        "node": host.member.name,
        "role": "master" if host.member.master else "node",
        "new": not (host.facts.installed or host.established),
        "unproven": host.unproven or not host.established,
        "packages": packages_for(host.tools, host.facts),
        "files": [*map(file, host.files), *obsolete],
        "units": [{"unit": unit.name, "action": action, "reason": reason} for action, unit, reason in units],
    }


def _format_changes(plan: dict[str, Any]) -> Iterator[str]:
    for host in plan["hosts"]:
        yield f"{host['host']} ({'new ' * host['new']}{host['role']} {host['node']})"
        yield from (f"  {line}" for line in _host_lines(host))
    if plan["objects"]:
        yield "cluster"
        for change in plan["objects"]:
            fields = f" ({', '.join(change['fields'])})" if change["fields"] else ""
            yield f"  {_SIGNS.get(change['action'], '~')} {change['object']}{fields}"
    if plan["together"]:
        yield f"All at once: {', '.join(plan['together'])}"
    if plan["in_turn"]:
        yield f"In turn, each behind its gate: {', then '.join(' + '.join(batch) for batch in plan['in_turn'])}"
    if plan["verification_pending"]:
        yield "Check the nodes, DNS and the pod network, which have not passed since the last change"


def _format_summary(plan: dict[str, Any]) -> Iterator[str]:
    yield from (f"warning: {text}" for text in plan["warnings"])
    if plan["creates"]:
        yield f"kbs up would create a Kubernetes {plan['version']} cluster."
    else:
        yield "kbs up would make these changes." if plan["changes"] else "Nothing to change."


def _host_lines(host: dict[str, Any]) -> Iterator[str]:
    if host["packages"]:
        yield f"install {', '.join(host['packages'])}"
    if host["new"]:
        binaries = [file["path"].rpartition("/")[2] for file in host["files"] if file["kind"] == "binary"]
        yield f"+ {', '.join(binaries)}"
        yield f"+ {len(host['files']) - len(binaries)} units, configs and certificates"
        yield f"start {', '.join(unit['unit'] for unit in host['units'])}"
        return
    for file in host["files"]:
        note = {"binary": "; binary", "secret": "; not shown"}.get(file["kind"], "")
        yield f"{_SIGNS.get(file['reason'], '~')} {file['path']} ({file['reason']}{note})"
        yield from (f"    {line}" for line in file["diff"].splitlines())
    yield from (f"{unit['action']} {unit['unit']} ({unit['reason']})" for unit in host["units"])
    if host["unproven"]:
        yield "check what an unfinished run left"
