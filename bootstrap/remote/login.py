"""Logs in with the keys that `ssh` would offer, in its order, and then with a password."""

import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from paramiko import AuthenticationException, BadAuthenticationType, PKey, SSHException, Transport
from paramiko.agent import AgentSSH

from bootstrap.errors import KbsError
from bootstrap.remote.operator import Operator
from bootstrap.remote.private_keys import PassphraseError, UnusableKeyError, load_keys, read_public_keys
from bootstrap.remote.ssh_config import Route


class Refused(KbsError):
    """The host answers, but does not let this user in, or not as root."""


class _Agent(AgentSSH):
    """paramiko's own Agent knows only SSH_AUTH_SOCK, not IdentityAgent."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self._connect(connection)  # type: ignore[attr-defined]


class Login:
    """paramiko's `auth_strategy` for one host."""

    def __init__(self, route: Route, operator: Operator, password: Callable[[], str | None]) -> None:
        self._route = route
        self._operator = operator
        self._password = password
        self._notes: list[str] = []
        self._offered = 0
        self._password_failed = False

    def authenticate(self, transport: Transport) -> None:
        taken = self._methods_taken(transport)
        for method in self._route.methods:
            if method in taken and not transport.is_authenticated():
                further = self._try_keys(transport) if method == "publickey" else self._try_password(transport, method)
                # A host may want a second proof, and name the ways to give it only now.
                taken = further or taken
        if transport.is_authenticated():
            return
        if self._password_failed:
            raise self._refused("the password was not accepted", "check SSH_PASSWORD")
        if "publickey" not in set(taken) & set(self._route.methods):
            what = f"it takes {' or '.join(taken)}, and none could be tried"
            raise self._refused(what, "set SSH_PASSWORD, and check PreferredAuthentications in your ssh config")
        what = f"none of {self._offered} keys was accepted" if self._offered else "there is no key to offer"
        raise self._refused(what, "load the right key with ssh-add, or set SSH_PASSWORD")

    def _methods_taken(self, transport: Transport) -> list[str]:
        try:
            return transport.auth_none(self._route.user)
        except BadAuthenticationType as refusal:
            return refusal.allowed_types

    def _try_keys(self, transport: Transport) -> list[str]:
        with ExitStack() as cleanup:
            for key in self._keys(cleanup):
                self._offered += 1
                try:
                    return transport.auth_publickey(self._route.user, key)
                except SSHException:
                    if not transport.is_active():
                        fix = "name its key with IdentityFile in your ssh config, or set PubkeyAuthentication no for it"
                        raise self._refused(f"it hung up after {self._offered} keys", fix) from None
        return []

    def _try_password(self, transport: Transport, method: str) -> list[str]:
        # Once only: hosts lock an account after a few failures.
        if self._password_failed or not (password := self._password()):
            return []
        asked: list[tuple[str, bool]] = []

        def answer(title: str, instructions: str, prompts: list[tuple[str, bool]]) -> list[str]:
            asked.extend(prompts)
            return [password] * len(prompts)

        try:
            if method == "password":
                return transport.auth_password(self._route.user, password, fallback=False)
            return transport.auth_interactive(self._route.user, answer)
        except AuthenticationException:
            self._password_failed = method == "password" or bool(asked)
            return []

    def _refused(self, what: str, fix: str) -> KbsError:
        ignored = [f"kbs cannot honour the ssh option {name}" for name in self._route.not_honoured]
        what = f"cannot log in as {self._route.user}: {what}"
        return Refused(what, where=self._route.label, details=[*self._notes, *ignored], fix=fix)

    def _keys(self, cleanup: ExitStack) -> Iterator[PKey]:
        files = {path: read_public_keys(path) for path in self._route.identity_files}
        held = {key.get_base64(): key for key in self._agent_keys(cleanup)}
        named = dict.fromkeys([*texts for texts in files.values()])
        yield from (held[text] for text in named if text in held)
        if not self._route.identities_only:
            yield from (key for text, key in held.items() if text not in named)
        for path, texts in files.items():
            if path.exists() and not (texts and texts[0] in held):
                yield from self._load_file_keys(path)

    def _agent_keys(self, cleanup: ExitStack) -> tuple[PKey, ...]:
        if not self._route.agent:
            return ()
        try:
            connection = cleanup.enter_context(socket.socket(socket.AF_UNIX))
            connection.settimeout(60)
            connection.connect(self._route.agent)
            keys = _Agent(connection).get_keys()
        except (OSError, SSHException) as error:
            self._notes.append(f"the SSH agent did not answer: {error}")
            return ()
        for key in keys:
            if "-cert-" in key.get_name():
                # Or paramiko would offer the bare key in the certificate's place.
                key.inner_key = None  # type: ignore[attr-defined]
        return keys

    def _load_file_keys(self, path: Path) -> list[PKey]:
        try:
            try:
                return load_keys(path, None)
            except PassphraseError:
                return load_keys(path, self._operator.secret(f"Passphrase for {path}") or None)
        except UnusableKeyError as error:
            self._notes.append(f"{path} {error}")
            return []
