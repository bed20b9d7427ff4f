"""An SSH server on a Unix socket that accepts no login, and a way to connect to it with kbs and with the real ssh."""

import shlex
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import paramiko

from bootstrap.config.hosts import parse_host
from bootstrap.remote.fleet import Fleet
from bootstrap.remote.operator import Operator
from tests.unit import builder

RELAY = """
import os, select, socket, sys
server = socket.socket(socket.AF_UNIX)
server.connect(sys.argv[1])
while (source := select.select([0, server.fileno()], [], [])[0][0]) >= 0 and (data := os.read(source, 65536)):
    os.write(server.fileno() if source == 0 else 1, data)
"""


def run_keygen(*arguments):
    subprocess.run(["ssh-keygen", "-q", *map(str, arguments)], check=True, capture_output=True)


def generate_key(path, *options):
    """Returns the type and the base64 text of the public key."""
    path.parent.mkdir(parents=True, exist_ok=True)
    run_keygen("-t", "ed25519", "-N", "", "-a", "1", *options, "-f", path)
    return " ".join(path.with_name(f"{path.name}.pub").read_text().split()[:2])


class SshServer(paramiko.ServerInterface):
    def __init__(self, directory, socket_path):
        self.directory = directory
        self.config = directory / "ssh_config"
        self.public_key = generate_key(directory / "host_key")
        self.host_key = paramiko.Ed25519Key.from_path(directory / "host_key")
        self.users, self.offered_keys = [], []
        (directory / "relay.py").write_text(RELAY)
        self.proxy_command = shlex.join([sys.executable, "-I", "-S", str(directory / "relay.py"), str(socket_path)])
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(socket_path))
        self._listener.listen()
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                transport = paramiko.Transport(self._listener.accept()[0])
                transport.add_server_key(self.host_key)
                transport.start_server(threading.Event(), self)

    def get_allowed_auths(self, username):
        self.users.append(username)
        return "publickey"

    def check_auth_publickey(self, username, key):
        self.offered_keys.append(key.get_base64())
        return paramiko.AUTH_FAILED

    def configure(self, *lines):
        """Writes the ssh config. `lines` take precedence over defaults that keep out this machine's own files."""
        defaults = ["Host *", f"ProxyCommand {self.proxy_command}", "GlobalKnownHostsFile none", "IdentityAgent none"]
        defaults += [f"UserKnownHostsFile {self.directory}/known_hosts", "IdentityFile none", "BatchMode yes"]
        self.config.write_text("\n".join([*lines, *defaults, "StrictHostKeyChecking accept-new", ""]))

    def connect_with_ssh(self, destination="admin@node-1"):
        """Returns whether ssh accepted the host key and so sent a user name."""
        self.users, self.offered_keys = [], []
        subprocess.run(["ssh", "-F", self.config, f"ssh://{destination}", "true"], capture_output=True, timeout=60)
        return bool(self.users)

    def connect_with_kbs(self, *destinations, trust=False, **settings):
        """Raises KbsError unless kbs accepts the host key. `trust` is the operator's answer about a new key."""
        self.users, self.offered_keys = [], []
        operator = Operator(lambda question: None, lambda keys: trust)
        fleet = Fleet(builder.settings(SSH_CONFIG=self.config, **settings), operator, lambda event: None)
        try:
            fleet.connect([parse_host(destination) for destination in destinations or ["admin@node-1"]])
        finally:
            fleet.close()
        assert self.users, fleet.unreachable
