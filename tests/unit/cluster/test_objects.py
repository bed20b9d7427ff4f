import copy

import pytest

from bootstrap.cluster.objects import (
    Live,
    _node_patch,
    compare,
    differences,
    is_managed,
    list_new_addon_objects,
    managed,
    title,
)
from bootstrap.components.addons import DNS_DEPLOYMENT, addon_objects, node_object
from tests.unit.builder import live, settings

ADDONS = {title(item): item for item in addon_objects(live().cluster, True)}
POD = "spec.template.spec"


def summary(changes):
    return [(change.action, title(change.wanted), *change.fields) for change in changes]


def node(**names):
    return node_object(live().cluster.record.members[1], settings(**names))


@pytest.mark.parametrize(
    ("wanted", "found", "expected"),
    [
        ({"a": {"b": 1}}, {"a": {"b": 1, "defaulted": 2}, "status": {}}, []),
        ({"a": {"b": 1, "c": 2}}, {"a": {"b": 2}}, ["a.b", "a.c"]),
        ({"a": [], "b": {}, "c": ""}, {}, []),
        ({"allowPrivilegeEscalation": False}, {}, ["allowPrivilegeEscalation"]),
        ({"a": 0}, {"a": "25%"}, ["a"]),
        ({"args": ["-a", "-b"]}, {"args": ["-b", "-a"]}, ["args"]),
        ({"ports": [{"port": 1}, {"port": 2}]}, {"ports": [{"port": 3}, {"port": 2}, {"port": 1}]}, []),
        (
            {"ports": [{"name": "a", "port": 1}]},
            {"ports": [{"name": "b"}, {"name": "a", "port": 2}]},
            ["ports[0].port"],
        ),
        ({"ports": [{"port": 1}]}, {"ports": []}, ["ports"]),
        ({"subjects": [{"name": "a"}]}, {"subjects": [{"name": "a"}, {"name": "intruder"}]}, ["subjects"]),
        ({"metadata": {"labels": {"role": ""}}}, {"metadata": {"labels": {}}}, ["metadata.labels.role"]),
    ],
)
def test_differences(wanted, found, expected):
    assert list(differences(wanted, found)) == expected


def test_objects_are_created_left_alone_and_deleted():
    assert summary(compare(ADDONS.values(), Live())) == [("create", name) for name in ADDONS]
    assert summary(compare(ADDONS.values(), Live(others=ADDONS))) == []
    assert summary(compare([], Live(others=ADDONS))) == [("delete", name) for name in ADDONS]


def test_a_node_is_never_deleted():
    assert compare([], Live(nodes={"n1": node()})) == ()


def test_an_edited_add_on_names_the_field():
    edited = copy.deepcopy(ADDONS)
    edited[DNS_DEPLOYMENT]["spec"]["template"]["spec"]["containers"][0]["image"] = "other"
    expected = [("update", DNS_DEPLOYMENT, f"{POD}.containers[0].image")]
    assert summary(compare(ADDONS.values(), Live(others=edited))) == expected


def test_a_field_that_we_no_longer_set_is_a_change():
    old, new = (managed({"kind": "ConfigMap", "metadata": {"name": "a"}, "data": d}) for d in ({"b": "1"}, {}))
    assert summary(compare([new], Live(others={title(old): old}))) == [("update", "configmap/a")]


@pytest.mark.parametrize(
    ("setting", "before", "now", "field"),
    [
        ("NODE_LABELS", "", "tier=web", "metadata.labels.tier"),
        ("NODE_LABELS", "", "tier=", "metadata.labels.tier"),
        ("NODE_LABELS", "tier=web", "tier=", "metadata.labels.tier"),
        ("NODE_LABELS", "tier=web", "", "metadata.labels.tier"),
        ("NODE_TAINTS", "", "gpu:NoSchedule", "spec.taints"),
        ("NODE_TAINTS", "gpu:NoSchedule", "", "spec.taints"),
        ("NODE_TAINTS", "gpu:NoSchedule", "gpu:NoExecute", "spec.taints"),
        ("NODE_TAINTS", "gpu:NoSchedule gpu:NoExecute", "gpu:NoExecute", "spec.taints"),
        ("NODE_TAINTS", "gpu=a:NoSchedule", "gpu=b:NoSchedule", "spec.taints"),
        ("NODE_TAINTS", "gpu=a:NoSchedule", "gpu:NoSchedule", "spec.taints"),
    ],
)
def test_a_node_follows_the_config(setting, before, now, field):
    (change,) = compare([node(**{setting: now})], Live(nodes={"n1": node(**{setting: before})}))
    assert change.fields == (field,)


def test_what_others_put_on_a_node_is_no_change():
    wanted = node(NODE_TAINTS="gpu:NoExecute")
    found = copy.deepcopy(wanted)
    found["metadata"]["labels"]["theirs"] = "x"
    found["spec"]["taints"][0]["timeAdded"] = "2026-09-01T00:00:00Z"
    found["spec"]["taints"].append({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"})
    assert compare([wanted], Live(nodes={"n1": found})) == ()


@pytest.mark.parametrize(
    ("effects", "now", "expected"),
    [
        ("gpu:NoSchedule", "gpu:NoSchedule", None),
        (None, "gpu:NoSchedule", None),
        ("gpu:NoSchedule", "", ["NoExecute"]),
        ("gpu:NoSchedule", "gpu:PreferNoSchedule", ["NoExecute", "PreferNoSchedule"]),
    ],
)
def test_the_users_taint_with_the_same_key_stays(effects, now, expected):
    found = node(NODE_TAINTS="gpu:NoSchedule")
    found["spec"]["taints"].append({"key": "gpu", "effect": "NoExecute"})
    found["metadata"]["annotations"] |= {"kbs.io/taint-effects": effects} if effects else {}
    changes = compare([node(NODE_TAINTS=now)], Live(nodes={"n1": found}))
    patches = [_node_patch(change.wanted, change.live) for change in changes]
    assert [[taint["effect"] for taint in patch["spec"]["taints"]] for patch in patches] == list(
        filter(None, [expected])
    )


@pytest.mark.parametrize(
    ("manager", "annotation", "expected"),
    [
        ("kbs", "kbs.io/checksum", True),
        ("kbs", "other", False),
        ("kubectl-create", "kbs.io/checksum", False),
        ("kbs-manifests", "kbs.io/checksum", False),
    ],
)
def test_only_an_object_that_kbs_applied_is_managed(manager, annotation, expected):
    item = copy.deepcopy(ADDONS[DNS_DEPLOYMENT])
    fields = {"f:metadata": {"f:annotations": {f"f:{annotation}": {}}}}
    item["metadata"]["managedFields"] = [{"manager": manager, "fieldsV1": fields}]
    assert is_managed(item) == expected


def test_only_an_add_on_that_is_turned_on_is_checked_for_name_collisions():
    without_ui = {name: item for name, item in ADDONS.items() if "headlamp" not in name}
    del without_ui["kube-system/configmap/coredns"]
    new = list_new_addon_objects(ADDONS.values(), Live(others=without_ui))
    assert {item["metadata"]["name"] for item in new} == {"headlamp"}
