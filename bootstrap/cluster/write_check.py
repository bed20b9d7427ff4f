"""Checks that one API server accepts writes, and tells its own faults from the user's webhooks and policies."""

import re
import secrets
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from bootstrap.cluster.admission_errors import WRITE_TIMEOUT_SECONDS, Rejection, parse_rejection
from bootstrap.cluster.kubectl import ApiError, Kubectl
from bootstrap.cluster.layout import KUBECTL
from bootstrap.templates import render, script

_REQUESTS = frozendict(
    {
        "config-map": "a ConfigMap in kube-system",
        "system-pod": "a dry-run Pod in kube-system",
        "default-pod": "a dry-run Pod in default",
    }
)
_TIMEOUT = re.compile("timeout|timed out|deadline exceeded", re.IGNORECASE)


@dataclass(frozen=True)
class WriteCheck:
    error: str | None = None
    """Why the API server stores nothing, not even a kind that is exempt from webhooks and policies."""
    rejections: Mapping[str, Rejection] = frozendict()
    """By the description of the rejected request. Empty if `error` is set."""

    @property
    def warnings(self) -> list[str]:
        """One line for each webhook, policy or other cause that rejected a request."""
        lines: dict[str, str] = {}
        for request, rejection in self.rejections.items():
            line = f"{rejection.source or 'the API server'} rejects {request}: {rejection.message}"
            lines.setdefault(rejection.source or rejection.message, line)
        return list(lines.values())


def check_api_write(kubectl: Kubectl, node_name: str) -> WriteCheck:
    """Sends a real write and dry-run Pods to the API server of the master `node_name`."""
    name = f"kbs-gate-{node_name}"
    text = script(
        "checks/api-write.sh",
        KUBECTL=shlex.split(KUBECTL),
        REQUEST_TIMEOUT=WRITE_TIMEOUT_SECONDS,
        NAME=name,
        CONFIG_MAP=render("checks/write.json", name=name, token=secrets.token_hex(4)),
        BINDING=render("checks/write-binding.json", name=name),
        POD=render("checks/dry-run-pod.json"),
    )
    check = parse_write_check(kubectl.shell.run(text, doing="test its API server", timeout=4 * WRITE_TIMEOUT_SECONDS))
    if any(map(_is_unexplained_timeout, check.rejections.values())):
        return attribute_timeouts(check, _list_webhooks(kubectl))
    return check


def parse_write_check(output: str) -> WriteCheck:
    """`output` is that of checks/api-write.sh."""
    errors = {name: error for line in output.splitlines() for name, _, error in [line.partition("\t")] if error}
    rejections = {request: parse_rejection(errors[name]) for name, request in _REQUESTS.items() if name in errors}
    if "binding" in errors:
        is_policy_error = parse_rejection(errors["config-map"]).source is not None
        return WriteCheck(f"a write failed: {errors['binding' if is_policy_error else 'config-map']}")
    return WriteCheck(rejections=rejections)


def attribute_timeouts(check: WriteCheck, webhooks: list[str]) -> WriteCheck:
    """Several webhooks that hang can exceed the API server's deadline together, and its error then names none."""
    if not webhooks:
        return check
    source = f"webhook {' or '.join(webhooks)}"
    rejections = {
        request: Rejection("unreachable", source, rejection.message)
        if _is_unexplained_timeout(rejection)
        else rejection
        for request, rejection in check.rejections.items()
    }
    return WriteCheck(check.error, rejections)


def find_regression(before: WriteCheck | None, after: WriteCheck) -> str | None:
    """Why the change between the two checks is bad, or None. `before` is None if there is no baseline.

    A failed write always counts: as a baseline, it may be what an interrupted run of the same change left.
    """
    if after.error:
        return after.error
    baseline = before if before and not before.error else None
    for request, rejection in after.rejections.items():
        earlier = baseline.rejections.get(request) if baseline else None
        if rejection.cause == "unknown" and earlier is None:
            return f"{request} was rejected: {rejection.message}"
        if rejection.cause == "unreachable" and baseline and _was_reachable(rejection, earlier):
            return f"{rejection.source} answered before the change, and now does not: {rejection.message}"
    return None


def _was_reachable(rejection: Rejection, earlier: Rejection | None) -> bool:
    """An earlier rejection may have hidden this webhook, unless it came from it or from a quota, which runs last."""
    if earlier is None:
        return True
    return earlier.cause == "denied" and (earlier.source == rejection.source or "ResourceQuota" in str(earlier.source))


def _is_unexplained_timeout(rejection: Rejection) -> bool:
    return rejection.cause == "unknown" and _TIMEOUT.search(rejection.message) is not None


def _list_webhooks(kubectl: Kubectl) -> list[str]:
    names: list[str] = []
    for kind in ("mutating", "validating"):
        with suppress(ApiError):
            for configuration in kubectl.items(f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations"):
                names += [webhook["name"] for webhook in configuration.get("webhooks", [])]
    return names
