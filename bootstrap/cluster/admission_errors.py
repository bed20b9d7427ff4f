"""Identifies the webhook or policy that an API server's error message blames."""

import re
from dataclasses import dataclass
from typing import Literal

from bootstrap.cluster.kubectl import ApiError, Kubectl

# The API server gives up on a write after 34 s. Only its own error names a webhook that hangs.
WRITE_TIMEOUT_SECONDS = 36

type Cause = Literal["denied", "unreachable", "unknown"]

# Webhooks come first, because the text of a denial is theirs to choose.
_PATTERNS: tuple[tuple[str, Cause, str], ...] = (
    (r'admission webhook "([^"]+)" (?:denied the request|does not support dry run)', "denied", r"webhook \1"),
    (r'failed calling webhook "([^"]+)"', "unreachable", r"webhook \1"),
    (r"ValidatingAdmissionPolicy '([^']+)'.* denied request", "denied", r"ValidatingAdmissionPolicy \1"),
    (r"[Pp]olicy '([^']+)'.* denied request", "denied", r"MutatingAdmissionPolicy \1"),
    (r"(?:exceeded|failed|status unknown for) quota: ([\w.-]+)", "denied", r"ResourceQuota \1"),
    (r"insufficient quota to match these scopes", "denied", "a ResourceQuota"),
    (r" (?:usage|max limit to request ratio) per (?:Container|Pod) is ", "denied", "a LimitRange"),
    (r'violates PodSecurity "([^"]+)"', "denied", r"PodSecurity \1"),
)


class AdmissionError(ApiError):
    """A webhook or policy rejected a request."""


@dataclass(frozen=True)
class Rejection:
    """Why a request failed."""

    cause: Cause
    """`denied` by a policy that works, `unreachable` for a failed webhook call, or `unknown`."""
    source: str | None
    """The webhook or policy, as in `webhook images.example.com`. None if the cause is unknown."""
    message: str


def parse_rejection(message: str) -> Rejection:
    for pattern, cause, source in _PATTERNS:
        if match := re.search(pattern, message):
            return Rejection(cause, match.expand(source), message)
    return Rejection("unknown", None, message)


def suggest_fix(rejection: Rejection) -> str | None:
    """The next step that lets the request through, or None if no webhook or policy is the cause."""
    match rejection.cause:
        case "unreachable":
            return f"restore the backend of {rejection.source}, or set its failurePolicy to Ignore"
        case "denied":
            return f"change {rejection.source} to allow this request"
        case "unknown":
            return None


def run_write(kubectl: Kubectl, *arguments: str, doing: str, body: object = None) -> str:
    """Like `Kubectl.run`, for a request that passes admission. Raises AdmissionError if that rejects it."""
    result = kubectl.attempt(*arguments, body=body, seconds=WRITE_TIMEOUT_SECONDS)
    if result.ok:
        return result.out
    rejection, where, details = parse_rejection(result.err), kubectl.shell.label, result.last_words
    if fix := suggest_fix(rejection):
        what = f"could not {doing}: rejected by {rejection.source}"
        raise AdmissionError(what, where=where, details=details, fix=f"{fix}, then run the command again")
    raise ApiError(f"could not {doing}", where=where, details=details, fix="kbs validate")
