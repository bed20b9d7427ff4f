from dataclasses import replace

import pytest

from bootstrap.cluster import layout
from bootstrap.preflight.network_checks import check_ports
from bootstrap.preflight.reach import rounds
from bootstrap.preflight.run import NAMES, check_facts, check_hosts, list_warnings
from bootstrap.remote.units import Units, UnitState
from tests.unit.builder import build, live, settings
from tests.unit.preflight.recorded import EL8, EL9, EL10, RECORDED_AT, UBUNTU, for_builder, subjects, system


def mount(directory, *, type="xfs", options="rw", free_mib=90_000, free_inodes=900_000):
    """The probe's sections for `directory` on a file system of 100,000 MiB and a million inodes."""
    return {
        "directories": f"{directory}\t{directory}",
        "usage": f"{1 << 20} 100000 {free_mib} 1000000 {free_inodes} {directory}",
        "mounts": f"{directory} {type} {options} 0 0",
    }


def forward_chain(policy, *rules):
    lines = ["table inet filter {", "chain forward {", f"type filter hook forward priority 0; policy {policy};", *rules]
    return {"forward-chain inet filter forward": "\n".join([*lines, "}", "}"])}


def problems(replaced, **names):
    return [str(error) for error in check_facts(subjects(build(facts=for_builder(replaced), **names))[0])]


@pytest.mark.parametrize("host", [{}, EL8, EL9, EL10, UBUNTU], ids=["lab", "el8", "el9", "el10", "ubuntu"])
def test_a_blank_host_passes(host):
    assert problems(host) == []


@pytest.mark.parametrize(
    ("name", "host", "names", "said"),
    [
        ("system", system("CentOS Linux 7", "3.10.0-1160.el7.x86_64", 219), {}, "cannot run Kubernetes 1.34"),
        ("system", system("CentOS Linux 7", "5.4.278-1.el7.elrepo.x86_64", 219), {}, "past its end of life"),
        ("system", system("Ubuntu 18.04.6 LTS", "4.15.0-213-generic", 237), {}, "Ubuntu 18.04.6 LTS"),
        ("cgroups", EL8, {"K8S_VERSION": "1.35"}, "systemd.unified_cgroup_hierarchy=1"),
        ("modules", EL10 | {"missing-modules": "br_netfilter"}, {}, "kernel-modules-extra-6.12.0-55.el10.x86_64"),
        ("modules", UBUNTU | {"missing-modules": "vxlan"}, {}, "linux-modules-extra-6.8.0-45-generic"),
        ("modules", {"missing-modules": "overlay"}, {}, "apt reinstall linux-image-"),
        ("clock", {"clock": RECORDED_AT + 300}, {}, "300 s ahead of"),
        ("clock", {"clock": RECORDED_AT - 300}, {}, "300 s behind"),
        ("memory", {"memory": "MemTotal: 1048576 kB"}, {}, "has 1024 MiB"),
        ("disk", mount("/var/lib/etcd", free_mib=1), {}, "1 MiB free in /var/lib/etcd"),
        ("disk", mount("/var/lib/containerd", free_mib=14_000), {}, "evicts pods below 15%"),
        ("disk", mount("/srv/kubernetes", free_inodes=0), {}, "0 free inodes"),
        ("mounts", mount("/opt", options="ro"), {}, "is mounted ro"),
        ("mounts", mount("/var/lib/containerd", options="noexec"), {"CONTAINER_SNAPSHOTTER": "native"}, "noexec"),
        ("mounts", mount("/var/lib/containerd", type="nfs4"), {}, "overlayfs snapshotter cannot work"),
        ("commands", {"missing-commands": "setpriv\nuseradd"}, {}, "setpriv, useradd"),
        ("commands", {"missing-commands": "modprobe", "missing-modules": "overlay"}, {}, "kmod"),
        ("localhost", {"read-only": "/etc/hosts", "file /etc/hosts": "|::1 localhost"}, {}, "127.0.0.1 localhost"),
        ("forwarding", forward_chain("drop", "ct state established,related accept"), {}, "inet filter forward"),
        ("forwarding", forward_chain("accept", "counter reject with icmp port-unreachable"), {}, "172.16.0.0/16"),
        ("ranges", {"routes": "blackhole 172.16.1.0/26 proto bird"}, {}, "overlaps FLANNEL_NET"),
        ("ranges", {"routes": "192.168.0.0/16 via 10.0.0.1 dev eth0"}, {}, "overlaps SERVICE_CLUSTER_IP_RANGE"),
        ("resolver", {"file /etc/resolv.conf": "|nameserver ::1"}, {}, "loop"),
        ("ports", {"listening": "udp UNCONN 0 0 0.0.0.0:8472 0.0.0.0:*"}, {}, "8472/udp, which flanneld needs"),
        ("leftovers", {"present": "/etc/rancher/k3s"}, {}, "/etc/rancher/k3s"),
        ("packages", {"tools": ""}, {}, "lacks iptables nftables, and has neither dnf nor apt"),
        ("packages", EL9, {"BUNDLE": "a"}, "container-selinux iptables-nft nftables policycoreutils-python-utils"),
    ],
)
def test_each_fault_is_named_with_its_fix_and_can_be_skipped_alone(name, host, names, said):
    (problem,) = problems(host, **names)
    assert problem.startswith("10.0.0.11: ")
    assert f"[{name}]\n  next: " in problem
    assert said in problem
    assert problems(host, **names, SKIP_CHECKS=name) == []
    assert problems(host, **names, SKIP_CHECKS=" ".join(set(NAMES) - {name})) == [problem]


@pytest.mark.parametrize(
    ("host", "names"),
    [
        (EL9, {"K8S_VERSION": "1.35"}),
        ({"clock": RECORDED_AT + 30}, {}),
        ({"missing-modules": "vxlan"}, {"NETWORK_PLUGIN": "routes"}),
        ({"routes": "0.0.0.0/1 dev tun0\n128.0.0.0/1 dev tun0"}, {}),
        (
            {
                "file /etc/resolv.conf": "|nameserver 127.0.0.53",
                "file /run/systemd/resolve/resolv.conf": "|nameserver 10.0.0.1",
            },
            {},
        ),
        (mount("/var/lib/containerd", options="rw,noexec"), {}),
        (mount("/var/lib/containerd", free_mib=0), {"CONTAINER_STORAGE_DIR": "/data/containerd"}),
        (mount("/srv/kubernetes", free_mib=100), {}),
        ({"routes": "blackhole 172.16.0.0/12"}, {}),
        ({"read-only": "/etc/hosts", "file /etc/hosts": "|127.0.0.1\tm1 localhost"}, {}),
        ({"file /etc/resolv.conf": "|nameserver ::1"}, {"KUBELET_EXTRA_ARGS": "--resolv-conf=/etc/pods.conf"}),
        ({"file /etc/resolv.conf": "|nameserver ::1"}, {"KUBE_ENABLE_CLUSTER_DNS": "false"}),
        ({"missing-accounts": "user haproxy"}, {}),
        (forward_chain("drop", "ip saddr 172.16.0.0/16 accept", "ip daddr 172.16.0.0/16 accept"), {}),
        (forward_chain("accept", "tcp dport 25 drop"), {}),
    ],
)
def test_what_does_no_harm_passes(host, names):
    assert problems(host, **names) == []


@pytest.mark.parametrize("text", ["", "|nameserver example.com"])
def test_hosts_with_no_nameserver_share_one_warning(text):
    hosts = subjects(build(facts=for_builder({"file /etc/resolv.conf": text})))
    assert check_hosts(hosts[0].settings, hosts) == []
    assert [warning.where for warning in list_warnings(hosts)] == ["10.0.0.11, 10.0.0.21"]


@pytest.mark.parametrize(
    "host",
    [{"file /etc/resolv.conf": "|nameserver 127.0.0.1"}, mount("/var/lib/kubelet", free_mib=0), forward_chain("drop")],
    ids=["resolver", "disk", "forwarding"],
)
def test_these_errors_are_warnings_for_a_host_of_the_cluster(host):
    assert len(problems(host)) == 1
    master = subjects(build(facts=for_builder(host | {f"file {layout.OWNER}": "|{}"})))[0]
    assert (check_facts(master), len(list_warnings([master]))) == ([], 1)


def test_routes_need_one_subnet():
    master, node = subjects(build(facts=for_builder({}), NETWORK_PLUGIN="routes"))
    (error,) = check_facts(replace(master, members=(master.member, replace(node.member, address="10.0.1.21"))))
    assert "10.0.1.21 is outside its subnet 10.0.0.0/24" in error.what


def test_a_misspelt_check_is_refused():
    config = settings(SKIP_CHECKS="memroy")
    (error,) = check_hosts(config, [])
    assert "memroy" in error.what
    assert "memory" in error.fix


def test_ports_are_tried_between_new_hosts_and_masters_alone():
    def tried(hosts):
        return {
            (way.source.member.name, way.target.member.name, way.port.number) for each in rounds(hosts) for way in each
        }

    found = tried(subjects(build("m1 m2", "n1 n2")))
    assert {way[:2] for way in found if way[2] == 2380} == {("m1", "m2"), ("m2", "m1")}
    assert {way[1:] for way in found if way[0] == "n1"} == {(m, p) for m in ("m1", "m2") for p in (6443, 10250, 8472)}
    assert tried(subjects(build(facts={"firewalld_runs": True}))) == set()

    master, node, joining = subjects(build("m1", "n1 n2", after=live()))
    owned = [replace(host, facts=replace(host.facts, files={layout.OWNER: "{}"})) for host in (master, node)]
    assert tried(owned) == set()
    assert tried([*owned, joining]) == {
        ("n2", "m1", 6443),
        ("n2", "m1", 10250),
        ("m1", "n2", 10250),
        ("m1", "n2", 8472),
    }


def test_each_way_of_a_large_cluster_is_tried_once_and_few_nodes_listen_at_a_time():
    each_round = list(rounds(subjects(build("m1 m2", " ".join(f"n{number}" for number in range(70))))))
    words = [way.word for each in each_round for way in each]
    assert len(words) == len(set(words)) == 2 * 4 + 70 * 2 * (3 + 2)
    assert [len({way.target.member for way in each}) for each in each_round] == [34, 34, 8]


@pytest.mark.parametrize(("files", "refused"), [({}, True), ({layout.OWNER: "{}"}, False)])
def test_the_device_of_our_own_stopped_flanneld_may_hold_its_port(files, refused):
    host = subjects(build())[0]
    units = Units({"flanneld": UnitState(file="/etc/systemd/system/flanneld.service")}, frozenset({("udp", 8472)}))
    assert bool(list(check_ports(replace(host, facts=replace(host.facts, units=units, files=files))))) == refused
