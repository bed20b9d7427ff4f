"""The user's own workloads, webhooks and objects on a cluster of one master and two nodes."""

import base64
import json
from pathlib import Path

import pytest

from bootstrap.lab.firmware import firmware
from tests.lab.rig import cluster, eventually
from tests.lab.workloads import applied, make_workload, wait_until_ready, watch_ready_counts

SYSTEM = "--namespace=kube-system"


@pytest.fixture(scope="module")
def rig():
    with cluster(1, 2) as rig:
        yield rig


def list_cordoned_nodes(rig):
    return [node["metadata"]["name"] for node in rig.get("nodes")["items"] if node["spec"].get("unschedulable")]


def make_webhook(*resources, **client_config):
    """It has no backend, unless the test starts one."""
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": resources}
    webhook = {
        "name": "check.example.test",
        "clientConfig": {"url": "https://127.0.0.1:8443/", **client_config},
        "rules": [rule],
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "check"},
        "webhooks": [webhook],
    }


def is_write_rejected(rig):
    return "check.example.test" in rig.kubectl("create", "configmap", "x", "--dry-run=server", status=None)


def make_config_map(name, namespace="default", **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace}, "data": data}


def test_a_majority_stays_ready_while_the_nodes_reboot(rig):
    database = make_workload("db", 3, startup_seconds=8, kind="StatefulSet")
    tolerant = make_workload("tolerant", 3, tolerations=[{"operator": "Exists"}])
    with applied(rig, database, tolerant, make_workload("bound", 2, nodeName="test-1")):
        wait_until_ready(rig, "bound", 2)
        with (
            watch_ready_counts(rig, "db", 3) as database_counts,
            watch_ready_counts(rig, "tolerant", 3) as tolerant_counts,
            firmware(rig.lab, (1, 2)) as rebooted,
        ):
            output = rig.kbs("reboot", "nodes", "--yes")
    assert rebooted == [1, 2]
    assert (min(database_counts), min(tolerant_counts)) == (2, 2)
    assert "default/deployment/bound" in output
    assert list_cordoned_nodes(rig) == []


def test_a_drain_that_would_lose_a_majority_stops_until_a_budget_allows_it(rig):
    pinned = make_workload("pinned", 3, nodeSelector={"kubernetes.io/hostname": "test-2"})
    returning = make_workload("returning", 1, nodeName="test-2")
    finalized = make_workload("finalized", 1, nodeSelector={"kubernetes.io/hostname": "test-2"})
    finalized["spec"]["template"]["metadata"]["finalizers"] = ["example.test/never"]
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "pinned"},
        "spec": {"minAvailable": 0, "selector": pinned["spec"]["selector"]},
    }
    try:
        with applied(rig, pinned, returning, finalized), rig.configured(NODES=rig.hosts(1)):
            wait_until_ready(rig, "finalized", 1)
            with watch_ready_counts(rig, "pinned", 3) as counts:
                output = rig.kbs("remove", "test-2", "--yes", "--set", "PROCESS_CHECK_TIMEOUT=4", status=1)
            assert min(counts) == 2
            assert "default/deployment/pinned" in output and "minAvailable: 0" in output
            assert list_cordoned_nodes(rig) == []
            with applied(rig, budget):
                rig.kbs("remove", "test-2", "--yes")
            assert rig.ready_nodes() == {"test-0", "test-1"}
            assert rig.sh(2, "ls -A /opt /srv").split() == ["/opt:", "/srv:"]
    finally:
        for name in rig.kubectl("get", "pods", "--selector=app=finalized", "--output=name", quiet=True).split():
            rig.kubectl("patch", name, "--type=merge", '--patch={"metadata": {"finalizers": null}}', status=None)
        rig.kbs("up")


def test_a_dead_webhook_is_named_and_fails_only_a_bad_change(rig):
    manifests = rig.file("unchanged/a.json", json.dumps(make_config_map("unchanged", key="value"))).parent
    with rig.configured(MANIFESTS_DIR=manifests):
        rig.kbs("up")
        with applied(rig, make_webhook("pods", "configmaps", "nodes")):
            eventually(lambda: is_write_rejected(rig))
            assert "webhook check.example.test" in rig.kbs("reboot", "10.77.0.12", "--yes", status=1)
            assert "denying all" in rig.kbs("up", "--set", "ADMISSION_CONTROL=AlwaysDeny", status=1)
            rig.kbs("plan")
            assert "webhook check.example.test" in rig.kbs("up", "--set", "APISERVER_EXTRA_ARGS=--v=2")
    rig.kbs("up")
    assert rig.get("validatingadmissionpolicybindings")["items"] == []


@pytest.mark.campaign
def test_a_change_that_breaks_webhook_calls_is_rolled_back(rig):
    connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": "/run/no-such-proxy"}}}
    egress = {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "controlplane", "connection": connection}],
    }
    rig.sh(0, "cat >/run/egress.json", feed=json.dumps(egress))
    rig.sh(0, "cat >/run/webhook.py", feed=Path(__file__).with_name("webhook_server.py").read_text())
    bundle = base64.b64encode((rig.lab.cert_dir / "ca.crt").read_bytes()).decode()
    with applied(rig, make_webhook("configmaps", caBundle=bundle)):
        eventually(lambda: is_write_rejected(rig))
        rig.sh(0, "systemd-run --unit=webhook python3 /run/webhook.py")
        try:
            eventually(lambda: not is_write_rejected(rig))
            setting = "APISERVER_EXTRA_ARGS=--egress-selector-config-file=/run/egress.json"
            assert "webhook check.example.test" in rig.kbs("up", "--set", setting, status=1)
            assert not is_write_rejected(rig)
            rig.kbs("plan")
        finally:
            rig.sh(0, "systemctl stop webhook")


@pytest.mark.campaign
def test_a_master_change_passes_a_dead_webhook_on_everything_and_a_dead_api_service(rig):
    spec = {"group": "example.test", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100}
    api_service = {
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": "v1.example.test"},
        "spec": spec | {"insecureSkipTLSVerify": True, "service": {"namespace": "default", "name": "missing"}},
    }
    with applied(rig, api_service):
        rig.apply(make_webhook("*/*"))
        try:
            eventually(lambda: is_write_rejected(rig))
            assert "webhook check.example.test" in rig.kbs("up", "--set", "APISERVER_EXTRA_ARGS=--v=2")
        finally:
            rig.kubectl("delete", "validatingwebhookconfiguration", "check")
            eventually(lambda: not is_write_rejected(rig))
    rig.kbs("up")


def test_copies_of_an_add_on_survive_its_removal(rig):
    rig.kbs("up", "--set", "KUBE_ENABLE_CLUSTER_UI=true")
    copies = [rig.get(SYSTEM, *name) for name in (("configmap", "coredns"), ("serviceaccount", "headlamp"))]
    copies.append(rig.get("clusterrole", "kbs:coredns"))
    for item in copies:
        metadata = {key: value for key, value in item["metadata"].items() if key not in ("uid", "resourceVersion")}
        item["metadata"] = metadata | {"name": "backup"}
    with applied(rig, *copies):
        rig.kbs("up")
        assert len(rig.get(SYSTEM, "configmap,serviceaccount,clusterrole", "backup")["items"]) == 3
        assert "headlamp" not in rig.kubectl("get", "deployments,services,serviceaccounts", SYSTEM)


def test_an_add_on_does_not_overwrite_the_users_object(rig):
    rig.kubectl("create", "serviceaccount", "headlamp", SYSTEM)
    before = rig.get("serviceaccount", "headlamp", SYSTEM)
    assert "kube-system/serviceaccount/headlamp" in rig.kbs("up", "--set", "KUBE_ENABLE_CLUSTER_UI=true", status=1)
    assert rig.get("serviceaccount", "headlamp", SYSTEM) == before
    rig.kubectl("delete", "serviceaccount", "headlamp", SYSTEM)
    rig.kbs("plan", "--set", "KUBE_ENABLE_CLUSTER_UI=true", status=2)


def test_a_manifest_takes_over_an_add_ons_object_once_the_add_on_is_off(rig):
    account = {
        "apiVersion": "v1",
        "kind": "ServiceAccount",
        "metadata": {"name": "headlamp", "namespace": "kube-system"},
    }
    path = rig.file("takeover/account.json", json.dumps(account))
    rig.kbs("up", "--set", "KUBE_ENABLE_CLUSTER_UI=true")
    with rig.configured(MANIFESTS_DIR=path.parent, KUBE_ENABLE_CLUSTER_UI="true"):
        with rig.nothing_changes([0]):
            assert "account.json" in rig.kbs("up", "--set", "APISERVER_EXTRA_ARGS=--v=2", status=1)
        rig.configure(KUBE_ENABLE_CLUSTER_UI="false")
        rig.kbs("up")
        rig.kbs("plan")
    rig.kubectl("delete", "serviceaccount", "headlamp", SYSTEM)


@pytest.mark.campaign
def test_a_manifest_that_an_autoscaler_would_revert_is_refused(rig):
    scaled = make_workload("scaled", 1)
    path = rig.file("scaled/scaled.json", json.dumps(scaled))
    with rig.configured(MANIFESTS_DIR=path.parent):
        rig.kbs("up")
        rig.kubectl("autoscale", "deployment/scaled", "--min=2", "--max=2")
        eventually(lambda: rig.get("deployment", "scaled")["spec"]["replicas"] == 2)
        output = rig.kbs("up", status=1)
        assert "scaled.json" in output and "spec.replicas" in output
        del scaled["spec"]["replicas"]
        path.write_text(json.dumps(scaled))
        rig.kbs("up")
        rig.kbs("plan")
    assert rig.get("deployment", "scaled")["spec"]["replicas"] == 2
    rig.kubectl("delete", "deployment,horizontalpodautoscaler", "scaled")
