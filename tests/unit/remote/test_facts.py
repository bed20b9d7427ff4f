import random

import pytest

from bootstrap.errors import KbsError
from bootstrap.remote.facts import parse
from bootstrap.remote.filesystems import Filesystem

ANSWER = r"""== clock
1000
== uname
Web-1 5.14.0-503.el9.aarch64 aarch64
== ssh
192.0.2.7 51234 10.0.0.11 22
== os
NAME="CentOS Stream"
ID='centos'
VERSION_ID=9
== machine-id
0123abcd
== init
CapEff:	0000000000000000
CapBnd:	000001ffffffffff
== memory
MemTotal:        2000 kB
SwapCached:         1 kB
SwapTotal:        512 kB
== firewalld
active
== missing-modules
vxlan
== libc
glibc 2.34
== addresses
1: lo    inet 127.0.0.1/8 scope host lo\       valid_lft forever preferred_lft forever
2: eth0    inet 10.0.0.11/24 brd 10.0.0.255 scope global dynamic eth0\       valid_lft 9sec preferred_lft 9sec
3: eth0.7    inet 10.7.0.11/24 scope global eth0.7:1\       valid_lft forever preferred_lft forever
4: tun0    inet 10.8.0.6 peer 10.8.0.5/32 scope global tun0\       valid_lft forever preferred_lft forever
== links
1: lo: <LOOPBACK,UP,LOWER_UP> mtu 65536 qdisc noqueue state UNKNOWN\    link/loopback 00:00:00:00:00:00
2: eth0: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 9000 qdisc mq state UP\    link/ether 52:54:00:12:34:56
3: eth0.7@eth0: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1496 qdisc noqueue state UP\    link/ether 52:54:00:12:34:56
4: tun0: <POINTOPOINT,UP,LOWER_UP> mtu 1400 qdisc fq_codel state UNKNOWN\    link/none
== routes
default via 10.0.0.1 dev eth0 proto dhcp src 10.0.0.11 metric 100
10.8.0.5 dev tun0 proto kernel scope link src 10.8.0.6
blackhole 172.20.0.0/26 proto bird
== haproxy
HA-Proxy version 1.8.27-493ce0b 2020/11/06
== directories
/opt	/opt
/var/lib/etcd	/mnt/a disk/etcd
== usage
4096 10 1 100 90 /opt
512 20 16 0 0 /mnt/a disk/etcd
== mounts
/ xfs rw,relatime 0 0
/opt xfs rw,relatime 0 0
/opt xfs rw,noexec,logbufs=8 0 0
/mnt/a\040disk btrfs ro 0 0
== tools
nft
== present
/sys/fs/cgroup/cgroup.controllers
/sys/fs/selinux/enforce
== digests
bb /opt/a file
== modes
640 /opt/a file
== installed
aa /opt/a file
pending /opt/b
== file /etc/resolv.conf
|== tools
|
|nameserver 10.0.0.1
== file /etc/empty
"""
FACTS = parse(ANSWER, "web-1.example.com", (1000, 1001))


@pytest.mark.parametrize(
    ("name", "value"),
    {
        "hostname": "Web-1",
        "dialed": "web-1.example.com",
        "ssh_address": "10.0.0.11",
        "arch": "arm64",
        "kernel_version": (5, 14),
        "libc": "2.34",
        "os": {"NAME": "CentOS Stream", "ID": "centos", "VERSION_ID": "9"},
        "machine_id": "0123abcd",
        "memory": 2000 * 1024,
        "haproxy_version": (1, 8),
        "filesystems": {
            "/opt": Filesystem("/opt", "xfs", frozenset({"rw", "noexec"}), 40960, 4096, 100, 90),
            "/var/lib/etcd": Filesystem("/mnt/a disk", "btrfs", frozenset({"ro"}), 10240, 8192, 0, 0),
        },
        "cgroup_v2": True,
        "selinux": True,
        "firewalld_runs": True,
        "may_raise_limits": True,
        "missing_modules": {"vxlan"},
        "tools": {"nft"},
        "installed": {"/opt/a file": "aa", "/opt/b": "pending"},
        "digests": {"/opt/a file": "bb"},
        "modes": {"/opt/a file": 0o640},
        "files": {"/etc/resolv.conf": "== tools\n\nnameserver 10.0.0.1\n", "/etc/empty": ""},
    }.items(),
)
def test_field(name, value):
    assert getattr(FACTS, name) == value


def test_network():
    assert [(own.link, str(own.interface), own.mtu) for own in FACTS.addresses] == [
        ("lo", "127.0.0.1/8", 65536),
        ("eth0", "10.0.0.11/24", 9000),
        ("eth0.7", "10.7.0.11/24", 1496),
        ("tun0", "10.8.0.6/32", 1400),
    ]
    assert [(str(route.network), route.link) for route in FACTS.routes] == [
        ("0.0.0.0/0", "eth0"),
        ("10.8.0.5/32", "tun0"),
        ("172.20.0.0/26", ""),
    ]


def test_a_bare_container():
    facts = parse("== clock\n1\n== uname\na 6.1.0 x86_64\n== ssh\n\n== init\nCapBnd:\t00000000a80425fb\n", "a", (1, 2))
    assert (facts.arch, facts.ssh_address, facts.addresses, facts.installed) == ("amd64", "", (), {})
    assert not (facts.may_raise_limits or facts.selinux or facts.cgroup_v2 or facts.firewalld_runs)


@pytest.mark.parametrize(("between", "ahead"), [((900, 1100), 0), ((900, 940.5), 60), ((1030.5, 1100), -30)])
def test_a_slow_answer_is_not_a_wrong_clock(between, ahead):
    assert parse(ANSWER, "a", between).clock_ahead == ahead


def test_a_multipath_default_route_has_its_first_link():
    line = "default proto static \\\tnexthop via 10.0.0.1 dev eth0 weight 1 \\\tnexthop via 10.1.0.1 dev eth1 weight 1"
    assert [route.link for route in parse(f"== routes\n{line}\n", "a", (1, 2)).routes] == ["eth0"]


@pytest.mark.parametrize("machine_id", ["", "uninitialized", "\0" * 32])
def test_an_unset_machine_id_is_empty(machine_id):
    assert parse(f"== machine-id\n {machine_id}\n", "a", (1, 2)).machine_id == ""


@pytest.mark.parametrize("answer", ["== missing-commands\nss\n", "== no-systemd\n"])
def test_a_host_that_cannot_be_probed_is_an_error_with_a_fix(answer):
    with pytest.raises(KbsError) as raised:
        parse(answer, "a", (1, 2))
    assert raised.value.fix


@pytest.mark.parametrize("seed", range(20))
def test_damaged_lines_never_affect_other_sections(seed):
    generator = random.Random(seed)
    units = "== units\nId=a.service\nNRestarts=1\n== started\na bb /c\n== listening\ntcp LISTEN 0 1 *:22 *:*\n"

    def damage(line):
        index = generator.randint(0, len(line))
        noise = generator.choice(["", " ", "\0\0", "\ufffd", "999", "*", "/", ":"])
        return line[:index] + noise + generator.choice(["", line[index:]])

    for _ in range(20):
        lines = [line if line.startswith("== ") else damage(line) for line in (ANSWER + units).split("\n")]
        assert parse("\n".join(lines) + "\n== file /a\n|b\n", "a", (1, 2)).files["/a"] == "b\n"
