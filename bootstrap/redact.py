"""Hides credentials in text that users supplied, and that is about to be shown or shared."""

import re
from collections.abc import Iterable

HIDDEN = "(hidden)"
_CREDENTIAL = re.compile(
    r"""(?i)((?:password|secret|token|key-?data|api[-_]?key|"auth|authorization)["']?[ \t]*[=:][ \t]*|bearer """
    r"""|://[^/\s:]+:(?=\S+@)|://(?=[^/\s:]+@))\S.*"""
)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*-----|\Z)", re.S)


def redact(text: str, known: Iterable[str] = ()) -> str:
    for secret in sorted(filter(None, known), key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return _CREDENTIAL.sub(rf"\1{HIDDEN}", _PRIVATE_KEY.sub(HIDDEN, text))


def without_logins(text: str) -> str:
    """Keeps the rest of each URL. One that was cut short may have lost its @."""
    return re.sub(r"://(?:\S*@|[^/\s:]+:(?!\d+\b)\S+)", f"://{HIDDEN}@", text)
