import pytest

from bootstrap.cluster import pods


def pod(name, owner="ReplicaSet", labels=None, volumes=()):
    """A name's first letter is its workload. Then `+` is ready, `-` is not, and `x` is ending."""
    owners = [{"controller": True, "apiVersion": "apps/v1", "kind": owner, "name": f"{name[0]}-5d", "uid": name[0]}]
    metadata = {"namespace": "default", "name": name, "uid": name, "labels": labels or {}}
    metadata |= {"ownerReferences": owners if owner else []} | ({"deletionTimestamp": "now"} if name[1] == "x" else {})
    conditions = [{"type": "Ready", "status": str(name[1] != "-")}]
    return {
        "metadata": metadata,
        "spec": {"volumes": volumes},
        "status": {"phase": "Running", "conditions": conditions},
    }


@pytest.mark.parametrize(
    ("owner", "movable", "workload"),
    [
        ("ReplicaSet", True, "deployment/a"),
        ("StatefulSet", True, "statefulset/a-5d"),
        ("DaemonSet", False, "daemonset/a-5d"),
        ("Node", False, ""),
        ("Job", True, ""),
        ("", True, ""),
    ],
)
def test_who_moves_and_who_restarts_a_pod(owner, movable, workload):
    judged = pod("a+1", owner, {"pod-template-hash": "5d"})
    assert (pods.movable(judged), pods.workload(judged)) == (movable, workload)


@pytest.mark.parametrize(
    ("selector", "selects"),
    [
        (None, False),
        ({}, True),
        ({"matchLabels": {"app": "web"}}, True),
        ({"matchLabels": {"app": "db"}}, False),
        ({"matchExpressions": [{"key": "app", "operator": "In", "values": ["web"]}]}, True),
        ({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["web"]}]}, False),
        ({"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["web"]}]}, True),
        ({"matchExpressions": [{"key": "tier", "operator": "Exists"}]}, False),
        ({"matchExpressions": [{"key": "tier", "operator": "DoesNotExist"}]}, True),
    ],
)
def test_a_budget_is_found_by_its_selector(selector, selects):
    budgets = [{"metadata": {"namespace": space}, "spec": {"selector": selector}} for space in ("default", "other")]
    assert pods.budgets_of(pod("a+1", labels={"app": "web"}), budgets) == budgets[:selects]


def test_only_pods_that_mount_the_ca_hold_up_a_rotation():
    source = {"configMap": {"name": "kube-root-ca.crt"}}
    mounts = ([], [{"emptyDir": {}}], [source], [{"projected": {"sources": [{"serviceAccountToken": {}}, source]}}])
    assert [pods.reads_ca(pod("a+1", volumes=volumes)) for volumes in mounts] == [False, False, True, True]
