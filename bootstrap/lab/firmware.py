"""Starts lab hosts again as they reboot. By itself, one that reboots only ends."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from bootstrap.errors import KbsError
from bootstrap.lab.lab import Lab


@contextmanager
def firmware(lab: Lab, indices: Iterable[int]) -> Iterator[list[int]]:
    """Yields the order in which the hosts went down."""
    watched, went_down, done = list(indices), list[int](), threading.Event()

    def watch() -> None:
        while not done.wait(0.3):
            for index in watched:
                try:
                    lab.root(index)
                except KbsError:
                    went_down.append(index)
                    lab.power_on(index)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield went_down
    finally:
        done.set()
        thread.join()
