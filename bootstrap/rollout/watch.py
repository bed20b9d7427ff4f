"""Watches the units of one host. Changes nothing."""

import time
from collections.abc import Collection, Iterable, Sequence

from bootstrap.cluster.record import Member
from bootstrap.components.model import Component
from bootstrap.errors import KbsError
from bootstrap.remote.fleet import PAUSE, ticks
from bootstrap.remote.shell import Shell
from bootstrap.remote.units import Units, last_log_lines, read_units


class HostWatch:
    def __init__(self, member: Member, shell: Shell, seconds: int) -> None:
        self.member = member
        self.shell = shell
        self.seconds = seconds
        self.restarted_at = 0.0
        """By the host's clock."""

    def read(self, components: Iterable[Component], unchecked: Collection[Component] = ()) -> Units:
        """For the `unchecked`, the state alone."""
        return read_units(self.shell, {c.name: "" if c in unchecked else c.check for c in components})

    def read_clock(self) -> float:
        return float(self.shell.run("date +%s.%N", doing="read its clock"))

    def still_ailing(self, components: Sequence[Component], seconds: float) -> list[Component]:
        for _ in ticks(seconds):
            if components:
                units = self.read(components)
                components = [component for component in components if component.complaint(units)]
            if not components:
                break
        return list(components)

    def wait(
        self, components: Sequence[Component], *, crashes: int = 4, steady: float = 0, pause: float = PAUSE
    ) -> None:
        """Until all have been healthy for `steady` seconds. A unit that keeps crashing is not waited for."""
        if not components:
            return
        since, seen, sound = time.monotonic(), dict[str, str](), list[Component]()
        for _ in ticks(self.seconds, pause, yielding=True):
            # Health checks cost the host time, so those that have passed are run again only once all seem well.
            units = self.read(components, unchecked=sound)
            if sound and not any(component.complaint(units) for component in components):
                units = self.read(components)
            ill = [component for component in components if component.complaint(units)]
            sound = [component for component in components if ill and component not in ill]
            if crashing := [component for component in ill if units[component.name].crashes >= crashes]:
                raise self._failure(crashing[0], "keeps exiting")
            runs = {component.name: units[component.name].invocation for component in components}
            if ill or runs != seen:
                since, seen = time.monotonic(), runs
            if not ill and time.monotonic() - since >= steady:
                return
        culprit = ill[0] if ill else components[0]
        what = f"did not become healthy in {self.seconds} s: it {culprit.complaint(units) or 'restarts'}"
        raise self._failure(culprit, what)

    def _failure(self, component: Component, what: str) -> KbsError:
        log = last_log_lines(self.shell, component.name, int(self.restarted_at))
        fix = f"mend the cause and run the command again; journalctl -u {component.name} on the host has the whole log"
        return KbsError(f"{component.name} {what}", where=self.shell.label, details=log, fix=fix)
