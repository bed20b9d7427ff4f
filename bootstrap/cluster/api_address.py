"""Checks that an API server of the cluster answers at an address."""

import shlex
import socket
import ssl
from collections.abc import Sequence

from bootstrap.cluster.layout import API_PORT, KUBECTL
from bootstrap.errors import KbsError
from bootstrap.remote.shell import Shell

CONNECT_TIMEOUT_SECONDS = 2


def check_api_address(address: str, ca_pem: bytes, shells: Sequence[Shell]) -> KbsError | None:
    """Return None if `address` presents a certificate from `ca_pem` to this machine or to the first of `shells`.

    One of the two is enough: an operator behind a jump host has no route to a private address, and a master
    behind NAT may have none to its own public address. `shells` are masters'.
    """
    url = f"https://{address}:{API_PORT}"
    if (local_error := _get_handshake_error(address, ca_pem)) is None:
        return None
    details = [f"from this machine: {local_error}"]
    for shell in shells[:1]:
        options = f"--server={shlex.quote(url)} --request-timeout={CONNECT_TIMEOUT_SECONDS}s"
        if (result := shell.attempt(f"{KUBECTL} {options} get --raw=/version")).ok:
            return None
        details += [f"from {shell.label}: {line}" for line in result.last_words[-1:]]
    return KbsError(
        f"no API server of this cluster answers at {url}, the server of the admin kubeconfig",
        where="MASTER_ADVERTISE_ADDRESS",
        details=details,
        fix=f"forward port {API_PORT} of {address} to the masters; or set MASTER_ADVERTISE_ADDRESS to a master's"
        " address and run kbs up",
    )


def _get_handshake_error(address: str, ca_pem: bytes) -> OSError | None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # The cluster's CA may be an intermediate.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        context.load_verify_locations(cadata=ca_pem.decode("ascii", "ignore"))
        with socket.create_connection((address, API_PORT), CONNECT_TIMEOUT_SECONDS) as connection:
            context.wrap_socket(connection, server_hostname=address).close()
    except OSError as error:
        return error
    return None
