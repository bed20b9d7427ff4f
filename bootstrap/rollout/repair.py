"""Starts and mends units on all hosts at once, ungated. Creating a cluster is this, with every unit missing.

Each host is a pipeline of its own. The one thing that it waits for is an API server, and only
before it starts the API's clients, which would otherwise back off for seconds.
"""

import threading
from collections.abc import Sequence
from dataclasses import replace

from bootstrap.cluster import objects
from bootstrap.cluster.kubectl import ApiError, Kubectl
from bootstrap.cluster.objects import Live
from bootstrap.components.addons import node_object
from bootstrap.components.catalog import API_SERVER, ETCD
from bootstrap.components.model import Unit
from bootstrap.errors import KbsError
from bootstrap.events import WHOLE, Step
from bootstrap.remote.fleet import PAUSE, Fleet
from bootstrap.remote.shell import Stopped
from bootstrap.rollout import etcd_members, gates
from bootstrap.rollout.host import HostWork
from bootstrap.rollout.masters import API_SECONDS, Masters
from bootstrap.rollout.plan import Plan
from bootstrap.rollout.record_copies import save_record

# Time for an unhealthy unit to recover once what it depends on is back.
GRACE_SECONDS = 10
# Between looks at units that no other step waits for. Each look takes processor time from their start.
RELAXED_PAUSE = 0.5


class Repair:
    def __init__(self, plan: Plan, fleet: Fleet, masters: Masters, works: Sequence[HostWork]) -> None:
        self._plan = plan
        self._fleet = fleet
        self._masters = masters
        self._works = works
        self._record = plan.cluster.record
        self._api_settled = threading.Event()
        self._api_failed = False
        self._mutex = threading.Lock()
        self._masters_to_go = sum(bool(_in_stage(work, "core")) for work in works)

    def run(self) -> None:
        live = self._plan.live
        if live is not None and self._record.restored:
            self._masters.ask(self._delete_strays, API_SECONDS)
            live = self._masters.ask(objects.read, API_SECONDS)
        if live is not None or not self._masters_to_go:
            self._create_objects(live)
        self._fleet.each(self._mend, self._works)

    def _mend(self, work: HostWork) -> None:
        stages = ("first", "core", "host", "control", "client")
        first, core, host, control, client = (_in_stage(work, stage) for stage in stages)
        parts = _Instalments(work)
        try:
            work.claim(self._plan.owner)
            work.install_packages()
            if work.plan.facts.firewalld_runs:
                # So that hosts can pass binaries on.
                parts.install(first)
            elif core:
                parts.install([*first, *core], companions=not self._plan.creates)
            else:
                parts.install(work.plan.desired.units)
            self._start(work, first)
            self._settle(work, first)
            if core:
                parts.install(core, companions=not self._plan.creates)
                self._start_core(work, core)
                parts.install([*core, *control])
                self._finish_core(work, core)
                # Other hosts' pods wait for these, so they go ahead of this host's own runtime.
                self._start(work, control)
            parts.install(work.plan.desired.units)
            self._start(work, host)
        except KbsError:
            self._master_gave_up(bool(core))
            raise
        self._await_api(work)
        self._start(work, client if core else [*control, *client])
        self._settle(work, [*host, *control, *client], RELAXED_PAUSE)
        work.shell.say("its units are running", done=True)

    def _start_core(self, work: HostWork, core: list[Unit]) -> None:
        if any(unit.component is ETCD for unit in core):
            if self._plan.creates:
                etcd_members.seed(work.shell, self._record.masters, "new")
            elif etcd_members.must_join(work, self._record):
                etcd_members.join(work, self._record, self._masters, self._plan.cluster.settings.timeout)
                core = [unit for unit in core if unit.component is not ETCD]
        self._start(work, core)

    def _finish_core(self, work: HostWork, core: list[Unit]) -> None:
        work.shell.say("waiting for etcd and its API server")
        self._settle(work, [unit for unit in core if unit.component is ETCD])
        etcd_members.unseed(work.shell)
        if self._plan.creates:
            voters = tuple(master.etcd_name for master in self._record.masters)
            save_record(work.shell, replace(self._record, voters=voters, serial=self._record.serial + 1))
        self._settle(work, [unit for unit in core if unit.component is API_SERVER])
        if work.plan.joins and self._plan.established and not self._record.restored:
            self._gate_newcomer(work)
        with self._mutex:
            if not self._api_settled.is_set():
                self._masters.prefer(work.plan.member.etcd_name)
                work.shell.say("creating the cluster's objects")
                blank = self._plan.recorded is None
                if self._record.restored:
                    self._masters.ask(self._delete_strays, API_SECONDS)
                self._create_objects(Live() if blank else self._read(work))

    def _gate_newcomer(self, work: HostWork) -> None:
        """It has no good files to go back to, and every host's proxy sends it requests by now."""
        try:
            gates.master_gate(work)
        except KbsError:
            work.shell.attempt(f"systemctl disable --now {API_SERVER.name}")
            raise

    def _delete_strays(self, kubectl: Kubectl) -> None:
        """A backup has the nodes of its own time. They go before any network daemon hears of their subnets."""
        wanted = [node_object(member, self._plan.cluster.settings) for member in self._record.members]
        for name in objects.strays(wanted, objects.read(kubectl)):
            self._fleet.events(Step(WHOLE, f"deleting the backup's node {name}"))
            objects.delete_node(kubectl, name)

    def _read(self, work: HostWork) -> Live | None:
        try:
            return objects.read(Kubectl(work.shell))
        except ApiError:
            return None

    def _create_objects(self, live: Live | None) -> None:
        """Nodes get their pod subnets before their kubelets start. The end of the rollout sees to all the rest."""
        try:
            if live is not None:
                missing = [change for change in self._plan.object_changes(live) if change.action == "create"]
                self._masters.ask(lambda kubectl: objects.carry_out(kubectl, missing), 0)
        except ApiError:
            pass  # Perhaps the very setting that the roll is about to mend.
        finally:
            self._api_settled.set()

    def _master_gave_up(self, was_awaited: bool) -> None:
        with self._mutex:
            self._masters_to_go -= was_awaited
            if was_awaited and not self._masters_to_go and not self._api_settled.is_set():
                self._api_failed = True
                self._api_settled.set()

    def _await_api(self, work: HostWork) -> None:
        if not self._api_settled.is_set():
            self._fleet.events(Step(work.shell.label, "waiting for the API", idle=True))
        while not (self._api_settled.wait(0.2) or self._fleet.stopping.is_set()):
            pass
        if self._api_failed:
            raise Stopped("no API server came up", where=work.shell.label)

    def _start(self, work: HostWork, units: Sequence[Unit]) -> None:
        work.restart([unit.component for unit in units if unit in work.plan.stopped], running=False)

    def _settle(self, work: HostWork, units: Sequence[Unit], pause: float = PAUSE) -> None:
        ailing = [unit.component for unit in units if unit in work.plan.ailing]
        # Scripts do not recover by themselves.
        work.restart([component for component in ailing if not (component.binaries or component.ports)])
        work.restart(work.still_ailing(ailing, GRACE_SECONDS))
        work.wait([unit.component for unit in units], pause=pause)


class _Instalments:
    """Puts a host's repair in place, some units at a time. Each time costs a reload of systemd."""

    def __init__(self, work: HostWork) -> None:
        self._work = work
        self._files, self._disabled = work.plan.repair_files, work.plan.disabled

    def install(self, units: Sequence[Unit], companions: bool = True) -> None:
        """Whatever of them is not yet in place."""
        paths = {file.path for unit in units for file in unit.files if companions or not file.is_companion}
        files, disabled = [c for c in self._files if c.file.path in paths], [u for u in self._disabled if u in units]
        # To undo a new master's units would stop an etcd member that votes by then.
        self._work.install(files, disabled, undoable=not self._work.plan.joins)
        self._files = tuple(change for change in self._files if change.file.path not in paths)
        self._disabled = tuple(unit for unit in self._disabled if unit not in units)


def _in_stage(work: HostWork, stage: str) -> list[Unit]:
    broken = {unit.name for unit in work.plan.stopped + work.plan.ailing}
    return [unit for unit in work.plan.desired.units if unit.name in broken and unit.component.stage == stage]
