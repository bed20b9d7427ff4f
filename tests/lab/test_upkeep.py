"""Three masters and two nodes are upgraded, get new authorities and reboot. The tests share them, in this order."""

import json
import shutil
from pathlib import Path

import pytest

from bootstrap.lab.firmware import firmware
from bootstrap.lab.lab import Lab
from tests.lab.rig import cluster, deployment, eventually, failed, python_pod

NODES = (3, 4)


@pytest.fixture(scope="module")
def rig():
    with cluster(3, 2, BINARIES_DIR=Lab().old_release) as rig:
        rig.add_workload()
        yield rig


def versions(rig):
    return [node["status"]["nodeInfo"]["kubeletVersion"] for node in rig.get("nodes")["items"]]


def reader(rig, index=0):
    return rig.client(index, "read", f"http://{rig.get('service', 'web')['spec']['clusterIP']}")


def test_an_upgrade_stops_at_a_budget_and_resumes_while_a_service_answers(rig):
    assert versions(rig) == ["v1.33.4"] * 5
    assert "runs what the config names" in rig.kbs("upgrade", "--yes")
    rig.configure(BINARIES_DIR=rig.lab.release)
    rig.kubectl("create", "poddisruptionbudget", "stubborn", "--selector=app=web", "--min-available=2")
    with reader(rig) as reads:
        output = rig.kbs("upgrade", "--yes", "--set", "PROCESS_CHECK_TIMEOUT=25", status=1)
        assert "PodDisruptionBudget default/stubborn" in output
        assert output.rindex("restarting kube-apiserver") < output.index("kube-scheduler")
        assert "SchedulingDisabled" not in rig.kubectl("get", "nodes")
        assert versions(rig)[:3] == ["v1.34.3"] * 3 and "v1.33.4" in versions(rig)
        assert "kbs upgrade carries on" in rig.kbs("up", status=1)
        rig.kubectl("delete", "poddisruptionbudget", "stubborn")
        rig.kbs("upgrade", "--yes")
    assert failed(reads) == []
    assert versions(rig) == ["v1.34.3"] * 5
    assert len(list(rig.lab.cert_dir.glob("backups/*-before-1.34.3.backup"))) == 1
    rig.check_workload()
    rig.kbs("plan")


def test_a_minor_version_is_not_taken_back(rig):
    with rig.nothing_changes():
        assert "cannot go back" in rig.kbs("upgrade", "--yes", "--set", f"BINARIES_DIR={rig.lab.old_release}", status=1)


def add_writing_pod(rig):
    template = python_pod("writer", Path(__file__).with_name("pod_client.py").read_text(), {"/results": "/var/tmp"})
    template["spec"]["terminationGracePeriodSeconds"] = 10
    rig.apply(deployment(template))
    eventually(lambda: writes_from_pods(rig))


def writes_from_pods(rig):
    return sorted(json.loads(line) for n in NODES for line in rig.sh(n, "cat /var/tmp/writes || :").splitlines())


@pytest.mark.campaign
def test_the_authorities_are_rotated_with_no_failed_write(rig):
    old = shutil.copytree(rig.lab.cert_dir, rig.lab.home / "old")
    with rig.writer(3) as writes:
        add_writing_pod(rig)
        output = rig.kbs("certs", "rotate-ca", "--yes", status=1)
        assert "(deployment/writer)" in output and "(deployment/coredns)" not in output and "--restart-pods" in output
        assert "nothing to change" in rig.kbs("up")
        rig.kbs("certs", "rotate-ca", "--yes", "--restart-pods")
    from_pods = writes_from_pods(rig)
    rig.kubectl("delete", "deployment", "writer")
    assert failed(writes) == [] and failed(from_pods) == []
    assert from_pods[-1][0] > writes[-1][0] - 5

    as_before = ("--client-certificate", old / "admin.crt", "--client-key", old / "admin.key")
    server = rig.kubectl("config", "view", "--output=jsonpath={.clusters[0].cluster.server}")
    alone = ("--kubeconfig=/dev/null", "--server", server, "--certificate-authority", rig.lab.cert_dir / "ca.crt")
    assert "must be logged in" in rig.kubectl(*alone, *as_before, "get", "--raw=/api/v1/secrets", status=1)
    published = rig.kubectl("get", "configmaps", "--namespace=kube-system", "--output=json")
    for name in ("ca", "etcd-ca", "front-proxy-ca"):
        line = (old / f"{name}.crt").read_text().splitlines()[-3]
        assert line not in published and line not in rig.sh(0, "cat /srv/kubernetes/*.crt")
    assert not list(rig.lab.cert_dir.glob("*.next.*"))
    assert "kbs certs pull" in rig.kbs("up", "--set", f"CERT_DIR={old}", status=1)
    rig.check_workload()
    rig.kbs("plan")


def test_hosts_reboot_in_turn_while_a_service_answers(rig):
    rig.kubectl("cordon", "test-1")
    with reader(rig, 2) as reads, firmware(rig.lab, range(5)) as went_down:
        rig.kbs("reboot", "10.77.0.14", "10.77.0.12", "--yes")
    assert went_down == [1, 3]
    assert failed(reads) == []
    assert [node["metadata"]["name"] for node in rig.get("nodes")["items"] if "unschedulable" in node["spec"]] == [
        "test-1"
    ]
    rig.check_workload()


def test_the_only_api_server_is_not_rebooted(rig):
    for index in (0, 2):
        rig.halt(index, "kube-apiserver")
    assert "has the only healthy API server" in rig.kbs("reboot", "10.77.0.12", "--yes", status=1)
    rig.sh(1, "test ! -e /run/kbs-rebooting")
