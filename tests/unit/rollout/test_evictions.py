"""Drains a simulated cluster, in which one round is one unit of time."""

import itertools
import random
from datetime import UTC, datetime, timedelta

import pytest

from bootstrap.cluster import pods
from bootstrap.cluster.workloads import Snapshot, get_min_ready, split_batch
from bootstrap.rollout.drain import TRANSITION_TIMEOUT_FACTOR, get_stall_timeout
from bootstrap.rollout.evictions import Blocker, EvictionPlanner

NOW = datetime(2026, 9, 1, tzinfo=UTC)
WORKLOAD = "default/statefulset/db"
BUDGET_ERROR = "Cannot evict pod as it would violate the pod's disruption budget."
MASTER_TAINT = {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}
UIDS = itertools.count()


def make_node(ready="True", taints=()):
    return {"spec": {"taints": taints}, "status": {"conditions": [{"type": "Ready", "status": ready}]}}


def make_pod(node, ready=True, kind="StatefulSet", owner="db", **spec):
    uid = str(next(UIDS))
    owners = [{"controller": True, "apiVersion": "apps/v1", "kind": kind, "name": owner}]
    metadata = {"namespace": "default", "name": f"db-{uid}", "uid": uid, "creationTimestamp": NOW.isoformat()}
    condition = {"type": "Ready" if node else "PodScheduled", "status": str(ready and node is not None)}
    return {
        "metadata": metadata | {"ownerReferences": owners},
        "spec": {"nodeName": node, "containers": [], **spec},
        "status": {"phase": "Running", "conditions": [condition]},
    }


class Simulation:
    """One workload. `schedule` gives the node of an evicted pod's replacement, or None if there is none."""

    def __init__(self, placement, schedule=lambda: "c", startup_rounds=5, creation_rounds=1, **spec):
        self.nodes = {"master": make_node(taints=[MASTER_TAINT])} | {name: make_node() for name in "abc"}
        self.pods = [make_pod(node, **spec) for node in placement]
        self.controllers = {WORKLOAD: {"metadata": {}, "spec": {"replicas": len(placement)}}}
        self.budgets, self.warnings, self.eviction_count = [], set(), 0
        self.lowest_ready_count = len(placement)
        self._schedule, self._spec = schedule, spec
        self._startup_rounds, self._creation_rounds = startup_rounds, creation_rounds
        self._time, self._timers = 0, []

    def take_snapshot(self):
        return Snapshot(self.nodes, list(self.pods), self.controllers, self.budgets)

    def add_budget(self, min_available):
        metadata = {"namespace": "default", "name": "db"}
        self.budgets = [{"metadata": metadata, "spec": {"selector": {}}, "status": {"desiredHealthy": min_available}}]

    def count_ready(self, without=()):
        return sum(self.take_snapshot().is_ready(pod) and pod["spec"]["nodeName"] not in without for pod in self.pods)

    def drain(self, node_names, unreachable_nodes=()):
        """Returns the blockers that remain once nothing makes progress."""
        planner, progress, progressed_at = EvictionPlanner(node_names, unreachable_nodes), 0, self._time
        while True:
            current = planner.plan_round(self.take_snapshot())
            self.warnings |= set(current.warnings)
            for pod in current.evictions:
                planner.record_eviction(pod, self._evict(pod))
            self.lowest_ready_count = min(self.lowest_ready_count, self.count_ready())
            if planner.progress > progress:
                progress, progressed_at = planner.progress, self._time
            if not current.blockers or self._time - progressed_at > 40:
                return current.blockers
            self._time += 1
            assert self._time < 2000
            for due, action in self._timers:
                if due == self._time:
                    action()

    def _evict(self, pod):
        if self.budgets and self.count_ready() - pods.ready(pod) < self.budgets[0]["status"]["desiredHealthy"]:
            return BUDGET_ERROR
        self.eviction_count += 1
        pod["metadata"]["deletionTimestamp"] = NOW.isoformat()
        self._timers.append((self._time + 1, lambda: self.pods.remove(pod)))
        self._timers.append((self._time + self._creation_rounds, self._create))
        return None

    def _create(self):
        self.pods.append(pod := make_pod(self._schedule(), ready=False, **self._spec))
        if pod["spec"]["nodeName"]:
            condition = pod["status"]["conditions"][0]
            self._timers.append((self._time + self._startup_rounds, lambda: condition.update(status="True")))


@pytest.mark.parametrize(("replicas", "expected"), [(0, 0), (1, 0), (2, 1), (3, 2), (4, 3), (5, 3), (10, 6)])
def test_the_minimum_is_a_majority_that_lets_one_replica_move(replicas, expected):
    assert get_min_ready(make_pod("a"), replicas) == expected


@pytest.mark.parametrize("seed", range(40))
def test_a_majority_stays_ready_across_successive_drains(seed):
    generator = random.Random(seed)
    replicas = generator.randint(3, 7)
    simulation = Simulation(
        generator.choices("abc", k=replicas),
        lambda: generator.choice(sorted(set("abc") - set(batch))),
        startup_rounds=generator.randint(1, 30),
        creation_rounds=generator.randint(1, 8),
    )
    for batch in ("a", "bc", "a"):
        assert simulation.drain(list(batch)) == []
        assert not any(pod["spec"]["nodeName"] in batch for pod in simulation.pods)
    assert simulation.lowest_ready_count > replicas // 2


@pytest.mark.parametrize(
    ("placement", "is_blocked", "lowest"), [("a", False, 0), ("ab", False, 1), ("aa", True, 1), ("aab", True, 2)]
)
def test_a_drain_with_no_room_for_replacements_stops_at_the_minimum(placement, is_blocked, lowest):
    simulation = Simulation(placement, lambda: None)
    assert [blocker.workload for blocker in simulation.drain(["a"])] == ([WORKLOAD] if is_blocked else [])
    assert simulation.lowest_ready_count == lowest


def test_a_replica_that_does_not_exist_counts_as_unready():
    simulation = Simulation("abc")
    del simulation.pods[2]
    assert simulation.drain(["a"]) and simulation.eviction_count == 0


def test_an_operator_that_states_no_replicas_keeps_the_number_it_had():
    simulation = Simulation("aaa", creation_rounds=10)
    simulation.controllers = {}
    assert (simulation.drain(["a"]), simulation.lowest_ready_count) == ([], 2)


def test_a_deployments_replica_sets_are_one_workload():
    simulation = Simulation("")
    simulation.controllers = {"default/deployment/db": {"metadata": {}, "spec": {"replicas": 3}}}
    for revision in "xyz":
        simulation.pods.append(pod := make_pod("a", kind="ReplicaSet", owner=f"db-{revision}"))
        pod["metadata"]["labels"] = {"pod-template-hash": revision}
    assert len(EvictionPlanner(["a"]).plan_round(simulation.take_snapshot()).evictions) == 1


def test_unready_pods_and_those_of_jobs_are_evicted_at_once():
    for simulation in (Simulation("aaa", ready=False), Simulation("aaa", restartPolicy="Never")):
        assert len(EvictionPlanner(["a"]).plan_round(simulation.take_snapshot()).evictions) == 3


def test_a_pod_on_a_dead_node_is_neither_awaited_nor_counted():
    simulation = Simulation("abc")
    simulation.nodes["b"] = make_node("Unknown")
    assert simulation.drain(["b"]) == []
    assert simulation.drain(["a"]) and simulation.eviction_count == 0


def test_a_pod_on_an_unreachable_node_goes_first():
    simulation = Simulation("abc")
    assert EvictionPlanner(["a", "b"], ["b"]).plan_round(simulation.take_snapshot()).evictions == [simulation.pods[1]]


def test_the_only_schedulable_node_is_drained_with_a_warning():
    simulation = Simulation("aaa", lambda: None)
    del simulation.nodes["b"], simulation.nodes["c"]
    assert (simulation.drain(["a"]), simulation.eviction_count, len(simulation.warnings)) == ([], 3, 1)


def test_a_cordon_on_the_other_nodes_does_not_excuse_an_outage():
    simulation = Simulation("aaa", lambda: None)
    cordoned = make_node(taints=[{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}])
    simulation.nodes |= {"b": cordoned, "c": cordoned}
    assert simulation.drain(["a"]) and simulation.lowest_ready_count == 2


def test_an_add_on_with_nowhere_to_go_does_not_block():
    simulation = Simulation("aa", lambda: None)
    fields = {"f:metadata": {"f:annotations": {"f:kbs.io/checksum": {}}}}
    simulation.controllers[WORKLOAD]["metadata"]["managedFields"] = [{"manager": "kbs", "fieldsV1": fields}]
    assert (simulation.drain(["a"]), len(simulation.warnings)) == ([], 1)


@pytest.mark.parametrize(("min_available", "is_blocked", "lowest"), [(0, False, 0), (1, True, 1), (3, True, 3)])
def test_a_budget_replaces_the_majority_rule(min_available, is_blocked, lowest):
    simulation = Simulation("aaa", lambda: None)
    simulation.add_budget(min_available)
    blockers = simulation.drain(["a"])
    assert (bool(blockers), simulation.lowest_ready_count) == (is_blocked, lowest)
    assert all("PodDisruptionBudget default/db" in blocker.fix for blocker in blockers)


@pytest.mark.parametrize(("placement", "lowest"), [("a", 0), ("abc", 2), ("aaa", 2), ("aaaaa", 3)])
def test_pods_that_always_return_end_the_drain_with_a_warning(placement, lowest):
    simulation = Simulation(placement, lambda: "a")
    assert (simulation.drain(["a"]), simulation.lowest_ready_count) == ([], lowest)
    assert len(simulation.warnings) == 1


def test_pods_that_return_are_evicted_again_until_a_majority_is_ready_elsewhere():
    choices = iter("aaabc")
    simulation = Simulation("aab", lambda: next(choices))
    assert simulation.drain(["a"]) == []
    assert (simulation.count_ready(without=["a"]), simulation.lowest_ready_count) == (2, 2)


def test_pods_that_return_do_not_get_around_a_budget():
    simulation = Simulation("aa", lambda: "a")
    simulation.add_budget(1)
    assert simulation.drain(["a"])


def test_a_terminated_pod_with_a_finalizer_is_not_awaited():
    simulation = Simulation("a")
    simulation.pods[0]["metadata"] |= {"deletionTimestamp": NOW.isoformat(), "finalizers": ["example.test/never"]}
    simulation.pods[0]["status"]["phase"] = "Failed"
    assert simulation.drain(["a"]) == []


def test_a_webhook_that_rejects_evictions_is_named():
    snapshot, planner = Simulation("a").take_snapshot(), EvictionPlanner(["a"])
    planner.record_eviction(*planner.plan_round(snapshot).evictions, 'failed calling webhook "a.test": refused')
    (blocker,) = planner.plan_round(snapshot).blockers
    assert "webhook a.test" in blocker.fix


@pytest.mark.parametrize(
    ("placement", "spec", "expected"),
    [
        ("abc", {}, [["a", "b"]]),
        ("abc", {"volumes": [{"persistentVolumeClaim": {}}]}, [["a"], ["b"]]),
        ("abccc", {"volumes": [{"persistentVolumeClaim": {}}]}, [["a", "b"]]),
        ("ab", {"nodeSelector": {"disk": "ssd"}}, [["a"], ["b"]]),
        ("aac", {"nodeSelector": {"disk": "ssd"}}, [["a", "b"]]),
    ],
)
def test_a_batch_is_split_between_replicas_that_may_be_pinned(placement, spec, expected):
    assert split_batch(Simulation(placement, **spec).take_snapshot(), ["a", "b"]) == expected


@pytest.mark.parametrize(
    ("node", "metadata", "state", "is_extended"),
    [
        ("a", {}, {"running": {}}, True),
        ("a", {}, {"waiting": {"reason": "ContainerCreating"}}, True),
        ("a", {}, {"waiting": {"reason": "CrashLoopBackOff"}}, False),
        (None, {}, {}, False),
        ("a", {"creationTimestamp": (NOW - timedelta(days=1)).isoformat()}, {"running": {}}, False),
        ("a", {"deletionTimestamp": (NOW + timedelta(hours=1)).isoformat()}, {"running": {}}, True),
        ("a", {"deletionTimestamp": (NOW - timedelta(seconds=2)).isoformat()}, {"running": {}}, True),
        ("a", {"deletionTimestamp": (NOW - timedelta(minutes=1)).isoformat()}, {"running": {}}, False),
    ],
)
def test_only_a_pod_that_starts_or_terminates_normally_extends_the_timeout(node, metadata, state, is_extended):
    pod = make_pod(node, ready=False)
    pod["metadata"] |= metadata
    pod["status"]["containerStatuses"] = [{"state": state}]
    expected = 10 * TRANSITION_TIMEOUT_FACTOR if is_extended else 10
    assert get_stall_timeout([Blocker("reason", "fix", [pod])], 10, NOW) == expected
