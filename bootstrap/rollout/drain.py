"""Cordons nodes and evicts their pods, while each workload keeps enough replicas ready."""

import math
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

from bootstrap.cluster import objects, pods, workloads
from bootstrap.cluster.admission_errors import AdmissionError, run_write
from bootstrap.cluster.kubectl import ApiError, Kubectl, Object
from bootstrap.cluster.workloads import Snapshot, get_min_ready
from bootstrap.errors import KbsError, Problems, abridged
from bootstrap.events import WHOLE, Caution, Events, Step
from bootstrap.remote.fleet import ticks
from bootstrap.rollout.evictions import Blocker, EvictionPlanner, describe_outage, describe_unready_pod
from bootstrap.rollout.masters import API_SECONDS, Masters

# A pod that starts or terminates with no error shows no progress, so it gets this many times the timeout.
TRANSITION_TIMEOUT_FACTOR = 5
# A shorter wait is not reported.
_REPORT_AFTER_SECONDS = 5
_CORDON = {"metadata": {"annotations": {objects.CORDONED: "true"}}, "spec": {"unschedulable": True}}


class Blocked(KbsError):
    """Raised when a node cannot be drained. The run stops without a rollback."""


@dataclass(frozen=True)
class Losses:
    """What the operator allows a drain to destroy."""

    emptydir_data: bool = False
    unmanaged_pods: bool = False


NO_LOSSES = Losses()


@dataclass(frozen=True)
class Drain:
    masters: Masters
    events: Events
    seconds: int
    allowed: Losses

    def check(self, nodes: Collection[str]) -> None:
        """Before any change: refuses a loss that is not allowed, and warns of an outage that cannot be avoided."""
        snapshot = self._read_snapshot(nodes)
        self._refuse_losses(snapshot.list_movable_pods(nodes))
        for node in nodes:
            for workload, pod in snapshot.list_workloads_on(node).items():
                is_replicated = get_min_ready(pod, snapshot.count_replicas(workload)) > 0
                if is_replicated and not snapshot.has_other_node(pod, [node]):
                    self.events(Caution(describe_outage(workload, [node])))

    def split_batch(self, nodes: Sequence[str]) -> list[list[str]]:
        """Groups of `nodes` that can be drained together."""
        return workloads.split_batch(self._read_snapshot(nodes), nodes) if len(nodes) > 1 else [list(nodes)]

    def empty(self, nodes: Sequence[str], silent: Collection[str] = ()) -> None:
        """Leaves `nodes` cordoned, unless it fails. `silent` are those of them that do not answer SSH."""
        self.events(Step(WHOLE, f"draining {', '.join(nodes)}"))
        live = self.masters.ask(objects.read_nodes, API_SECONDS)
        try:
            self._cordon([node for node in nodes if node in live and not live[node]["spec"].get("unschedulable")])
            self._evict_all(nodes, silent)
        except BaseException as error:
            try:
                self.uncordon(nodes)
            except KbsError as uncordon_error:
                if isinstance(error, KbsError):
                    raise Problems([error, uncordon_error]) from None
            raise

    def uncordon(self, nodes: Collection[str]) -> None:
        live = self.masters.ask(objects.read_nodes, API_SECONDS) if nodes else {}
        ours = [name for name, node in live.items() if objects.CORDONED in node["metadata"].get("annotations", {})]
        self._patch([name for name in ours if name in nodes], objects.UNCORDON)

    def _cordon(self, nodes: Sequence[str]) -> None:
        try:
            self._patch(nodes, _CORDON)
        except AdmissionError as error:
            raise Blocked(f"could not cordon {', '.join(nodes)}", details=error.details, fix=error.fix) from None

    def _patch(self, nodes: Sequence[str], patch: Object) -> None:
        for node in nodes:
            self.masters.ask(partial(objects.patch_node, name=node, patch=patch), API_SECONDS)

    def _read_snapshot(self, nodes: Collection[str]) -> Snapshot:
        return self.masters.ask(lambda kubectl: workloads.read_snapshot(kubectl, nodes), API_SECONDS)

    def _refuse_losses(self, leaving: Sequence[Object]) -> None:
        losses, options = [], {}
        for pod in (pod for pod in leaving if not pods.ending(pod)):
            where = f"{pods.name_of(pod)} on {pod['spec']['nodeName']}"
            if not (pods.controller(pod) or self.allowed.unmanaged_pods):
                losses.append(f"{where} has no controller to start it elsewhere")
                options["--delete-unmanaged-pods"] = True
            if (volumes := pods.scratch_volumes(pod)) and not self.allowed.emptydir_data:
                losses.append(f"{where} would lose its emptyDir {', '.join(volumes)}")
                options["--delete-emptydir-data"] = True
        if losses:
            fix = f"move those pods yourself, or add {' '.join(options)}"
            raise Blocked("a drain would destroy what cannot be brought back", details=abridged(losses), fix=fix)

    def _evict_all(self, nodes: Sequence[str], silent: Collection[str]) -> None:
        planner, reported = EvictionPlanner(nodes, silent), set[Step | Caution]()
        progress, progressed_at = 0, time.monotonic()
        for _ in ticks(math.inf, 0.4):
            snapshot = self._read_snapshot(nodes)
            current = planner.plan_round(snapshot)
            self._refuse_losses(current.evictions)
            for pod in current.evictions:
                planner.record_eviction(pod, self.masters.ask(partial(_evict_pod, pod=pod), 0))
            if planner.progress > progress:
                progress, progressed_at = planner.progress, time.monotonic()
            stalled_seconds = time.monotonic() - progressed_at

            events: list[Step | Caution] = [Caution(warning) for warning in current.warnings]
            if current.blockers and stalled_seconds > _REPORT_AFTER_SECONDS:
                events.append(Step(WHOLE, f"draining {', '.join(nodes)}: {current.blockers[0].reason}"))
            for event in events:
                if event not in reported:
                    reported.add(event)
                    self.events(event)
            if not current.blockers:
                return
            if stalled_seconds > get_stall_timeout(current.blockers, self.seconds, datetime.now(UTC)):
                raise self._build_timeout_error(nodes, snapshot, current.blockers, stalled_seconds)

    def _build_timeout_error(
        self, nodes: Sequence[str], snapshot: Snapshot, blockers: Sequence[Blocker], stalled_seconds: float
    ) -> Blocked:
        details = []
        for blocker in {blocker.reason: blocker for blocker in blockers}.values():
            details += [blocker.reason, *(describe_unready_pod(snapshot, pod) for pod in blocker.awaited_pods[:3])]
            if (workload := blocker.workload) and snapshot.lacks_pods(workload):
                details += self.masters.ask(partial(_read_creation_errors, workload=workload), API_SECONDS)
        fixes = list(dict.fromkeys(blocker.fix for blocker in blockers))
        return Blocked(
            f"the drain of {', '.join(nodes)} made no progress for {stalled_seconds:.0f} s and was cancelled"
            f" (PROCESS_CHECK_TIMEOUT is {self.seconds} s)",
            details=abridged(list(dict.fromkeys(details))),
            fix="; ".join([*abridged(fixes, 3), "then run the command again"]),
        )


def get_stall_timeout(blockers: Iterable[Blocker], timeout_seconds: int, now: datetime) -> int:
    """The seconds that a drain may wait for `blockers` with no progress."""
    extended = timeout_seconds * TRANSITION_TIMEOUT_FACTOR
    awaited = [*blocker.awaited_pods for blocker in blockers]
    is_extended = any(pods.is_in_transition(pod, now, timedelta(seconds=extended)) for pod in awaited)
    return extended if is_extended else timeout_seconds


def _evict_pod(kubectl: Kubectl, pod: Object) -> str | None:
    """Returns the error, if any. The precondition protects a StatefulSet's new pod of the same name."""
    namespace, name, uid = (pod["metadata"][key] for key in ("namespace", "name", "uid"))
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": namespace, "name": name},
        "deleteOptions": {"preconditions": {"uid": uid}},
    }
    path = f"/api/v1/namespaces/{namespace}/pods/{name}/eviction"
    try:
        run_write(kubectl, "create", f"--raw={path}", "-f-", body=eviction, doing=f"evict {name}")
    except ApiError as error:
        return " ".join(error.details) or "no answer"
    return None


def _read_creation_errors(kubectl: Kubectl, workload: str) -> list[str]:
    """The latest reason, such as a webhook or a quota, why its controller could not create a pod."""
    namespace, _, name = workload.split("/")
    events = kubectl.items(f"/api/v1/namespaces/{namespace}/events?fieldSelector=reason=FailedCreate")
    events.sort(key=lambda event: event.get("lastTimestamp") or "")
    # A Deployment's events are on its ReplicaSet, NAME-HASH.
    own = [e for e in events if name in (owner := e["involvedObject"].get("name", ""), owner.rpartition("-")[0])]
    return [f"{workload}: {event.get('message', '')}" for event in own[-1:]]
