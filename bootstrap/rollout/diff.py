"""What one host has, set against what it should have."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from bootstrap.cluster import layout
from bootstrap.cluster.record import Member
from bootstrap.components.desired import Desired
from bootstrap.components.model import File, Site, Unit, text_file, unit_path
from bootstrap.components.packages import missing_tools
from bootstrap.components.protection import Protection
from bootstrap.remote.facts import Facts
from bootstrap.remote.units import Units

_REGISTRIES = f"{layout.CFG}/registries/"
PULL_CONFIGURATION = (
    _REGISTRIES,
    *(f"{layout.CFG}/{name}" for name in ("containerd-config.toml", "containerd-proxy.env", "registry-ca/")),
)


@dataclass(frozen=True)
class FileChange:
    file: File
    reason: Literal["new", "changed", "edited on the host", "deleted on the host", "wrong mode"]
    worth_keeping: bool
    """Whether an undo should put the present file back."""


@dataclass(frozen=True)
class HostPlan:
    desired: Desired
    tools: tuple[str, ...]
    """Commands that the host lacks, to be installed from its packages."""
    stopped: tuple[Unit, ...]
    ailing: tuple[Unit, ...]
    """Running but unhealthy. They get a little time, and then a restart."""
    disabled: tuple[Unit, ...]
    repair_files: tuple[FileChange, ...]
    rewire: tuple[Unit, ...]
    """Units that only need to learn of new hosts. They reload everywhere at once, before those hosts start."""
    rewire_files: tuple[FileChange, ...]
    restart: tuple[Unit, ...]
    roll_files: tuple[FileChange, ...]
    obsolete: tuple[str, ...]
    forced: bool
    held_back: tuple[Unit, ...] = ()
    """Their restart is left to a later rollout."""

    @property
    def member(self) -> Member:
        return self.desired.site.member

    @property
    def facts(self) -> Facts:
        return self.desired.site.facts

    @property
    def established(self) -> bool:
        return layout.PROVEN in self.facts.present

    @property
    def joins(self) -> bool:
        return joins(self.desired.site)

    @property
    def unproven(self) -> bool:
        return layout.UNDO in self.facts.present

    @property
    def needs_repair(self) -> bool:
        return bool(self.tools or self.stopped or self.ailing or self.disabled)

    @property
    def needs_gate(self) -> bool:
        """Whether it has, or gets in the repair, files that no gate has passed."""
        return self.unproven or (self.established and bool(self.repair_files))

    @property
    def needs_roll(self) -> bool:
        return bool(self.restart or self.roll_files or self.needs_gate)

    @property
    def idle(self) -> bool:
        return self.established and not (self.needs_repair or self.rewire or self.needs_roll or self.obsolete)

    @property
    def reloads_firewall(self) -> bool:
        """False in a host's first rollout, which preflight covers."""
        run = (*self.stopped, *self.ailing, *self.rewire, *self.restart)
        return self.established and any(isinstance(unit.component, Protection) for unit in run)

    def only_reloads(self, unit: Unit) -> bool:
        return _can_reload(unit, self.facts.units) and not self.forced

    def core_only(self) -> HostPlan:
        """With a roll of etcd and the API server alone."""
        paths = {file.path for unit in self.desired.units if unit.component.stage == "core" for file in unit.files}
        restart = tuple(unit for unit in self.restart if unit.component.stage == "core")
        files = tuple(change for change in self.roll_files if change.file.path in paths)
        held_back = tuple(unit for unit in self.restart if unit not in restart)
        return replace(self, restart=restart, roll_files=files, obsolete=(), held_back=held_back)

    @property
    def replaces_auxiliary_binaries(self) -> bool:
        """Whether runc, the shim or a CNI plugin changes. No unit restarts for those, but each new pod uses them."""
        names = (name for unit in self.desired.units if unit.component.runs_pods for name in unit.component.companions)
        paths = {f"{layout.BIN}/{name}" for name in names}
        return any(change.reason == "changed" and change.file.path in paths for change in self.roll_files)

    @property
    def changes_data_path(self) -> bool:
        """Whether the roll can break new pods, their network, Services or DNS on this host."""
        units = [unit for unit in self.desired.units if unit.component.stage not in ("core", "control")]
        paths = {file.path for unit in units for file in unit.files}
        return (
            (self.needs_gate and not self.held_back)
            or any(unit in self.restart for unit in units)
            or (not self.held_back and any(change.file.path in paths for change in self.roll_files))
        )

    @property
    def changes_image_pulls(self) -> bool:
        added_or_changed = (change.file.path for change in self.roll_files)
        removed = () if self.held_back else self.obsolete
        return any(path.startswith(PULL_CONFIGURATION) for path in (*added_or_changed, *removed))

    @property
    def replaces_runtime(self) -> bool:
        """Whether what runs its pods gets another binary."""
        return self.replaces_auxiliary_binaries or any(
            self.facts.units[unit.name].started_with.get(path) != unit.inputs[path]
            for unit in self.restart
            if unit.component.runs_pods
            for path in (f"{layout.BIN}/{name}" for name in unit.component.binaries)
        )

    @property
    def files(self) -> tuple[FileChange, ...]:
        return self.rewire_files + self.repair_files + self.roll_files


def joins(site: Site) -> bool:
    """Whether the host is new to the cluster, or a node that becomes a master."""
    new_voter = site.member.master and site.member.etcd_name not in site.cluster.record.voters
    return new_voter or layout.PROVEN not in site.facts.present


def _can_reload(unit: Unit, units: Units) -> bool:
    path = unit_path(unit.name)
    return unit.component.reloads and units[unit.name].started_with.get(path) == unit.inputs[path]


def is_stale(unit: Unit, units: Units) -> bool:
    return units[unit.name].started_with != unit.inputs


def diff(desired: Desired, force: bool = False, rewire: bool = False) -> HostPlan:
    facts, units = desired.site.facts, desired.units
    stopped = tuple(unit for unit in units if not facts.units[unit.name].running)
    running = tuple(unit for unit in units if facts.units[unit.name].running)
    ailing = tuple(unit for unit in running if unit.component.complaint(facts.units))
    repair_files = _changes(stopped + ailing, facts)
    sound = (unit for unit in running if unit not in ailing and _can_reload(unit, facts.units))
    rewired = tuple(unit for unit in sound if rewire and is_stale(unit, facts.units))
    rewire_files = _changes(rewired, facts)
    rolled = [unit for unit in running if unit not in rewired]
    wanted = {file.path for unit in units for file in unit.files}
    obsolete = tuple(sorted(facts.installed.keys() - wanted))
    # containerd reads these at each pull, and obsolete files go only at the commit. Emptied, they are checked.
    emptied = (_change(text_file(path, "", live=True), facts) for path in obsolete if path.startswith(_REGISTRIES))
    rolled_files = (change for path, change in _changes(rolled, facts).items() if path not in repair_files)
    return HostPlan(
        desired=desired,
        tools=missing_tools(desired.site.components, desired.site.settings, facts),
        stopped=stopped,
        ailing=ailing,
        disabled=tuple(unit for unit in units if not facts.units[unit.name].enabled),
        repair_files=tuple(repair_files.values()),
        rewire=rewired,
        rewire_files=tuple(rewire_files.values()),
        restart=tuple(unit for unit in rolled if force or is_stale(unit, facts.units)),
        roll_files=(*rolled_files, *filter(None, emptied)),
        obsolete=obsolete,
        forced=force,
    )


def _changes(units: Iterable[Unit], facts: Facts) -> dict[str, FileChange]:
    files = {file.path: file for unit in units for file in unit.files}
    return {path: change for path, file in files.items() if (change := _change(file, facts))}


def _change(file: File, facts: Facts) -> FileChange | None:
    present, written = facts.digests.get(file.path), facts.installed.get(file.path)
    if present == file.sha256:
        return None if facts.modes.get(file.path) == file.mode else FileChange(file, "wrong mode", False)
    if present is None:
        return FileChange(file, "deleted on the host" if written else "new", False)
    if present == written:
        return FileChange(file, "changed", True)
    # An edit by hand is a good state only if a unit is running with it.
    in_use = any(unit.running and unit.started_with.get(file.path) == present for unit in facts.units.states.values())
    return FileChange(file, "edited on the host", in_use)
