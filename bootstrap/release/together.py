"""Runs downloads side by side."""

import queue
import threading
from collections.abc import Callable, Collection


def together[Item, Result](work: Callable[[Item, threading.Event], Result], items: Collection[Item]) -> list[Result]:
    """Results in the order they came. The first failure, or Ctrl-C, sets the event that tells the rest to stop."""
    stop = threading.Event()
    outcomes: queue.SimpleQueue[Result | BaseException] = queue.SimpleQueue()

    def run(item: Item) -> None:
        try:
            outcomes.put(work(item, stop))
        except BaseException as error:
            outcomes.put(error)

    results = []
    try:
        for item in items:
            # Not a pool: Python waits for a pool's threads at exit, even one stuck on a silent server.
            threading.Thread(target=run, args=[item], daemon=True).start()
        for _ in items:
            if isinstance(outcome := outcomes.get(), BaseException):
                raise outcome
            results.append(outcome)
    finally:
        stop.set()
    return results
