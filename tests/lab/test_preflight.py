"""Hosts with something wrong with each of them, and one report."""

import json
import re

import pytest

from tests.lab.surroundings import blank_hosts

MASTER, CLONE, USED, NO_SUDO = range(4)
EVERYONE = (MASTER, CLONE, USED, NO_SUDO)
FAULTS = {
    MASTER: """
        echo 0123456789abcdef0123456789abcdef >/etc/machine-id
        nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; }'
        nft add rule ip wall in ip saddr 10.77.0.13 tcp dport 6443 reject
        nft add rule ip wall in ip saddr 10.77.0.12 udp dport 8472 drop
        mount -t tmpfs -o size=100m tmpfs /opt""",
    CLONE: """
        echo 0123456789abcdef0123456789abcdef >/etc/machine-id
        hostname TEST-0
        echo nameserver 127.0.0.53 >/etc/resolv.conf
        mount --bind /opt /opt; mount -o remount,bind,noexec /opt""",
    USED: """
        systemd-run python3 -m http.server --directory /srv 10250
        until [[ $(ss -Hltn sport = 10250) ]]; do sleep 0.05; done
        ip route add 172.16.5.0/24 via 10.77.0.1
        install -D /dev/null /etc/kubernetes/kubelet.conf
        rm /usr/lib/x86_64-linux-gnu/libseccomp.so.2*""",
    NO_SUDO: "echo 'centos ALL=(ALL) NOPASSWD: /usr/bin/uptime' >/etc/sudoers.d/centos",
}
EXPECTED = {
    "machine-ids": ("10.77.0.11, 10.77.0.12", "0123456789abcdef"),
    "names": ("10.77.0.11, 10.77.0.12", "test-0"),
    "reach": ("10.77.0.13", "10.77.0.11:6443"),
    "disk": ("10.77.0.11", "100 MiB free in /opt"),
    "resolver": ("10.77.0.12", "loop"),
    "mounts": ("10.77.0.12", "noexec"),
    "libraries": ("10.77.0.13", "runc does not start: error while loading shared libraries: libseccomp.so.2"),
    "ports": ("10.77.0.13", "10250"),
    "ranges": ("10.77.0.13", "172.16.5.0/24"),
    "leftovers": ("10.77.0.13", "/etc/kubernetes/kubelet.conf"),
    "": ("centos@10.77.0.14", "sudo"),
}


@pytest.fixture(scope="module")
def rig():
    with blank_hosts(1, 3) as rig:
        for index, faults in FAULTS.items():
            rig.sh(index, faults)
        yield rig


def report(rig, *words):
    return json.loads(rig.kbs("preflight", "--output=json", *words, status=1, quiet=True))["problems"]


def problems(rig, *words):
    """By the name of the check."""
    found = report(rig, *words)
    named = {"".join(re.findall(r"\[([\w-]+)]$", problem["what"])): problem for problem in found}
    assert len(named) == len(found)
    return named


def test_every_problem_on_every_host_is_in_one_report_with_its_fix(rig):
    found = problems(rig)
    assert found.keys() == EXPECTED.keys()
    for name, (where, what) in EXPECTED.items():
        assert found[name]["where"] == where
        assert what in found[name]["what"]
        assert found[name]["next"]


def test_checks_are_skipped_by_name(rig):
    assert problems(rig, "--set", "SKIP_CHECKS=reach,ports").keys() == EXPECTED.keys() - {"reach", "ports"}


def test_flannels_udp_port_is_tried_too(rig):
    found = report(rig, "--set", "NETWORK_PLUGIN=flannel")
    assert {problem["where"]: problem["what"] for problem in found if "[reach]" in problem["what"]} == {
        "10.77.0.12": "cannot reach 10.77.0.11:8472/udp [reach]",
        "10.77.0.13": "cannot reach 10.77.0.11:6443/tcp [reach]",
    }


def test_up_gives_the_same_report_and_changes_nothing(rig):
    before = rig.files(EVERYONE)
    said = rig.kbs("up", status=1)
    assert all(what in said for _, what in EXPECTED.values())
    assert rig.files(EVERYONE) == before
    assert not re.search("6443|8472|kbs-notes", rig.sh(MASTER, "ss -Hltun; ls /run"))
