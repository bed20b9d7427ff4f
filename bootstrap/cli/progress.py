"""Turns events into a live view on a terminal, and into plain lines elsewhere. All of it goes to stderr."""

import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn

from bootstrap.cli import timings
from bootstrap.events import Caution, Command, Event, Notice, Step, Transfer
from bootstrap.templates import SCRIPT_MARK, source

MOST_ROWS = 20
_BEGAN = time.monotonic()


def elapsed() -> float:
    return time.monotonic() - _BEGAN


class Lines:
    """One line for each step, for logs and pipes."""

    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose
        self.steps: list[tuple[float, Step]] = []
        self._shown: set[str] = set()
        self._mutex = threading.Lock()

    def __call__(self, event: Event) -> None:
        with self._mutex:
            if isinstance(event, Step):
                self.steps.append((elapsed(), event))
            match event:
                case Caution(text):
                    self.write(f"warning: {text}")
                case Notice(text):
                    self.write(text)
                case Command(subject, script) if self._verbose:
                    self.write(f"{subject}: $ " + f"\n{subject}: > ".join(self._abridged(script)))
                case Step() | Transfer():
                    self.show(event)

    def _abridged(self, script: str) -> list[str]:
        """Each file of `roles/` is shown whole once, and from then on by its name."""
        for name in re.findall(f"^{SCRIPT_MARK}(.+)$", script, re.M):
            if name in self._shown:
                script = script.replace(source(name), "")
            self._shown.add(name)
        return [line for line in script.splitlines() if line.strip()]

    def write(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def show(self, event: Step | Transfer) -> None:
        if isinstance(event, Step):
            self.write(f"[{elapsed():5.1f}s] {event.subject}: {event.text}")
        elif event.subject == "download" and event.sent == event.total:
            self.show(Step(event.subject, f"{event.name} ({event.total / 1e6:.0f} MB)"))

    def clear(self) -> None:
        """Frees the terminal until the next event."""

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keeps the terminal free for a question."""
        with self._mutex:
            self.clear()
            yield


class LiveRows(Lines):
    """One row for each host, redrawn in place."""

    def __init__(self, verbose: bool) -> None:
        super().__init__(verbose)
        self._rows: dict[str, TaskID] = {}
        self._progress = Progress(
            SpinnerColumn(finished_text="[green]✓"),
            TextColumn("{task.description}", style="bold", markup=False),
            TextColumn("{task.fields[text]}", markup=False),
            console=Console(stderr=True),
            refresh_per_second=8,
            redirect_stdout=False,
            transient=True,
        )

    def write(self, text: str) -> None:
        self._progress.console.print(text, markup=False, highlight=False, soft_wrap=True)

    def show(self, event: Step | Transfer) -> None:
        if isinstance(event, Step):
            subject, text, done = event.subject, event.text, event.done
        else:
            size = f" of {event.total / 1e6:.0f}" if event.total else ""
            subject, text, done = event.subject, f"{event.name}: {event.sent / 1e6:.0f}{size} MB", False
        if subject not in self._rows:
            self._rows[subject] = self._progress.add_task(subject, total=1, text=text)
        crowded = len(self._rows) > MOST_ROWS
        self._progress.reset(self._rows[subject], text=text, visible=not (done and crowded))
        self._progress.update(self._rows[subject], completed=done)
        self._progress.start()

    def clear(self) -> None:
        self._progress.stop()


@contextmanager
def reporting(verbose: bool = False, timed: bool = False) -> Iterator[Lines]:
    display = LiveRows(verbose) if sys.stderr.isatty() else Lines(verbose)
    try:
        yield display
    finally:
        display.clear()
        if timed:
            print(*timings.lines(display.steps, elapsed()), sep="\n", file=sys.stderr)
