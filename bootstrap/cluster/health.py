"""Judges what the API says of masters, nodes and add-ons. Each check gives a complaint, or the empty string."""

from datetime import datetime

from bootstrap.cluster.kubectl import Kubectl, Object


def node_complaint(node: Object | None, must_be_ready: bool = True) -> str:
    conditions = (node or {}).get("status", {}).get("conditions", [])
    ready = next((condition for condition in conditions if condition["type"] == "Ready"), None)
    if ready is None or ready.get("reason") == "NodeStatusNeverUpdated":
        return "its kubelet has not registered"
    if ready["status"] == "True" or (ready["status"] == "False" and not must_be_ready):
        return ""
    return f"the node is not Ready: {ready.get('message', '')}"


def renewals(kubectl: Kubectl, namespace: str) -> dict[str, float]:
    """When each lease was last renewed, by its holder's clock."""
    leases = kubectl.items(f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")
    times = {lease["metadata"]["name"]: lease["spec"].get("renewTime") for lease in leases}
    return {name: datetime.fromisoformat(time).timestamp() for name, time in times.items() if time}


def deployment_complaint(deployment: Object | None, all_replicas: bool = False) -> str:
    """Content once no older pod is left and a pod of the present template serves."""
    if deployment is None:
        return "it does not exist"
    status = deployment.get("status", {})
    if status.get("observedGeneration", 0) < deployment["metadata"]["generation"]:
        return "the controller manager has not taken it up"
    if status.get("updatedReplicas", 0) < status.get("replicas", 0):
        return "its new pods are not ready"
    ready, wanted = status.get("readyReplicas", 0), deployment["spec"]["replicas"]
    return "" if ready >= (wanted if all_replicas else 1) else f"{ready} of its {wanted} pods are ready"


def pod_troubles(kubectl: Kubectl, selector: str) -> list[str]:
    """Why the selected pods of kube-system are not running, as far as Kubernetes says."""
    troubles = []
    for pod in kubectl.items(f"/api/v1/namespaces/kube-system/pods?labelSelector={selector}"):
        status = pod["status"]
        waiting = [state for c in status.get("containerStatuses", []) if (state := c["state"].get("waiting"))]
        failing = [condition for condition in status.get("conditions", []) if condition["status"] == "False"]
        for cause in (waiting or failing)[:1]:
            where = f"{pod['metadata']['name']} on {pod['spec'].get('nodeName', 'no node')}"
            troubles.append(f"{where}: {cause.get('reason', cause.get('type'))} {cause.get('message', '')}".strip())
    warnings = kubectl.items("/api/v1/namespaces/kube-system/events?fieldSelector=type=Warning")
    warnings.sort(key=lambda event: event.get("lastTimestamp") or "")
    return troubles + [f"event: {event.get('message', '')[:300]}" for event in warnings[-2:]]
