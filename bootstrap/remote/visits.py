"""Bounds the connections of a large run: paramiko spends a thread and a socket on each."""

import threading

from bootstrap.remote.shell import Shell


class Visits:
    """The shells beyond those that are kept. A thread that turns to one lets go of the last."""

    def __init__(self) -> None:
        self._users: dict[Shell, threading.Thread] = {}
        self._mutex = threading.Lock()

    def turn_to(self, shell: Shell) -> None:
        own = threading.current_thread()
        with self._mutex:
            self._users[shell] = own
            left = [other for other, user in self._users.items() if user is own or not user.is_alive()]
            left.remove(shell)
            for other in left:
                del self._users[other]
        # Outside the mutex, since a ProxyCommand takes a moment to end.
        for other in left:
            if not other.rest():
                with self._mutex:
                    self._users.setdefault(other, own)
