"""Changes running hosts one batch at a time behind their gates, and puts them back if one fails."""

from collections.abc import Sequence
from itertools import batched

from bootstrap.cluster.health import node_complaint
from bootstrap.cluster.kubectl import Kubectl
from bootstrap.cluster.write_check import WriteCheck, check_api_write
from bootstrap.components.catalog import API_SERVER, CONTAINERD, ETCD, KUBELET
from bootstrap.components.model import Component
from bootstrap.errors import KbsError, Problems
from bootstrap.remote.fleet import Fleet
from bootstrap.rollout import gates
from bootstrap.rollout.containerd_shims import restart_pods_on_unsupported_shims
from bootstrap.rollout.data_path_check import DataPathCheck
from bootstrap.rollout.diff import is_stale
from bootstrap.rollout.drain import Drain
from bootstrap.rollout.etcd_alarms import is_out_of_space
from bootstrap.rollout.etcd_members import guard_quorum
from bootstrap.rollout.host import HostWork
from bootstrap.rollout.image_pull_check import ImagePullCheck
from bootstrap.rollout.masters import Masters
from bootstrap.rollout.plan import Plan, describe_kept_changes


class Roll:
    def __init__(self, plan: Plan, fleet: Fleet, masters: Masters, drain: Drain, works: Sequence[HostWork]) -> None:
        """`works` are in the order of the plan's batches."""
        self._plan = plan
        self._works = {work.member: work for work in works}
        self.data_path = DataPathCheck(plan, fleet, masters, works)
        self._image_pulls = ImagePullCheck(plan, masters, works)
        self._is_read_only = False
        """A full etcd stores no test write and no lease until every member has the larger quota."""
        self._drain = drain
        self._to_drain = {host.member.name for host in plan.drained}
        self._fleet = fleet
        self._masters = masters
        self._settings = plan.cluster.settings
        nodes = plan.live.nodes if plan.live else {}
        self._was_ready = {name for name, node in nodes.items() if not node_complaint(node)}

    def run(self) -> None:
        self._is_read_only = bool(self._plan.batches) and is_out_of_space(self._masters)
        self.data_path.take_baseline()
        self._image_pulls.take_baseline()
        for batch in self._plan.batches:
            works = {host.member.name: self._works[host.member] for host in batch}
            for names in self._drain.split_batch(list(works)) if self._to_drain & works.keys() else [list(works)]:
                self._change_batch([works[name] for name in names])
        self.data_path.check_all()

    def _change_batch(self, batch: Sequence[HostWork]) -> None:
        if drained := [work.member.name for work in batch if work.member.name in self._to_drain]:
            # Sent first, so that the nodes are out of use for less time.
            self._fleet.each(lambda work: work.upload(work.plan.roll_files), batch)
            self._drain.empty(drained)
        at_stake = self._fleet.each(self._change, batch)
        self._gate_nodes(batch, at_stake, self._was_ready | self._get_interrupted_nodes(batch))
        self._fleet.each(lambda work: restart_pods_on_unsupported_shims(work, self._plan.cluster.record), batch)
        runtime_changed = [
            work
            for work, units in zip(batch, at_stake, strict=True)
            if CONTAINERD in units or work.plan.replaces_auxiliary_binaries
        ]
        self.data_path.check_batch(batch, runtime_changed)
        self._image_pulls.check_batch(batch)
        self._uncordon(batch)
        for work in batch:
            work.shell.say("passed its gate", done=True)

    def _get_interrupted_nodes(self, batch: Sequence[HostWork]) -> set[str]:
        """Their state at the start is the result of the change, so it is no baseline."""
        has_network = self._settings.network_plugin != "none"
        return {work.member.name for work in batch if work.plan.unproven and has_network}

    def _uncordon(self, batch: Sequence[HostWork]) -> None:
        if self._to_drain:
            self._drain.uncordon([work.member.name for work in batch])

    def _change(self, work: HostWork) -> list[Component]:
        """Gives the units whose health is at stake."""
        plan, due = work.plan, work.plan.restart
        if plan.ailing and due and not plan.forced:
            units = work.read(unit.component for unit in due)
            due = tuple(unit for unit in due if is_stale(unit, units))
        restarted = [unit.component for unit in due if not plan.only_reloads(unit)]
        work.upload(plan.roll_files)
        self._guard(work, restarted)
        baseline = self._take_write_baseline(work, restarted)
        work.install(plan.roll_files)
        work.reload([unit.component for unit in due if plan.only_reloads(unit)])
        work.restart(restarted)
        gates.units_gate(work, [unit.component for unit in due])
        current = [unit.component for unit in plan.desired.units if unit not in plan.held_back]
        at_stake = current if plan.needs_gate else restarted
        self._gate_master(work, at_stake, baseline)
        return at_stake

    def _take_write_baseline(self, work: HostWork, restarted: Sequence[Component]) -> WriteCheck | None:
        """From this master if it has no uncommitted change, and otherwise from one that has none."""
        if not work.member.master or not (work.plan.needs_gate or _includes_core(restarted)):
            return None
        for host in (work.plan, *self._plan.hosts):
            if host.member.master and not (host.needs_gate or API_SERVER.complaint(host.facts.units)):
                return check_api_write(Kubectl(self._fleet.shells[host.member.endpoint]), host.member.name)
        return None

    def _guard(self, work: HostWork, restarted: Sequence[Component]) -> None:
        if ETCD in restarted:
            guard_quorum(self._fleet, self._masters, work.plan.member)

    def _gate_master(
        self,
        work: HostWork,
        at_stake: Sequence[Component],
        baseline: WriteCheck | None = None,
        is_rollback: bool = False,
    ) -> None:
        if _includes_core(at_stake) and not self._is_read_only:
            gates.master_gate(work, baseline, is_rollback)
            self._masters.prefer(work.plan.member.etcd_name)

    def _gate_nodes(
        self, batch: Sequence[HostWork], at_stake: Sequence[Sequence[Component]], must_be_ready: set[str]
    ) -> None:
        works = [
            work for work, units in zip(batch, at_stake, strict=True) if KUBELET in units and not self._is_read_only
        ]
        gates.node_gate(works, self._masters, must_be_ready, self._settings.timeout)

    def undo(self, works: Sequence[HostWork], cause: KbsError) -> KbsError:
        """`works` come in the order that they were changed in. Gives the error to report."""
        changed = [work for work in reversed(works) if work.changed]
        failed = {error.where for error in cause.causes()}
        changed.sort(key=lambda work: (not work.plan.member.master, work.shell.label not in failed))
        # Masters first, as a node's gate needs a working API.
        masters = [[work] for work in changed if work.plan.member.master]
        nodes, size = changed[len(masters) :], self._settings.node_batch_size
        errors: list[KbsError] = []
        for batch in (*masters, *map(list, batched(nodes, size, strict=False))):
            try:
                self._gate_nodes(batch, self._fleet.each(self._put_back, batch), self._was_ready)
                self._fleet.each(HostWork.prove, batch)
                self._uncordon(batch)
            except KbsError as error:
                errors.append(error)
                # To restart more masters while this one is ill could take the whole API down.
                if batch in masters:
                    break
        return Problems([cause, *errors, *self._outcome(changed)])

    def _put_back(self, work: HostWork) -> list[Component]:
        stale = work.put_back()
        self._guard(work, stale)
        work.restart(stale)
        gates.units_gate(work, stale)
        self._gate_master(work, stale, is_rollback=True)
        restart_pods_on_unsupported_shims(work, self._plan.cluster.record, is_rollback=True)
        work.shell.say("is back as it was, and healthy", done=True)
        return stale

    def _outcome(self, changed: Sequence[HostWork]) -> list[KbsError]:
        if not changed:
            return []
        if left := ", ".join(work.shell.label for work in changed if work.changed):
            return [KbsError(f"the undo did not finish on {left}", fix="put the config back, and run kbs up")]
        undone = ", ".join(work.shell.label for work in changed)
        return [KbsError(f"the change was undone on {undone}, healthy again; {describe_kept_changes(self._plan)}")]


def _includes_core(components: Sequence[Component]) -> bool:
    return any(component.stage == "core" for component in components)
