"""Checks a change to the runtime or the pod network against a baseline, so that only what it breaks rolls it back."""

import time
from collections.abc import Collection, Sequence

from bootstrap.cluster import data_path, health
from bootstrap.cluster.data_path import DataPathError, Target
from bootstrap.cluster.kubectl import Object
from bootstrap.cluster.objects import read_nodes
from bootstrap.components.addons import DNS_DEPLOYMENT
from bootstrap.errors import KbsError, raise_all
from bootstrap.events import WHOLE, Caution, Step
from bootstrap.remote.fleet import Fleet
from bootstrap.remote.shell import Shell
from bootstrap.rollout.diff import HostPlan
from bootstrap.rollout.host import HostWork
from bootstrap.rollout.masters import API_SECONDS, Masters
from bootstrap.rollout.plan import Plan

# A check after the change may take this many times as long as a baseline that passed.
SLOW_HOST_FACTOR = 5


class DataPathCheck:
    def __init__(self, plan: Plan, fleet: Fleet, masters: Masters, works: Sequence[HostWork]) -> None:
        """`works` are in the order of the rollout."""
        self._plan = plan
        self._fleet = fleet
        self._masters = masters
        self._works = [work for work in works if work.plan.changes_data_path]
        self._ready = {name for name, node in plan.live.nodes.items() if _is_ready(node)} if plan.live else set()
        # CoreDNS is created or repaired only at the end of the rollout.
        dns_is_down = plan.live and health.deployment_complaint(plan.live.others.get(DNS_DEPLOYMENT))
        self._with_dns = plan.cluster.settings.enable_dns and not dns_is_down
        self._min_timeout = 0
        self._known_faults: set[tuple[str, str]] = set()
        """Pairs of a host's label and a part of the check that failed before the change."""
        self._measured: set[Shell] = set()
        self._ring: list[Target] = []
        self._has_checked_first = False
        self.deferred = [work for work in self._works if self._is_deferred(work)]
        """Hosts whose network can be judged only after the commit."""

    def _is_deferred(self, work: HostWork) -> bool:
        """Without a baseline or a rollback, a failure here would only keep the rest of the cluster from recovering."""
        return bool(self._plan.moved) or (work.plan.needs_gate and not self._plan.undoable)

    def take_baseline_before_repair(self) -> None:
        """For healthy hosts that get new units in the repair, as all do when one master grows to several."""
        gaining = [work for work in self._works if work not in self.deferred and _only_gains_units(work.plan)]
        if self._plan.live and gaining:
            self._measure(self._get_ring(gaining))

    def take_baseline(self) -> None:
        checked = [work for work in self._works if work not in self.deferred]
        self._ring = self._get_ring(checked)
        changed = {work.shell for work in checked if work.plan.needs_gate} - self._measured
        self._measure([target for target in self._ring if target.shell not in changed | self._measured])
        # A host that is already changed has no baseline, but a fault of every other host is not its own.
        for part in data_path.NETWORK_PARTS:
            if self._measured and all((shell.label, part) in self._known_faults for shell in self._measured):
                self._known_faults |= {(shell.label, part) for shell in changed}

    def _get_ring(self, works: Sequence[HostWork]) -> list[Target]:
        targets = self._get_targets(works)
        return targets + self._get_peers(works)[:1] if len(targets) == 1 else targets

    def _measure(self, targets: Sequence[Target]) -> None:
        if not targets:
            return
        self._fleet.events(Step(WHOLE, "checking the pod network before the change"))
        started_at, errors = time.monotonic(), self._run(targets)
        if not errors:
            self._min_timeout = max(self._min_timeout, int((time.monotonic() - started_at) * SLOW_HOST_FACTOR))
        raise_all([error for error in errors if not isinstance(error, DataPathError)])
        self._measured |= {target.shell for target in targets}
        for error in errors:
            if isinstance(error, DataPathError):
                self._known_faults |= error.faults
                self._fleet.events(Caution(f"{error.where}: before any change, {error.what}"))

    def check_batch(self, batch: Sequence[HostWork], runtime_changed: Collection[HostWork]) -> None:
        """Check the first changed host in full. On later ones, a new runtime must start a pod."""
        shells = {work.shell for work in batch}
        first = next((index for index, target in enumerate(self._ring) if target.shell in shells), None)
        pair: list[Target] = []
        if first is not None and not self._has_checked_first:
            self._has_checked_first = True
            pair = (self._ring[first:] + self._ring[:first])[:2]
            self._raise_regressions(self._run(pair))
        others = [work for work in runtime_changed if work.shell not in {target.shell for target in pair}]
        if targets := self._get_targets(others):
            settings = self._plan.cluster.settings
            self._raise_regressions(data_path.start_failures(self._fleet, targets, settings, self._min_timeout))

    def check_all(self) -> None:
        if len(self._ring) > 1 and len(self._works) > 1:
            self._fleet.events(Step(WHOLE, "checking the pod network on the changed hosts"))
            self._raise_regressions(self._run(self._ring))
        if not self._with_dns and self._plan.cluster.settings.enable_dns:
            self.deferred = self._works

    def _run(self, targets: Sequence[Target]) -> list[KbsError]:
        return data_path.check(self._fleet, targets, self._plan.cluster.settings, self._min_timeout, self._with_dns)[1]

    def _raise_regressions(self, errors: Sequence[KbsError]) -> None:
        raise_all([e for e in errors if not (isinstance(e, DataPathError) and e.is_explained_by(self._known_faults))])

    def _get_targets(self, works: Sequence[HostWork]) -> list[Target]:
        """A node that has not been Ready may have no pod network to start a pod on."""
        nodes = self._masters.ask(read_nodes, API_SECONDS) if works else {}
        return [
            Target(work.shell, self._plan.cluster.images.pause, nodes[name])
            for work in works
            if (name := work.member.name) in nodes and (name in self._ready or _is_ready(nodes[name]))
        ]

    def _get_peers(self, works: Sequence[HostWork]) -> list[Target]:
        """Unchanged hosts, so that a change to a single host is checked across hosts too."""
        names, live = {work.member.name for work in works}, self._plan.live
        return [
            Target(self._fleet.shells[member.endpoint], self._plan.cluster.images.pause, live.nodes[member.name])
            for member in self._plan.cluster.record.members
            if live and member.name in self._ready - names and member.endpoint in self._fleet.shells
        ]


def _is_ready(node: Object) -> bool:
    return not health.node_complaint(node)


def _only_gains_units(host: HostPlan) -> bool:
    is_healthy = not host.ailing and not any(host.facts.units[unit.name].file for unit in host.stopped)
    return host.needs_gate and not host.unproven and is_healthy
