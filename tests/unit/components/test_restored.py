from dataclasses import replace
from ipaddress import IPv4Interface

import pytest

from bootstrap.cluster import layout
from bootstrap.components.restored import list_retired, surviving_members
from bootstrap.remote.facts import Address
from tests.unit.builder import address, blank, live, settings

BASE = live("m1 m2 m3", "n1 n2").cluster.record


def survivors(masters, nodes, on_hosts, **hosts):
    facts = {address(name): hosts.get(name) or blank(name) for name in f"{masters} {nodes}".split()}
    return {
        member.name: member.pod_subnet for member in surviving_members(settings(masters, nodes), facts, BASE, on_hosts)
    }


@pytest.mark.parametrize(
    ("masters", "nodes", "on_hosts", "kept"),
    [
        ("m1 m2 m3", "n1 n2", False, "m1 m2 m3 n1 n2"),
        ("m4", "n3", False, ""),
        ("m2", "n1", False, "m2 n1"),
        ("m2", "n1", True, "m2 n1 n2"),
        ("m2", "m1", False, "m2"),
    ],
)
def test_who_keeps_their_identity(masters, nodes, on_hosts, kept):
    assert list(survivors(masters, nodes, on_hosts)) == kept.split()


def test_another_machine_at_an_old_address_is_a_new_member():
    assert list(survivors("m1", "n1", False, n1=blank("n1", hostname="other"))) == ["m1"]


def test_a_node_that_joined_after_the_backup_keeps_its_pod_subnet():
    late = blank("n3", files={layout.OWNER: "{}"})
    late = replace(late, addresses=(*late.addresses, Address("cni0", IPv4Interface("172.16.9.1/24"))))
    assert survivors("m1", "n3", False, n3=late)["n3"] == "172.16.9.0/24"


@pytest.mark.parametrize(("pod_range", "expected"), [("172.16.0.0/16", ["m1", "m3", "n2"]), ("172.16.0.0/22", ["m1"])])
def test_dropped_hosts_keep_their_subnets_while_enough_are_free(pod_range, expected):
    config = settings("m2", "n1 n3", FLANNEL_NET=pod_range)
    facts = {address(name): blank(name) for name in ("m2", "n1", "n3")}
    kept = surviving_members(config, facts, BASE, on_hosts=False)
    assert [member.name for member in list_retired(config, facts, BASE, kept)] == expected
