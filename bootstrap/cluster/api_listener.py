"""Looks for an API server from a host that may have no Kubernetes binaries or credentials."""

from bootstrap.cluster.layout import API_PORT
from bootstrap.remote.shell import Shell
from bootstrap.templates import script


def is_api_listening(shell: Shell, address: str, ca_pem: bytes = b"") -> bool:
    """Without `ca_pem`, or on a host without openssl, any listener on the API's port counts."""
    return shell.attempt(script("checks/api-listener.sh", ADDRESS=address, PORT=API_PORT, CA_PEM=ca_pem.decode())).ok
