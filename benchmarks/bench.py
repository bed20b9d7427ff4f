"""Starts fresh labs, and measures commands on their operator's side."""

import os
import re
import subprocess
import sys
import sysconfig
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks import processor
from bootstrap.errors import KbsError
from bootstrap.lab.lab import Lab
from bootstrap.lab.programs import last_lines

KBS = str(Path(sysconfig.get_path("scripts"), "kbs"))


class Bench:
    def __init__(self, scratch: Path) -> None:
        self.lab = Lab("bench")
        self.scratch = scratch
        self.figures: defaultdict[str, list[float]] = defaultdict(list)

    @contextmanager
    def hosts(self, masters: int, nodes: int, spare: int = 0) -> Iterator[None]:
        """kbs's cache is in the fresh lab's home, and so is cold."""
        self.lab.up(masters, nodes, lambda event: None, spare=spare)
        try:
            yield
        finally:
            self.lab.down()

    def logins(self, start: int, stop: int) -> str:
        return " ".join(f"centos@{self.lab.address(index)}" for index in range(start, stop))

    def configure(self, **settings: object) -> None:
        """The last assignment of a name holds."""
        with self.lab.config.open("a") as file:
            file.writelines(f'{name}="{value}"\n' for name, value in settings.items())

    def note(self, name: str, figure: float) -> None:
        self.figures[name].append(figure)
        print(f"  {name}: {figure:.2f}", file=sys.stderr)

    def spawn(self, *command: object) -> subprocess.Popen[str]:
        argv, environment = self.lab.operator(list(map(str, command)))
        pipe = subprocess.PIPE
        return subprocess.Popen(argv, env=environment, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True)

    def run(self, *command: object, name: str = "", footprint: bool = False, work: bool = False) -> str:
        """Notes its seconds under `name`, if there is one; with `work`, the processor time that it took too."""
        os.sync()  # or one contender would pay for what the last one wrote
        before = processor.spent() if work else {}
        peaks, began = dict[str, float](), time.monotonic()
        with self.spawn(*command) as process:
            if footprint:
                threading.Thread(target=_watch, args=(process, peaks), daemon=True).start()
            output, _ = process.communicate()
        if process.returncode:
            what = f"failed with status {process.returncode}"
            raise KbsError(what, where=name or str(command[:2]), details=last_lines(output))
        if name:
            self.note(name, time.monotonic() - began)
        for part, seconds in (processor.spent() if work else {}).items():
            self.note(f"{name}: {part}", seconds - before[part])
        for unit, peak in list(peaks.items()):
            self.note(f"{name}: {unit}", peak)
        return output


def _watch(process: subprocess.Popen[str], peaks: dict[str, float]) -> None:
    folder = Path(f"/proc/{process.pid}")
    with suppress(OSError, KeyError):
        while process.returncode is None:
            status = dict(re.findall(r"(\w+):\s+(\d+)", (folder / "status").read_text()))
            files = len(list((folder / "fd").iterdir()))
            now = {"MB": int(status["VmHWM"]) * 1024 / 1e6, "threads": int(status["Threads"]), "open files": files}
            peaks.update({unit: max(figure, peaks.get(unit, 0)) for unit, figure in now.items()})
            time.sleep(0.25)
