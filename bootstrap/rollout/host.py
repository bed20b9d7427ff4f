"""The steps that put units and files on one host, each only while the cluster's lock is held."""

import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import PurePosixPath

from bootstrap.cluster import layout
from bootstrap.cluster.record import Owner
from bootstrap.components.catalog import COMPONENTS, QUESTIONS, data_folders
from bootstrap.components.model import STALE_PATTERNS, Component, Unit, unit_path
from bootstrap.components.packages import packages_for
from bootstrap.errors import KbsError
from bootstrap.release.blobs import Blob
from bootstrap.remote.facts import Facts, probe
from bootstrap.remote.relay import Relay
from bootstrap.remote.shell import Shell
from bootstrap.rollout.diff import FileChange, HostPlan
from bootstrap.rollout.lock import Lock
from bootstrap.rollout.watch import HostWatch
from bootstrap.templates import script

LIBRARY = ("host/digests.sh", "host/save.sh", "host/mounts.sh", "host/manifest.sh", "host/journal.sh")
PACKAGE_SECONDS = 900


def names(components: Iterable[Component]) -> str:
    return ", ".join(component.name for component in components)


def needs_restart_after_rollback(component: Component, facts: Facts, restored: Collection[str]) -> bool:
    """Whether the unit is down, or runs with other content than one of the `restored` files now has.

    A file that the rollback did not touch may hold an edit that the unit has never run with.
    """
    path, unit = unit_path(component.name), facts.units[component.name]
    if path not in facts.digests:
        return False
    if not unit.running or path not in unit.started_with:
        return True
    return any(facts.digests.get(name) != digest for name, digest in unit.started_with.items() if name in restored)


class HostWork(HostWatch):
    def __init__(
        self, plan: HostPlan, shell: Shell, lock: Lock, blobs: Mapping[str, Blob], relay: Relay, keeps_old: bool = True
    ) -> None:
        """Without `keeps_old`, not even a later run can put back the files that this one replaces."""
        super().__init__(plan.member, shell, plan.desired.site.settings.timeout)
        self.plan = plan
        self.changed = plan.unproven
        """Whether an undo has anything to put back."""
        self._lock = lock
        self._blobs = blobs
        self._relay = relay
        self._keeps_old = keeps_old
        self._owner = Owner.loads(plan.facts.files.get(layout.OWNER, ""))
        self._stale_files = sorted(p for p in plan.facts.present if any(fnmatch(p, glob) for glob in STALE_PATTERNS))

    def _change(self, text: str, feed: Iterable[bytes] | None = None, *, doing: str, timeout: int = 0) -> str:
        self._lock.check()
        return self.shell.run(text, feed, doing=doing, timeout=timeout or max(self.seconds, 60))

    def claim(self, owner: Owner) -> None:
        """Marks a host that is not yet this cluster's."""
        if self._owner is None or self._owner.cluster_id != owner.cluster_id:
            self.mark(owner)

    def mark(self, owner: Owner) -> None:
        """Writes the owner's mark if it differs, and removes the temporary files of interrupted runs."""
        if self._stale_files:
            cleanup = script("host/cleanup.sh", PATHS=self._stale_files) + 'remove_stale_files "${PATHS[@]}"'
            self._change(cleanup, doing="remove the temporary files of an earlier run")
            self._stale_files = []
        if self._owner != owner:
            text, data = owner.dumps().decode(), [*data_folders(self.plan.desired.site.settings), layout.SNAPSHOTS]
            paths = (*data, *(file.path for unit in self.plan.desired.units for file in unit.files))
            folders = sorted({*data, *(str(parent) for path in paths for parent in PurePosixPath(path).parents)})
            claim = script(*LIBRARY[:3], "host/claim.sh", OWNER=text, FOLDERS=folders, DATA=data)
            self._change(claim, doing="mark the host as this cluster's")
            self._owner = owner

    def install_packages(self) -> None:
        if packages := packages_for(self.plan.tools, self.plan.facts):
            self.shell.say(f"installing {', '.join(packages)}")
            install = script("host/packages.sh", PACKAGES=packages)
            self._change(install, doing=f"install {', '.join(packages)}", timeout=PACKAGE_SECONDS)

    def upload(self, changes: Sequence[FileChange]) -> None:
        blobs = [self._blobs[change.file.sha256] for change in changes if change.file.content is None]
        self._relay.gather(self.shell, self.plan.facts, self.member.address, blobs)

    def install(self, changes: Sequence[FileChange], enable: Sequence[Unit] = (), undoable: bool = True) -> None:
        if not (changes or enable):
            return
        if changes:
            self.shell.say(f"sending {len(changes)} file{'s' * (len(changes) > 1)}")
        self.upload(changes)
        files, undoable = [change.file for change in changes], undoable and self.plan.established and bool(changes)
        install = script(
            *LIBRARY,
            "host/install.sh",
            PATHS=[file.path for file in files],
            MODES=[f"{file.mode:o}" for file in files],
            SUMS=[file.sha256 for file in files],
            SIZES=["" if file.content is None else len(file.content) for file in files],
            ROLLBACK=[self._get_rollback_source(change) for change in changes],
            UNDOABLE=undoable,
            ENABLE=[unit.name for unit in enable],
        )
        self.changed |= undoable
        self._change(install, [b"".join(file.content or b"" for file in files)], doing="put its files in place")
        self.shell.staged -= {file.sha256 for file in files}

    def _get_rollback_source(self, change: FileChange) -> str:
        if not self._keeps_old:
            return ""
        return "present" if change.worth_keeping else "committed"

    def restart(self, components: Sequence[Component], running: bool = True) -> None:
        """systemd orders only the jobs that it has queued, so whatever must stop first, or start first, leads.

        An API server that loses its etcd while it drains fails requests, and hangs until it is killed.
        """
        if components:
            self.shell.say(f"{'restarting' if running else 'starting'} {names(components)}")
            units = shlex.join(c.name for c in (reversed(components) if running else components))
            restart = f"systemctl reset-failed {units} || true; systemctl restart --no-block {units}; date +%s.%N"
            self.restarted_at = float(self._change(restart, doing=f"restart {names(components)}"))

    def reload(self, components: Sequence[Component]) -> None:
        for component in components:
            self.shell.say(f"reloading {component.name}")
            try:
                self._change(f"systemctl reload {component.name}", doing=f"reload {component.name}")
            except KbsError as error:
                raise self._failure(component, "could not reload") if type(error) is KbsError else error from None

    def rewire(self) -> None:
        """Never undone: the new hosts are on record by now."""
        self.install(self.plan.rewire_files, undoable=False)
        self.reload([unit.component for unit in self.plan.rewire])
        self.shell.say("knows the new hosts", done=True)

    def put_back(self) -> list[Component]:
        """Restores the last good files. Gives the units that do not run with them."""
        self.shell.say("putting back its last good files")
        restored = self._change(script(*LIBRARY, "host/undo.sh"), doing="put back its last good files").splitlines()
        facts = probe(self.shell, QUESTIONS)
        return [component for component in COMPONENTS if needs_restart_after_rollback(component, facts, restored)]

    def prove(self, obsolete: Sequence[str] = ()) -> None:
        commit = script(*LIBRARY, "host/prove.sh", OBSOLETE=obsolete, UNCOPIED=(layout.BIN, layout.IMAGES))
        self._change(commit, doing="finish the change")
        self.changed = False
