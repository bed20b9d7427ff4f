"""Faults that leave every unit running. `kbs validate` names each, and its next step makes the cluster healthy."""

import json

import pytest

from tests.lab.rig import WEB_SERVER, cluster, eventually, service

MASTER, NODE = range(2)


@pytest.fixture(scope="module")
def rig():
    with cluster(1, 1, SERVICE_CLUSTER_IP_RANGE="192.168.3.0/28") as rig:
        yield rig


def get_checks(rig, *options, status):
    report = json.loads(rig.kbs("validate", "--output=json", *options, status=status, quiet=True))
    return {check["name"]: check for check in report["checks"]}


def get_only_cause(rig, check_name, *options):
    """Asserts that the cluster is degraded and that one problem has a next step. Returns that problem."""
    checks = get_checks(rig, *options, status=2)
    (cause,) = (problem for check in checks.values() for problem in check["problems"] if problem["next"])
    assert cause in checks[check_name]["problems"]
    return cause


def test_an_api_address_that_no_host_has(rig):
    problem = get_only_cause(rig, "API address", "--set", "MASTER_ADVERTISE_ADDRESS=10.77.0.100")
    assert problem["where"] == "MASTER_ADVERTISE_ADDRESS"


def test_a_node_that_is_not_in_the_config(rig):
    assert get_only_cause(rig, "hosts", "--set", "NODES=")["where"] == rig.lab.address(NODE)


def test_a_damaged_record(rig):
    rig.sh(MASTER, ": >/var/lib/kbs/record.json")
    rig.kbs(*get_only_cause(rig, "hosts")["next"].split()[1:])
    assert json.loads(rig.sh(MASTER, "cat /var/lib/kbs/record.json"))["members"]


def test_a_foreign_etcd_member(rig):
    rig.etcdctl(MASTER, "member add foreign --learner --peer-urls=https://127.0.0.1:12380")
    rig.sh(MASTER, get_only_cause(rig, "etcd")["next"].partition("run: ")[2])
    assert len(rig.etcd_members(MASTER)) == 1


def test_a_dead_webhook(rig):
    webhook = {
        "name": "dead.example.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": "https://127.0.0.1:1"},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["configmaps"]}],
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    rig.apply({**kind, "metadata": {"name": "dead"}, "webhooks": [webhook]})
    try:
        eventually(lambda: "webhook" in rig.kubectl("create", "configmap", "probe", "--dry-run=server", status=None))
        assert webhook["name"] in get_only_cause(rig, "API servers")["what"]
    finally:
        rig.kubectl("delete", "validatingwebhookconfiguration", "dead")


def test_a_full_service_range_and_an_unenforced_network_policy(rig):
    metadata = {"name": "deny-all", "namespace": "default"}
    policy = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata}
    # kubernetes and kube-dns have two of the 14 addresses.
    rig.apply({**policy, "spec": {"podSelector": {}}}, *(service(f"filler-{index}") for index in range(12)))
    try:
        assert "range is full" in rig.kubectl("create", "service", "clusterip", "page", "--tcp=80", status=1)
        rig.run("bash", "-c", get_only_cause(rig, "Services")["next"].partition(": ")[2])
        rig.pod("page", MASTER, WEB_SERVER)
        rig.pod("client", NODE)
        rig.apply(service("page"))
        address = rig.get("service", "page")["spec"]["clusterIP"]
        assert address.startswith("10.96.")
        eventually(lambda: rig.fetch("client", "http://page").strip() == "hello")
        assert rig.sh(NODE, f"curl -sm5 http://{address}") == "hello"
        (warning,) = get_checks(rig, status=0)["data path"]["warnings"]
        assert "default/deny-all" in warning
    finally:
        rig.kubectl("delete", "services,networkpolicies,pods", "--field-selector=metadata.name!=kubernetes")
        rig.kubectl("delete", "servicecidrs", "--field-selector=metadata.name!=kubernetes", "--wait=false")
