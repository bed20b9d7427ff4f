"""What the user has said about reaching image registries."""

import base64
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bootstrap.config.reference import registry_host
from bootstrap.errors import KbsError

_LOGIN_FORM = 'write each login as {"auths": {"HOST": {"username": "...", "password": "..."}}}'


@dataclass(frozen=True)
class RegistryAccess:
    """A host is written as in an image's name, with its port if it has one."""

    # Tried in order, before the registry itself.
    mirrors: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Hosts that may use plain HTTP or unverified TLS.
    insecure: tuple[str, ...] = ()
    ca_file: Path | None = None
    credentials: Mapping[str, tuple[str, str]] = field(default_factory=dict, repr=False)


def read_authorities(path: Path) -> str:
    """The certificates alone, so that a key kept in the same file never reaches a host."""
    text = path.read_text("utf-8-sig", errors="replace")
    if found := re.findall(r"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----", text):
        return "".join(f"{certificate}\n" for certificate in found)
    raise KbsError("holds no certificate in PEM form", where=path, fix="correct REGISTRY_CA_FILE")


def read_credentials(path: Path) -> dict[str, tuple[str, str]]:
    """The user and password for each host in a Docker config.json."""
    try:
        document = json.loads(path.read_text("utf-8-sig"))
        logins = {registry_host(host): _login(path, host, entry) for host, entry in document.get("auths", {}).items()}
    except OSError as error:
        raise KbsError(f"cannot be read: {error.strerror}", where=path, fix="name a Docker config.json") from error
    except ValueError, AttributeError:
        raise KbsError("is not a Docker config.json", where=path, fix=_LOGIN_FORM) from None
    if found := {host: login for host, login in logins.items() if login}:
        return found
    if document.get("credsStore") or document.get("credHelpers"):
        raise KbsError("leaves its logins to a credential helper, which kbs does not run", where=path, fix=_LOGIN_FORM)
    raise KbsError("holds no login", where=path, fix=_LOGIN_FORM)


def _login(path: Path, host: str, entry: dict[str, Any]) -> tuple[str, str] | None:
    user, password = entry.get("username"), entry.get("password")
    if encoded := entry.get("auth"):
        try:
            user, password = base64.b64decode(encoded, validate=True).decode().split(":", 1)
        except ValueError, TypeError:
            raise KbsError(f"the auth of {host} is not user:password in base64", where=path, fix=_LOGIN_FORM) from None
    if not user and not password:
        return None
    if not (isinstance(user, str) and isinstance(password, str) and password):
        raise KbsError(f"the login for {host} needs a username and a password", where=path, fix=_LOGIN_FORM)
    return user, password
