"""Groups pods by workload, and says how many replicas of each must stay ready during a drain."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from bootstrap.cluster import objects, pods
from bootstrap.cluster.health import node_complaint
from bootstrap.cluster.kubectl import Kubectl, Object

_LIST_PATHS = frozendict(
    deployment="/apis/apps/v1/namespaces/{}/deployments",
    statefulset="/apis/apps/v1/namespaces/{}/statefulsets",
    replicaset="/apis/apps/v1/namespaces/{}/replicasets",
    replicationcontroller="/api/v1/namespaces/{}/replicationcontrollers",
)


@dataclass(frozen=True)
class Snapshot:
    """What a drain decides from."""

    nodes: Mapping[str, Object]
    pods: Sequence[Object]
    """All pods of each namespace that has a pod to move."""
    controllers: Mapping[str, Object]
    """By workload name: the controller, or its Scale if it is a custom resource that has one."""
    budgets: Sequence[Object]

    @cached_property
    def workloads(self) -> Mapping[str, Sequence[Object]]:
        """The pods of each workload, by its name."""
        groups = defaultdict(list)
        for pod in self.pods:
            groups[get_workload_name(pod)].append(pod)
        return groups

    def count_replicas(self, workload: str) -> int:
        """The desired number. If no controller states it, the number of pods that exist."""
        if controller := self.controllers.get(workload):
            return int(controller["spec"].get("replicas", 0))
        return self._count_active_pods(workload)

    def lacks_pods(self, workload: str) -> bool:
        return self._count_active_pods(workload) < self.count_replicas(workload)

    def _count_active_pods(self, workload: str) -> int:
        return sum(not (pods.ending(pod) or pods.finished(pod)) for pod in self.workloads[workload])

    def is_ready(self, pod: Object) -> bool:
        """A pod's own status is stale once its kubelet has stopped reporting."""
        return pods.ready(pod) and self.is_reporting(pods.get_node_name(pod))

    def is_reporting(self, node_name: str | None) -> bool:
        return not node_complaint(self.nodes.get(node_name or ""), must_be_ready=False)

    def list_movable_pods(self, node_names: Collection[str]) -> list[Object]:
        return [pod for pod in self.pods if pods.get_node_name(pod) in node_names and pods.movable(pod)]

    def list_workloads_on(self, node_name: str) -> dict[str, Object]:
        """One movable pod of each, by workload name."""
        return {get_workload_name(pod): pod for pod in self.list_movable_pods([node_name])}

    def has_other_node(self, pod: Object, node_names: Collection[str]) -> bool:
        """Whether the cluster has a node outside `node_names` whose taints `pod` tolerates."""
        return any(name not in node_names and pods.tolerates_node(pod, node) for name, node in self.nodes.items())


def get_workload_name(pod: Object) -> str:
    """As in `default/statefulset/db`. A Deployment's ReplicaSets are one workload."""
    owner = pods.controller(pod) or {"kind": "Pod", "name": pod["metadata"]["name"]}
    return f"{pod['metadata']['namespace']}/{pods.workload(pod) or f'{owner["kind"].lower()}/{owner["name"]}'}"


def get_min_ready(pod: Object, replicas: int) -> int:
    """A majority of the `replicas` of `pod`'s workload, but one is always free to move. 0 for a batch workload."""
    if pod["spec"].get("restartPolicy", "Always") != "Always":
        return 0
    return max(0, min(replicas // 2 + 1, replicas - 1))


def split_batch(snapshot: Snapshot, node_names: Sequence[str]) -> list[list[str]]:
    """Separates nodes whose pods may be unable to move, and that a workload cannot do without at the same time."""

    def conflicts(group: Sequence[str], node_name: str) -> bool:
        for workload, local_pod in snapshot.list_workloads_on(node_name).items():
            affected = [
                pod
                for pod in snapshot.workloads[workload]
                if pods.get_node_name(pod) in (*group, node_name)
                and (pods.has_placement_constraints(pod) or not snapshot.has_other_node(pod, node_names))
            ]
            replicas = snapshot.count_replicas(workload)
            has_budget = any(pods.budgets_of(pod, snapshot.budgets) for pod in affected)
            max_unavailable = 1 if has_budget else replicas - get_min_ready(local_pod, replicas)
            if len(affected) > max_unavailable and len(set(map(pods.get_node_name, affected))) > 1:
                return True
        return False

    groups: list[list[str]] = []
    for node_name in node_names:
        if group := next((group for group in groups if not conflicts(group, node_name)), None):
            group.append(node_name)
        else:
            groups.append([node_name])
    return groups


def read_snapshot(kubectl: Kubectl, node_names: Iterable[str]) -> Snapshot:
    local = [*kubectl.items(f"/api/v1/pods?fieldSelector=spec.nodeName={name}") for name in node_names]
    if not (movable := list(filter(pods.movable, local))):
        return Snapshot({}, (), {}, ())
    namespaces = sorted({pod["metadata"]["namespace"] for pod in movable})
    return Snapshot(
        nodes=objects.read_nodes(kubectl),
        controllers=_read_controllers(kubectl, movable),
        budgets=kubectl.items("/apis/policy/v1/poddisruptionbudgets"),
        # Last, so that readiness is as recent as possible.
        pods=[*kubectl.items(f"/api/v1/namespaces/{namespace}/pods") for namespace in namespaces],
    )


def _read_controllers(kubectl: Kubectl, movable: Iterable[Object]) -> dict[str, Object]:
    controllers, paths = {}, {}
    for workload, owner in {get_workload_name(pod): pods.controller(pod) for pod in movable}.items():
        namespace, kind, name = workload.split("/")
        group = owner.get("apiVersion", "").rpartition("/")[0]
        if "." in group:
            resource = f"{kind}.{group}/{name}"
            result = kubectl.attempt("get", resource, f"--namespace={namespace}", "--subresource=scale", "-ojson")
            if result.ok:
                controllers[workload] = json.loads(result.out)
        elif kind in _LIST_PATHS:
            paths[f"{namespace}/{kind}"] = _LIST_PATHS[kind].format(namespace)
    for prefix, path in paths.items():
        controllers |= {f"{prefix}/{item['metadata']['name']}": item for item in kubectl.items(path)}
    return controllers
