"""Hosts with unusual network settings: a master whose FORWARD policy is DROP, and a node with an empty resolv.conf."""

import shlex
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.lab.rig import WEB_SERVER, eventually, service
from tests.lab.surroundings import blank_hosts, pod_address

MASTER, NODE = 0, 1
NODE_PORT, HOST_PORT = 30080, 8088
EXTERNAL_ADDRESS = "192.0.2.7"
REJECT_RULE = "FORWARD --match comment --comment '999 reject all' --jump REJECT"
BACKENDS = ("iptables-nft", "iptables-legacy")


@pytest.fixture(scope="module")
def rig():
    with blank_hosts(1, 1, NON_MASQUERADE_CIDR="10.0.0.0/8") as rig:
        source, nameserver = Path(__file__).with_name("dns_server.py").read_text(), rig.lab.address(MASTER)
        rig.sh(MASTER, shlex.join(["systemd-run", "python3", "-c", source, nameserver, EXTERNAL_ADDRESS]))
        rig.sh(MASTER, f"echo nameserver {nameserver} >/etc/resolv.conf; iptables --policy FORWARD DROP")
        rig.sh(NODE, ": >/etc/resolv.conf")
        rig.kbs("up")
        rig.pod("page", NODE, WEB_SERVER, ports=[{"containerPort": 80, "hostPort": HOST_PORT}])
        rig.pod("client", MASTER)
        rig.apply(service("page", type="NodePort", ports=[{"port": 80, "nodePort": NODE_PORT}]))
        yield rig


@contextmanager
def change_host(rig, index, setup, cleanup):
    try:
        rig.sh(index, setup)
        yield
    finally:
        rig.sh(index, cleanup)


def serves_page(rig, address, port):
    """From outside the cluster."""
    return rig.run("curl", "-sm1", f"http://{address}:{port}", status=None) == "hello\n"


def list_dns_nodes(rig):
    pods = rig.get("pods", "--namespace=kube-system", "--selector=k8s-app=kube-dns")["items"]
    return sorted(pod["spec"].get("nodeName", "") for pod in pods if "deletionTimestamp" not in pod["metadata"])


def resolves_external_name(rig, pod):
    lookup = ("/bin/busybox", "nslookup", "-type=a", "outside.example.")
    return EXTERNAL_ADDRESS in rig.kubectl("exec", pod, "--", *lookup, status=None)


def test_coredns_forwards_for_all_pods_and_follows_the_usable_resolvers(rig):
    assert list_dns_nodes(rig) == ["test-0", "test-0"]
    assert all(resolves_external_name(rig, pod) for pod in ("page", "client") for _ in range(3))
    with change_host(rig, NODE, f"echo nameserver {rig.lab.address(MASTER)} >/etc/resolv.conf", ": >/etc/resolv.conf"):
        rig.kbs("up")
        assert list_dns_nodes(rig) == ["test-0", "test-1"]
    rig.kbs("up")
    assert list_dns_nodes(rig) == ["test-0", "test-0"]
    eventually(lambda: resolves_external_name(rig, "page"))
    rig.kbs("plan")


@pytest.mark.parametrize(
    ("setup", "cleanup"),
    [
        ("iptables-legacy --policy FORWARD DROP", "iptables-legacy --policy FORWARD ACCEPT"),
        (f"iptables-nft --append {REJECT_RULE}", f"iptables-nft --delete {REJECT_RULE}"),
    ],
    ids=["legacy policy", "final REJECT rule"],
)
def test_pod_traffic_passes_a_forward_chain_that_starts_to_drop(rig, setup, cleanup):
    with change_host(rig, NODE, setup, cleanup):
        eventually(lambda: rig.fetch("client", "http://page").strip() == "hello", 30)
        eventually(lambda: serves_page(rig, rig.lab.address(MASTER), NODE_PORT), 30)
    assert "-P FORWARD DROP" in rig.sh(MASTER, "iptables --list-rules FORWARD")


def test_a_node_port_is_served_on_every_address(rig):
    address = "10.77.0.200"
    with change_host(rig, NODE, f"ip address add {address}/32 dev eth0", f"ip address delete {address}/32 dev eth0"):
        eventually(lambda: serves_page(rig, address, NODE_PORT), 20)


def test_host_ports_of_running_pods_return_after_a_firewalld_reload(rig):
    rig.pod("deleted", NODE, WEB_SERVER, ports=[{"containerPort": 80, "hostPort": HOST_PORT + 1}])
    stop_timer, start_timer = (f"systemctl {verb} kbs-network-mend.timer" for verb in ("stop", "start"))
    with change_host(rig, NODE, "systemctl start firewalld", "systemctl stop firewalld"):
        with change_host(rig, NODE, f"{stop_timer} kbs-network-mend.service; firewall-cmd --reload", start_timer):
            assert not serves_page(rig, rig.lab.address(NODE), HOST_PORT)
            rig.kubectl("delete", "pod", "deleted")
        eventually(lambda: serves_page(rig, rig.lab.address(NODE), HOST_PORT), 30)
        assert f"--dport {HOST_PORT + 1}" not in rig.sh(NODE, "iptables-save -t nat")
    eventually(lambda: serves_page(rig, rig.lab.address(NODE), HOST_PORT), 30)


def test_pods_reach_the_api_through_strict_rp_filter_when_hosts_are_in_non_masquerade_cidr(rig):
    def connects_to_api():
        connect = ("/bin/busybox", "nc", "-w2", "192.168.3.1", "443", "-e", "/bin/busybox", "true")
        return not rig.kubectl("exec", "page", "--", *connect, status=None)

    # As with flannel, the master's route to the pod is not through the link that the pod's packets arrive on.
    rp_filter = "/proc/sys/net/ipv4/conf/eth0/rp_filter"
    setup = (
        f"ip link add overlay up type bridge; ip route add {pod_address(rig, 'page')} dev overlay; echo 1 >{rp_filter}"
    )
    with change_host(rig, MASTER, setup, f"ip link delete overlay; echo 0 >{rp_filter}"):
        assert connects_to_api()
        with change_host(rig, NODE, "nft insert rule ip kbs postrouting return", "systemctl reload kbs-network"):
            assert not connects_to_api()


def test_down_deletes_the_forward_rules_and_keeps_the_policy(rig):
    rig.sh(NODE, "iptables-legacy --policy FORWARD DROP; systemctl reload kbs-network")
    assert "KBS-FORWARD" in rig.sh(NODE, "iptables-legacy-save")
    rig.kbs("down", "--yes", "--no-backup")
    assert [rig.sh(index, f"{backend}-save | grep KBS || :") for index in (MASTER, NODE) for backend in BACKENDS] == [
        ""
    ] * 4
    assert "-P FORWARD DROP" in rig.sh(MASTER, "iptables-nft --list-rules FORWARD")
    assert "-P FORWARD DROP" in rig.sh(NODE, "iptables-legacy --list-rules FORWARD")
