import json

import pytest

from bootstrap.cluster.objects import title
from bootstrap.components.addons import node_object
from bootstrap.components.manifests import check_manifest_ownership, read_manifests
from bootstrap.errors import KbsError
from tests.unit.builder import live, settings

RBAC = "rbac.authorization.k8s.io/v1"


def make_object(kind, name, namespace=None, version="v1", metadata=frozendict(), **fields):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **metadata}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


MANAGED = [
    node_object(live().cluster.record.members[1], settings(NODE_LABELS="tier=web")),
    make_object("ConfigMap", "coredns", "kube-system"),
    make_object("ClusterRoleBinding", "kbs:cluster-admins", version=RBAC),
]


def read_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return read_manifests(directory)


@pytest.mark.parametrize(
    "item",
    [
        make_object("ConfigMap", "coredns", "kube-system"),
        {"kind": "List", "items": [make_object("ConfigMap", "coredns", "kube-system")]},
        make_object("ClusterRoleBinding", "kbs:cluster-admins", "ignored", RBAC),
        make_object("ConfigMap", "kube-root-ca.crt", "shop"),
        make_object("Node", "n1", metadata={"labels": {"tier": "db"}}),
        make_object("Node", "n1", metadata={"annotations": {"kbs.io/labels": ""}}),
        make_object("Node", "n1", spec={"taints": []}),
        make_object("Node", "removed"),
    ],
)
def test_an_object_with_another_owner_is_refused(tmp_path, item):
    manifests = read_files(tmp_path, {"a.json": item})
    with pytest.raises(KbsError) as caught:
        check_manifest_ownership(manifests, MANAGED)
    assert caught.value.where == str(tmp_path / "a.json")


@pytest.mark.parametrize(
    "item",
    [
        make_object("ConfigMap", "coredns"),
        make_object("ConfigMap", "coredns", "kube-system", "example.test/v1"),
        make_object("ServiceAccount", "headlamp", "kube-system"),
        make_object("Node", "n1", metadata={"labels": {"rack": "4"}}),
    ],
)
def test_a_similar_object_is_accepted(tmp_path, item):
    manifests = read_files(tmp_path, {"a.json": item})
    check_manifest_ownership(manifests, MANAGED)
    assert manifests == (item,)


@pytest.mark.parametrize(("kind", "namespace"), [("ConfigMap", "default"), ("Namespace", "ignored")])
def test_two_definitions_of_an_object_must_be_equal(tmp_path, kind, namespace):
    files = {"a.json": make_object(kind, "x"), "b.json": make_object(kind, "x", namespace)}
    assert len(read_files(tmp_path, files)) == 1
    with pytest.raises(KbsError) as caught:
        read_files(tmp_path, {"b.json": make_object(kind, "x", namespace, metadata={"labels": {"a": "b"}})})
    assert caught.value.where == str(tmp_path / "b.json") and "a.json" in caught.value.what


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("kustomization.yaml", "resources: [a.yaml]"),
        ("app/Kustomization", ""),
        ("other.yaml", make_object("Component", "x", version="kustomize.config.k8s.io/v1alpha1")),
        ("app/Chart.yaml", "{apiVersion: v2, name: app}"),
    ],
)
def test_kustomize_and_helm_sources_are_refused(tmp_path, name, content):
    with pytest.raises(KbsError, match="Kustomize and Helm sources are not supported") as caught:
        read_files(tmp_path, {name: content, "z.yaml": "{{ template }"})
    assert caught.value.where == str(tmp_path / name)


def test_an_object_in_a_file_with_kustomizes_name_is_read(tmp_path):
    flux = make_object("Kustomization", "app", version="kustomize.toolkit.fluxcd.io/v1")
    assert list(map(title, read_files(tmp_path, {"kustomization.yaml": flux}))) == ["kustomization/app"]


@pytest.mark.parametrize("metadata", [{"labels": ["a"]}, {"annotations": "a"}, {"namespace": 1}, {"name": None}])
def test_malformed_metadata_is_refused(tmp_path, metadata):
    with pytest.raises(KbsError):
        read_files(tmp_path, {"a.json": make_object("ConfigMap", "x", metadata=metadata)})


def test_fields_that_kubernetes_sets_are_dropped(tmp_path):
    expected = make_object("ClusterRole", "x", version=RBAC, aggregationRule={"clusterRoleSelectors": []})
    exported = expected | {"rules": [], "metadata": {"name": "x", "uid": "1", "resourceVersion": "7"}}
    assert read_files(tmp_path, {"a.json": exported}) == (expected,)
