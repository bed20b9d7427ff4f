"""Changes that must not be committed, or reported as a success. Each test restores the shared cluster."""

import json
import shutil
import signal

import pytest

from tests.lab.rig import cluster
from tests.lab.surroundings import change_address, interrupt_kbs, read_record

SHORT_TIMEOUT = ("--set", "PROCESS_CHECK_TIMEOUT=12")
KUBELET_CONFIG = "/opt/kubernetes/cfg/kubelet-config.yaml"


@pytest.fixture(scope="module")
def rig():
    with cluster(1, 1, spare=1) as rig:
        yield rig


def run_json(rig, *words, status=0):
    return json.loads(rig.kbs(*words, "--output=json", status=status, quiet=True))


def test_a_kubelet_config_that_breaks_dns_is_rolled_back_from_the_first_host(rig):
    setting = f"KUBELET_CONFIG_FILE={rig.file('dns.yaml', 'clusterDNS: [192.168.3.99]')}"
    with rig.nothing_changes([1]):
        assert "nameserver 192.168.3.99" in rig.kbs("up", "--set", setting, *SHORT_TIMEOUT, status=1)
    assert "192.168.3.99" not in rig.sh(0, f"cat {KUBELET_CONFIG}")
    rig.kbs("plan")


def test_an_earlier_dns_fault_rolls_nothing_back_and_fails_every_up_until_it_is_fixed(rig):
    rule = "meta l4proto { tcp, udp } th dport 53 drop"
    rig.sh(1, f"nft 'table ip blocker {{ chain c {{ type filter hook postrouting priority 0; {rule}; }}; }}'")
    with rig.configured(KUBE_PROXY_EXTRA_ARGS="--v=2"):
        try:
            for verb in (["up"], ["up"], ["upgrade", "--yes"]):
                rig.kbs(*verb, "--set", "PROCESS_CHECK_TIMEOUT=6", status=1)
            assert "--v=2" in rig.sh(1, "cat /etc/systemd/system/kube-proxy.service")
            assert run_json(rig, "plan", status=2)["verification_pending"]
        finally:
            rig.sh(1, "nft delete table ip blocker")
        rig.kbs("up")
        rig.kbs("plan")
    rig.kbs("up")


def test_an_upgrade_to_a_broken_cni_plugin_is_drained_checked_and_rolled_back(rig):
    setting = f"BINARIES_DIR={rig.binaries(bridge=rig.lab.release / 'loopback')}"
    output = rig.kbs("upgrade", "--yes", "--set", setting, "--set", "PROCESS_CHECK_TIMEOUT=15", status=1)
    assert "draining test-0" in output and "draining test-1" not in output
    assert (rig.lab.root(0) / "opt/kubernetes/bin/bridge").read_bytes() == (rig.lab.release / "bridge").read_bytes()
    assert "SchedulingDisabled" not in rig.kubectl("get", "nodes")
    rig.kbs("up")
    rig.kbs("plan")


def test_a_resumed_run_does_not_pass_a_kubelet_that_cannot_reach_the_api(rig):
    rig.sh(1, "sed 's#server: .*#server: https://127.0.0.1:1#' /opt/kubernetes/cfg/kubelet.kubeconfig >/root/bad")
    command = ("redeploy", "nodes", "--set", "KUBELET_EXTRA_ARGS=--kubeconfig=/root/bad", *SHORT_TIMEOUT)
    interrupt_kbs(rig, "restarting kubelet", *command, delay=3)
    rig.kbs(*command, status=1)
    assert "/root/bad" not in rig.sh(1, "cat /etc/systemd/system/kubelet.service")
    rig.kbs("plan")


def test_up_prints_its_plan_first_and_an_older_config_reverts_nothing(rig):
    def get_tier():
        return rig.get("node", "test-1")["metadata"]["labels"].get("tier")

    older = ("--config", shutil.copy(rig.lab.config, rig.lab.config.with_name("older.env")))
    with rig.configured(NODE_LABELS="tier=web"):
        output = rig.kbs("up")
        assert output.index("~ node/test-1") < output.index("updating node/test-1")
        with rig.nothing_changes():
            assert "NODE_LABELS" in run_json(rig, "plan", *older, status=2)["warnings"][0]
            for verb in (["up"], ["redeploy", "nodes"], ["certs", "renew"]):
                assert "kbs up --allow-revert" in rig.kbs(*verb, *older, status=1)
        assert get_tier() == "web"
        shutil.copy(rig.lab.config, older[1])
        assert run_json(rig, "up", *older)["idle"]
    shutil.copy(rig.lab.config, older[1])
    rig.kbs("up", "--allow-revert", *older)
    assert get_tier() is None
    rig.kbs("plan")


@pytest.mark.parametrize("damage", ["truncate -s0 record.json", "rm record.json; truncate -s0 owner.json"])
def test_a_damaged_record_is_named_and_rebuilt(rig, damage):
    expected, starts = read_record(rig), rig.starts([0, 1])
    rig.sh(0, f"cd /var/lib/kbs; cp owner.json /root/; {damage}")
    assert "/var/lib/kbs/record.json" in rig.kbs("backup", rig.lab.home / "rebuilt.backup")
    rig.kbs("up")
    rebuilt = read_record(rig)
    for key in ("cluster_id", "members", "fixed", "software", "voters", "admission"):
        assert rebuilt[key] == expected[key]
    rig.sh(0, "cmp /root/owner.json /var/lib/kbs/owner.json")
    assert rig.restarted(starts) == set()


def test_a_damaged_mark_does_not_let_other_keys_in(rig):
    other = shutil.copytree(rig.lab.cert_dir, rig.lab.home / "other-certs")
    for suffix in ("crt", "key"):
        shutil.copy(other / f"etcd-ca.{suffix}", other / f"ca.{suffix}")
        shutil.copy(rig.lab.cert_dir / f"ca.{suffix}", other / f"etcd-ca.{suffix}")
    for index in (0, 1):
        rig.sh(index, "truncate -s0 /var/lib/kbs/owner.json")
    with rig.nothing_changes():
        for directory in (other, rig.lab.home / "no-certs"):
            assert "kbs certs pull" in rig.kbs("up", "--set", f"CERT_DIR={directory}", status=1)
    rig.kbs("up")
    assert "cluster_id" in rig.sh(1, "cat /var/lib/kbs/owner.json")


def test_an_api_address_that_no_host_has_is_named(rig):
    with rig.configured(MASTER_ADVERTISE_ADDRESS="10.77.0.100"):
        assert run_json(rig, "up")["api_answers"] is False
        rig.sh(0, "ip address add 10.77.0.100/24 dev eth0")
        try:
            assert run_json(rig, "up")["api_answers"] is True
            assert rig.ready_nodes() == {"test-0", "test-1"}
        finally:
            rig.sh(0, "ip address del 10.77.0.100/24 dev eth0")
    rig.kbs("up")


def test_a_failed_run_names_the_host_that_it_added_and_an_interrupted_remove_resumes(rig):
    with rig.configured(NODES=rig.hosts(1, 2)):
        last_line = rig.kbs("up", "--set", "APISERVER_EXTRA_ARGS=--nope", status=1).splitlines()[-1]
        assert "10.77.0.13" in last_line and "no other host" not in last_line
        rig.kbs("up")
    interrupt_kbs(rig, "reloading", "remove", "test-2", "--yes", signal_number=signal.SIGINT)
    rig.kbs("remove", "test-2", "--yes")
    assert "10.77.0.13" not in rig.sh(0, "ip route")
    assert read_record(rig)["retired"] == []
    rig.kbs("plan")


def test_a_node_with_a_new_address_keeps_its_identity(rig):
    before = rig.get("node", "test-1")
    for old_address, new_address in (("10.77.0.12", "10.77.0.99"), ("10.77.0.99", "10.77.0.12")):
        change_address(rig, 1, old_address, new_address)
        rig.configure(NODES=f"centos@{new_address}")
        rig.kbs("up", "--accept-new-host-keys")
        node = rig.get("node", "test-1")
        assert (node["metadata"]["uid"], node["spec"]) == (before["metadata"]["uid"], before["spec"])
        assert node["status"]["addresses"][0]["address"] == new_address
        rig.kbs("validate")
