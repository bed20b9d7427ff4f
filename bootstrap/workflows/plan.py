"""`kbs plan`: what `up` would do, with the diff of each file that may be shown."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from bootstrap.config.hosts import Host
from bootstrap.errors import KbsError
from bootstrap.redact import redact
from bootstrap.remote.shell import Shell
from bootstrap.remote.transfer import read_files
from bootstrap.rollout.diff import HostPlan
from bootstrap.rollout.plan import Plan
from bootstrap.workflows.prepare import Intent, prepare
from bootstrap.workflows.survey import Run, Survey, reach, survey


@dataclass(frozen=True)
class Preview:
    plan: Plan
    diffs: Mapping[str, Mapping[str, str]]
    """By endpoint, then by path."""
    missed: tuple[KbsError, ...]


def plan(run: Run, scope: Collection[Host] | None = None) -> Preview:
    with survey(run, reach(run.settings, scope)) as found:
        return preview(found, prepare(found, Intent(scope, allow_revert=True)).plan)


def preview(found: Survey, planned: Plan) -> Preview:
    shells = found.fleet.shells
    diffs = found.fleet.each(lambda host: _diffs(host, shells[host.member.endpoint]), planned.hosts)
    by_host = {host.member.endpoint: diff for host, diff in zip(planned.hosts, diffs, strict=True)}
    return Preview(planned, by_host, tuple(found.missed.values()))


def _diffs(host: HostPlan, shell: Shell) -> dict[str, str]:
    if not host.facts.installed:
        return {}
    files = [change.file for change in host.files]
    shown = {file.path: file.content.decode() for file in files if file.content is not None and not file.secret}
    present = read_files(shell, list(shown))
    return {path: unified(path, present.get(path, ""), new) for path, new in shown.items()}


def unified(path: str, old: str, new: str) -> str:
    lines = difflib.unified_diff(
        old.splitlines(), new.splitlines(), f"{path} (now)", f"{path} (wanted)", n=2, lineterm=""
    )
    return "\n".join(map(redact, lines))
