"""Judges pods: which a drain moves, which it would destroy, and which hold an outdated CA."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from bootstrap.cluster.kubectl import Object

CA_CONFIG_MAP = "kube-root-ca.crt"
# For the kubelet to kill a pod whose grace period has ended, and to report that.
_KILL_TIME = timedelta(seconds=30)


def name_of(item: Object) -> str:
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}"


def controller(pod: Object) -> Object:
    """Empty if it has none."""
    owners: list[Object] = pod["metadata"].get("ownerReferences", [])
    return next((owner for owner in owners if owner.get("controller")), {})


def finished(pod: Object) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def ending(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def ready(pod: Object) -> bool:
    conditions = pod["status"].get("conditions", [])
    return not ending(pod) and any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)


def movable(pod: Object) -> bool:
    """Static pods, whose controller is their Node, and those of DaemonSets belong to their host."""
    return not finished(pod) and controller(pod).get("kind") not in ("DaemonSet", "Node")


def scratch_volumes(pod: Object) -> list[str]:
    return [volume["name"] for volume in pod["spec"].get("volumes", []) if "emptyDir" in volume]


def get_node_name(pod: Object) -> str | None:
    """None until it is scheduled."""
    name: str | None = pod["spec"].get("nodeName")
    return name


def tolerates_node(pod: Object, node: Object) -> bool:
    """Ignores the taints of a cordon or a node condition, which are temporary."""

    def matches(toleration: Object, taint: Object) -> bool:
        if toleration.get("effect") not in (None, taint["effect"]) or toleration.get("key") not in (None, taint["key"]):
            return False
        return bool(toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))

    return all(
        any(matches(toleration, taint) for toleration in pod["spec"].get("tolerations", []))
        for taint in node["spec"].get("taints", [])
        if taint["effect"] != "PreferNoSchedule" and not taint["key"].startswith("node.kubernetes.io/")
    )


def has_placement_constraints(pod: Object) -> bool:
    """Whether its replacement may have to wait for the same node."""
    spec = pod["spec"]
    return (
        any(map(spec.get, ("nodeSelector", "affinity", "topologySpreadConstraints")))
        or any("persistentVolumeClaim" in volume for volume in spec.get("volumes", []))
        or any("hostPort" in port for container in spec["containers"] for port in container.get("ports", []))
    )


def get_scheduling_error(pod: Object) -> str | None:
    conditions = pod["status"].get("conditions", [])
    failed = (c for c in conditions if c["type"] == "PodScheduled" and c["status"] == "False")
    return next((condition.get("message", "unschedulable") for condition in failed), None)


def get_container_error(pod: Object) -> str | None:
    """A reason such as CrashLoopBackOff or ImagePullBackOff."""
    reasons = (state["waiting"].get("reason") for state in _get_container_states(pod) if "waiting" in state)
    return next((reason for reason in reasons if reason not in (None, "ContainerCreating", "PodInitializing")), None)


def is_in_transition(pod: Object, now: datetime, startup_limit: timedelta) -> bool:
    """Whether it terminates within its grace period, or started less than `startup_limit` ago with no error."""
    if ending(pod):
        # The timestamp is the end of the grace period.
        return not finished(pod) and now < datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]) + _KILL_TIME
    if ready(pod) or finished(pod) or get_scheduling_error(pod) or get_container_error(pod):
        return False
    starts = [state.get("running", {}).get("startedAt") for state in _get_container_states(pod)]
    starts += [pod["status"].get("startTime"), pod["metadata"]["creationTimestamp"]]
    return now - datetime.fromisoformat(max(filter(None, starts))) < startup_limit


def _get_container_states(pod: Object) -> list[Object]:
    statuses = [*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])]
    return [status.get("state", {}) for status in statuses]


def budgets_of(pod: Object, budgets: Iterable[Object]) -> list[Object]:
    return [
        budget
        for budget in budgets
        if budget["metadata"]["namespace"] == pod["metadata"]["namespace"]
        and (selector := budget["spec"].get("selector")) is not None
        and _selects(selector, pod["metadata"].get("labels", {}))
    ]


def _selects(selector: Object, labels: dict[str, str]) -> bool:
    def holds(rule: Object) -> bool:
        met = labels.get(rule["key"]) in rule["values"] if rule.get("values") else rule["key"] in labels
        return met == (rule["operator"] in ("In", "Exists"))

    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        map(holds, selector.get("matchExpressions", []))
    )


def reads_ca(pod: Object) -> bool:
    sources = (
        s for volume in pod["spec"].get("volumes", []) for s in volume.get("projected", {}).get("sources", [volume])
    )
    return not finished(pod) and any(source.get("configMap", {}).get("name") == CA_CONFIG_MAP for source in sources)


def workload(pod: Object) -> str:
    """What `kubectl rollout restart` takes to replace this pod, or the empty string."""
    owner, revision = controller(pod), pod["metadata"].get("labels", {}).get("pod-template-hash")
    if owner.get("kind") == "ReplicaSet" and revision:
        return f"deployment/{owner['name'].removesuffix(f'-{revision}')}"
    if owner.get("kind") in ("StatefulSet", "DaemonSet") and owner["apiVersion"] == "apps/v1":
        return f"{owner['kind'].lower()}/{owner['name']}"
    return ""
