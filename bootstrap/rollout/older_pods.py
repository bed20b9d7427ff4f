"""Finds the pods that started before the new CA was published, and replaces them. Most read the CA only once."""

import base64
import time
from collections.abc import Collection, Sequence
from functools import partial

from bootstrap.cluster import objects, pods
from bootstrap.cluster.kubectl import Kubectl, Object
from bootstrap.cluster.published_cas import TOKEN_SECRET_TYPE
from bootstrap.errors import KbsError, abridged
from bootstrap.events import WHOLE, Events, Step
from bootstrap.remote.fleet import ticks
from bootstrap.rollout.masters import API_SECONDS, Masters


def replace_older_pods(
    masters: Masters, bundle: str, restart_all: bool, timeout_seconds: int, events: Events
) -> list[Object]:
    """Restarts kbs's own add-ons, and with `restart_all` every workload. Returns the older pods that remain."""
    published_at = await_publication(masters, bundle, timeout_seconds)
    token_secrets = set(map(pods.name_of, masters.ask(_list_token_secrets, API_SECONDS)))
    # Times are in whole seconds, and a pod of the same second counts as older.
    time.sleep(2)

    def list_older(kubectl: Kubectl) -> list[Object]:
        return [
            pod
            for pod in kubectl.items("/api/v1/pods")
            if pods.reads_ca(pod) or mounts_secret(pod, token_secrets)
            if pod["metadata"]["creationTimestamp"] <= published_at.get(pod["metadata"]["namespace"], "")
        ]

    older, own = masters.ask(list_older, API_SECONDS), masters.ask(objects.read, API_SECONDS).others
    restarted = {name for name in map(_get_workload, older) if name and (restart_all or name in own)}
    for name in sorted(restarted):
        events(Step(WHOLE, f"restarting {name}"))
        masters.ask(partial(_restart_workload, name), API_SECONDS)
    for _ in ticks(timeout_seconds, 0.5):
        older = masters.ask(list_older, API_SECONDS)
        if not any(_get_workload(pod) in restarted or pods.ending(pod) for pod in older):
            break
        # One that cannot start has a successor that cannot either, so its rollout would never replace it.
        for pod in older:
            if _get_workload(pod) in restarted and pod["status"]["phase"] == "Pending" and not pods.ending(pod):
                masters.ask(partial(_delete_pod, pod), API_SECONDS)
    return older


def await_publication(masters: Masters, bundle: str, timeout_seconds: int) -> dict[str, str]:
    """Waits until every copy of the CA is `bundle`. Returns the time of the last update in each namespace."""
    path = f"/api/v1/configmaps?fieldSelector=metadata.name={pods.CA_CONFIG_MAP}"
    # A Secret's data is in base64.
    expected = (bundle, base64.b64encode(bundle.encode()).decode())
    for _ in ticks(timeout_seconds, 0.5):
        copies = masters.ask(lambda kubectl: [*kubectl.items(path), *_list_token_secrets(kubectl)], API_SECONDS)
        if not (outdated := [copy for copy in copies if copy.get("data", {}).get("ca.crt") not in expected]):
            metadata = [copy["metadata"] for copy in copies]
            updates = [
                (item["namespace"], entry["time"]) for item in metadata for entry in item.get("managedFields", [])
            ]
            return dict(sorted(updates))
    what = "the controller manager has not published the new CA everywhere"
    raise KbsError(what, details=abridged(list(map(pods.name_of, outdated))), fix="kbs validate, then run this again")


def mounts_secret(pod: Object, secret_names: Collection[str]) -> bool:
    """`secret_names` have the form NAMESPACE/NAME."""
    sources = [*volume.get("projected", {}).get("sources", [volume]) for volume in pod["spec"].get("volumes", [])]
    mounted = (secret.get("secretName") or secret.get("name") for s in sources if (secret := s.get("secret")))
    return not pods.finished(pod) and any(f"{pod['metadata']['namespace']}/{name}" in secret_names for name in mounted)


def describe_pods(older: Sequence[Object]) -> list[str]:
    return [f"{pods.name_of(pod)} ({pods.workload(pod) or 'must be replaced by hand'})" for pod in older]


def _list_token_secrets(kubectl: Kubectl) -> list[Object]:
    """The legacy service account token Secrets in which the controller manager keeps a copy of the CA."""
    secrets = kubectl.items(f"/api/v1/secrets?fieldSelector=type={TOKEN_SECRET_TYPE}")
    return [secret for secret in secrets if "ca.crt" in secret.get("data", {}) and not secret.get("immutable")]


def _get_workload(pod: Object) -> str | None:
    return f"{pod['metadata']['namespace']}/{pods.workload(pod)}" if pods.workload(pod) else None


def _restart_workload(name: str, kubectl: Kubectl) -> None:
    namespace, _, workload = name.partition("/")
    kubectl.run("rollout", "restart", "--namespace", namespace, workload, doing=f"restart {name}")


def _delete_pod(pod: Object, kubectl: Kubectl) -> None:
    where = ("--namespace", pod["metadata"]["namespace"], pod["metadata"]["name"])
    kubectl.run("delete", "pod", *where, "--ignore-not-found", "--wait=false", doing=f"delete {pods.name_of(pod)}")
