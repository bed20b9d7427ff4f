import json
import tomllib

import pytest

from bootstrap.cluster import layout
from bootstrap.preflight.reach import rounds
from bootstrap.rollout.diff import diff
from tests.unit.builder import build, live
from tests.unit.preflight.recorded import subjects

HOSTS_FILE = f"{layout.CFG}/kbs-network-hosts.nft"
FIREWALLD = {"tools": frozenset({"firewall-cmd"})}


@pytest.mark.parametrize("non_masquerade", ["", "192.0.2.0/24"])
def test_hosts_outside_non_masquerade_cidr_need_no_rule(non_masquerade):
    built = build(NON_MASQUERADE_CIDR=non_masquerade)
    assert HOSTS_FILE not in built.files("n1")
    assert "cluster_hosts" not in built.text("n1", "kbs-network.sh")


def test_hosts_inside_non_masquerade_cidr_are_masqueraded_first_from_one_shared_file():
    built = build(nodes="n1 n2", NON_MASQUERADE_CIDR="10.0.0.16/28")
    assert built.text("m1", "kbs-network-hosts.nft").split()[4:-1] == ["10.0.0.21,", "10.0.0.22,"]
    assert built.files("m1")[HOSTS_FILE] is built.files("n2")[HOSTS_FILE]
    script = built.text("m1", "kbs-network.sh")
    assert script.index("$cluster_hosts masquerade") < script.index("10.0.0.16/28 return")


def test_a_new_host_inside_non_masquerade_cidr_reloads_the_rules():
    before = build(NON_MASQUERADE_CIDR="10.0.0.0/8")
    plan = diff(build(nodes="n1 n2", after=before, NON_MASQUERADE_CIDR="10.0.0.0/8").hosts["n1"], rewire=True)
    assert [unit.name for unit in plan.rewire] == ["kbs-network"]
    assert HOSTS_FILE in {change.file.path for change in plan.rewire_files}


@pytest.mark.parametrize(("kernel", "mode"), [("4.18.0-553.el8.x86_64", "iptables"), ("5.14.0", "nftables")])
def test_node_ports_are_served_on_every_address(kernel, mode):
    words = build(facts={"kernel": kernel}).text("n1", "kube-proxy.service").split()
    assert {f"--proxy-mode={mode}", "--nodeport-addresses=0.0.0.0/0"} <= set(words)


def test_flannel_port_reaches_flanneld_and_firewalld():
    built = build(FLANNEL_PORT="4790", facts=FIREWALLD)
    assert json.loads(built.text("n1", "flanneld-network.json"))["Backend"] == {"Type": "vxlan", "Port": 4790}
    policy = built.text("n1", "kbs-input.xml")
    assert '<port port="4790" protocol="udp"/>' in policy
    assert "8472" not in policy


def test_the_default_flannel_port_is_left_to_the_kernel():
    expected = '{"Network": "172.16.0.0/16", "Backend": {"Type": "vxlan"}}\n'
    assert live().text("n1", "flanneld-network.json") == expected


@pytest.mark.parametrize(("tools", "expected"), [({"ethtool"}, False), (set(), True)])
def test_udev_disables_checksum_offload_on_a_host_without_ethtool(tools, expected):
    paths = build(facts={"tools": frozenset(tools)}).files("n1")
    assert any(path.endswith(".link") for path in paths) == expected


@pytest.mark.parametrize(
    ("haproxy_version", "systemd", "expected"),
    [
        ((1, 8), 239, False),
        ((2, 2), 252, False),
        ((2, 3), 239, True),
        ((3, 0), 257, True),
        ((), 239, False),
        ((), 247, False),
        ((), 249, True),
    ],
)
def test_keepalive_is_tuned_from_haproxy_2_3(haproxy_version, systemd, expected):
    built = build("m1 m2", facts={"haproxy_version": haproxy_version, "systemd": systemd})
    assert ("srvtcpka-" in built.text("n1", "kbs-api-proxy-haproxy.cfg")) == expected


@pytest.mark.parametrize(
    ("selinux", "setting", "expected"), [(True, "true", True), (True, "false", False), (False, "true", False)]
)
def test_container_selinux_controls_confinement(selinux, setting, expected):
    config = build(facts={"selinux": selinux}, CONTAINER_SELINUX=setting).text("n1", "containerd-config.toml")
    assert tomllib.loads(config)["plugins"]["io.containerd.cri.v1.runtime"]["enable_selinux"] is expected


@pytest.mark.parametrize(
    ("selinux", "plugin", "expected"), [(True, "none", True), (True, "flannel", False), (False, "none", False)]
)
def test_cni_directories_are_writable_by_pods_only_for_a_network_add_on(selinux, plugin, expected):
    script = build(facts={"selinux": selinux}, NETWORK_PLUGIN=plugin).text("n1", "kbs-protection.sh")
    assert ("container_file_t" in script) == expected


def test_preflight_tries_flannel_port():
    tried = [*ways for ways in rounds(subjects(build(FLANNEL_PORT="4790")))]
    assert {way.port.number for way in tried if way.port.protocol == "udp"} == {4790}
