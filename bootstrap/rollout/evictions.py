"""Decides, from one snapshot after another, which pods a drain evicts and what it waits for. Does no I/O."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from bootstrap.cluster import objects, pods
from bootstrap.cluster.admission_errors import parse_rejection, suggest_fix
from bootstrap.cluster.kubectl import Object
from bootstrap.cluster.workloads import Snapshot, get_min_ready, get_workload_name

# The scheduler may still bind a pod just after the cordon.
_INITIAL_ROUNDS = 3


@dataclass(frozen=True)
class Blocker:
    """One reason why the drain is not complete."""

    reason: str
    fix: str
    awaited_pods: Sequence[Object] = ()
    """The unready or terminating pods that it waits for."""
    workload: str | None = None
    """Set if missing replicas can be the cause."""


@dataclass
class Round:
    evictions: list[Object] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    """Empty once the drain is complete."""
    warnings: list[str] = field(default_factory=list)


class EvictionPlanner:
    """Evicts each pod that the nodes had at the cordon. A replacement that returns there counts as unavailable."""

    def __init__(self, node_names: Collection[str], unreachable_nodes: Collection[str] = ()) -> None:
        self._node_names = node_names
        self._unreachable_nodes = unreachable_nodes
        self._round_count = 0
        self._target_uids: set[str] = set()
        self._evicted_workloads: set[str] = set()
        self._retry_counts = Counter[str]()
        self._peak_replicas = Counter[str]()
        self._errors: dict[str, str] = {}
        self._milestones: set[tuple[str, object]] = set()

    @property
    def progress(self) -> int:
        """Grows with each eviction, each termination and each new count of ready replicas, and so is bounded."""
        return len(self._milestones)

    def record_eviction(self, pod: Object, error: str | None) -> None:
        if error is None:
            self._evicted_workloads.add(get_workload_name(pod))
            self._milestones.add(("evicted", _get_uid(pod)))
        else:
            self._errors[_get_uid(pod)] = error

    def plan_round(self, snapshot: Snapshot) -> Round:
        # Nothing can stop a pod whose kubelet is gone.
        local = snapshot.list_movable_pods(list(filter(snapshot.is_reporting, self._node_names)))
        self._round_count += 1
        if self._round_count <= _INITIAL_ROUNDS:
            self._target_uids |= {_get_uid(p) for p in local if get_workload_name(p) not in self._evicted_workloads}
        self._milestones |= {("terminated", uid) for uid in self._target_uids - set(map(_get_uid, local))}
        result = Round()
        for workload in sorted(set(map(get_workload_name, local))):
            self._plan_workload(snapshot, workload, [p for p in local if get_workload_name(p) == workload], result)
        return result

    def _plan_workload(self, snapshot: Snapshot, workload: str, local: Sequence[Object], result: Round) -> None:
        replicas = self._count_replicas(snapshot, workload)
        min_ready = get_min_ready(local[0], replicas)
        if min_ready and self._must_go_down(snapshot, workload, local[0]):
            min_ready = 0
            if not pods.budgets_of(local[0], snapshot.budgets):
                result.warnings.append(describe_outage(workload, self._node_names))

        returned = [pod for pod in local if _get_uid(pod) not in self._target_uids and not pods.ending(pod)]
        if len(returned) > replicas - min_ready > 0 and self._retry_counts[workload] < replicas:
            # The scheduler may choose another node next time.
            self._retry_counts[workload] += 1
            returned.sort(key=snapshot.is_ready)
            self._target_uids.add(_get_uid(returned.pop(0)))
        targets = [pod for pod in local if _get_uid(pod) in self._target_uids]

        ready_count = sum(map(snapshot.is_ready, snapshot.workloads[workload]))
        self._milestones.add((workload, min(ready_count, replicas)))
        spare_count = ready_count - min_ready
        # A pod on an unreachable node goes first, because it may be down already.
        for pod in sorted(targets, key=lambda pod: pods.get_node_name(pod) not in self._unreachable_nodes):
            if pods.ending(pod):
                result.blockers.append(_block_on_termination(pod))
            elif spare_count > 0 or not snapshot.is_ready(pod) or pods.budgets_of(pod, snapshot.budgets):
                spare_count -= snapshot.is_ready(pod)
                result.evictions.append(pod)
                result.blockers.append(self._block_on_eviction(snapshot, pod))
            else:
                result.blockers.append(_block_on_replicas(snapshot, workload, replicas, min_ready))

        if returned and not targets:
            result.blockers += self._check_returned(snapshot, returned, replicas, min_ready)
            result.warnings.append(
                f"{workload} ignores the cordon: {len(returned)} of its {replicas} pods returned to"
                f" {', '.join(self._node_names)}, and will stop if the host is rebooted or removed"
            )

    def _count_replicas(self, snapshot: Snapshot, workload: str) -> int:
        replicas = snapshot.count_replicas(workload)
        # A count of pods drops while the controller has yet to replace an evicted one.
        self._peak_replicas[workload] = max(self._peak_replicas[workload], replicas)
        return replicas if workload in snapshot.controllers else self._peak_replicas[workload]

    def _must_go_down(self, snapshot: Snapshot, workload: str, pod: Object) -> bool:
        """The user cannot change where kbs's add-ons may run, so those never block a drain for lack of a node."""
        controller = snapshot.controllers.get(workload)
        if controller and objects.is_managed(controller):
            return any(map(pods.get_scheduling_error, snapshot.workloads[workload]))
        return not snapshot.has_other_node(pod, self._node_names)

    def _check_returned(
        self, snapshot: Snapshot, returned: Sequence[Object], replicas: int, min_ready: int
    ) -> Iterator[Blocker]:
        """The returned pods stop without an eviction, so enough others must be ready first."""

        def count_ready_elsewhere(group: Sequence[Object]) -> int:
            return sum(snapshot.is_ready(pod) and pods.get_node_name(pod) not in self._node_names for pod in group)

        workload, budgets = get_workload_name(returned[0]), pods.budgets_of(returned[0], snapshot.budgets)
        for budget in budgets:
            if count_ready_elsewhere(_select(snapshot, budget)) < budget.get("status", {}).get("desiredHealthy", 0):
                yield _block_on_budget(snapshot, returned[0], budget)
        attainable = min(min_ready, replicas - len(returned))
        if not budgets and count_ready_elsewhere(snapshot.workloads[workload]) < attainable:
            yield _block_on_replicas(snapshot, workload, replicas, min_ready)

    def _block_on_eviction(self, snapshot: Snapshot, pod: Object) -> Blocker:
        name, error = pods.name_of(pod), self._errors.get(_get_uid(pod))
        if error is None:
            return Blocker(f"{name} is being evicted", "raise PROCESS_CHECK_TIMEOUT")
        budgets, fix = pods.budgets_of(pod, snapshot.budgets), suggest_fix(parse_rejection(error))
        if fix is None and len(budgets) == 1 and "disruption budget" in error:
            return _block_on_budget(snapshot, pod, budgets[0])
        if fix is None and len(budgets) > 1:
            fix = f"keep only one of the PodDisruptionBudgets {', '.join(map(pods.name_of, budgets))}"
        return Blocker(f"the eviction of {name} failed: {error}", fix or f"delete the pod {name}")


def describe_outage(workload: str, node_names: Collection[str]) -> str:
    return f"{workload} has no other node to run on, and is down while {', '.join(node_names)} is drained"


def describe_unready_pod(snapshot: Snapshot, pod: Object) -> str:
    name, node_name = pods.name_of(pod), pods.get_node_name(pod)
    if node_name and not snapshot.is_reporting(node_name):
        return f"{name} is on {node_name}, whose kubelet does not report"
    if pods.ending(pod):
        if pods.finished(pod) and (finalizers := pod["metadata"].get("finalizers")):
            return f"{name} has terminated, but is held by the finalizer {', '.join(finalizers)}"
        return f"{name} is terminating; its grace period ends at {pod['metadata']['deletionTimestamp']}"
    if error := pods.get_scheduling_error(pod):
        return f"{name} cannot be scheduled: {error}"
    return f"{name} is not ready: {pods.get_container_error(pod) or pod['status'].get('phase', 'Pending')}"


def _block_on_termination(pod: Object) -> Blocker:
    name = pods.name_of(pod)
    return Blocker(f"{name} has not terminated", f"wait until {name} has terminated", [pod])


def _block_on_replicas(snapshot: Snapshot, workload: str, replicas: int, min_ready: int) -> Blocker:
    return Blocker(
        f"{workload} must keep {min_ready} of its {replicas} replicas ready",
        f"make enough replicas of {workload} ready on other nodes, or allow the outage with a PodDisruptionBudget"
        " that selects its pods and has minAvailable: 0",
        _list_unready(snapshot, snapshot.workloads[workload]),
        workload,
    )


def _block_on_budget(snapshot: Snapshot, pod: Object, budget: Object) -> Blocker:
    name = f"PodDisruptionBudget {pods.name_of(budget)}"
    # kbs would revert an edit of its own budget.
    alternative = "" if objects.is_managed(budget) else ", or relax it"
    return Blocker(
        f"{name} does not allow the disruption of {pods.name_of(pod)}",
        f"make more pods of {name} ready on other nodes{alternative}",
        _list_unready(snapshot, _select(snapshot, budget)),
        get_workload_name(pod),
    )


def _list_unready(snapshot: Snapshot, group: Sequence[Object]) -> list[Object]:
    return [pod for pod in group if not snapshot.is_ready(pod) and (pods.ending(pod) or not pods.finished(pod))]


def _select(snapshot: Snapshot, budget: Object) -> list[Object]:
    return [pod for pod in snapshot.pods if pods.budgets_of(pod, [budget])]


def _get_uid(pod: Object) -> str:
    return str(pod["metadata"]["uid"])
