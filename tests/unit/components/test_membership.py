from dataclasses import replace
from ipaddress import IPv4Interface, IPv4Network

import pytest

from bootstrap.cluster import layout
from bootstrap.components.membership import as_recorded, check_fixed, cluster_address, fixed_settings, members
from bootstrap.errors import KbsError
from bootstrap.remote.facts import Address, HostRoute
from tests.unit.builder import address, blank, live, settings


def admit(masters, nodes, known=(), seen=None, **names):
    """`seen` replaces the facts of some hosts; None is a host that does not answer."""
    facts = {name: blank(name) for name in f"{masters} {nodes}".split()} | (seen or {})
    answered = {address(name): own for name, own in facts.items() if own}
    return members(settings(masters, nodes, **names), answered, known)


def identities(found):
    return [(member.name, member.etcd_name, member.pod_subnet) for member in found]


def links(**addresses):
    return tuple(Address(link, IPv4Interface(f"{own}/24")) for link, own in addresses.items())


KNOWN, _ = admit("m1 m2", "n1")


def test_identities_follow_the_lists_at_creation():
    found, errors = admit("m2 m1", "n1")
    assert not errors
    assert identities(found) == [
        ("m2", "infra0", "172.16.0.0/24"),
        ("m1", "infra1", "172.16.1.0/24"),
        ("n1", "", "172.16.2.0/24"),
    ]


@pytest.mark.parametrize(
    ("masters", "nodes", "seen"),
    [
        pytest.param("m2 m1", "n1", {}, id="reordered"),
        pytest.param("m1 m2", "n1", {"m1": None, "n1": None}, id="unreachable"),
        pytest.param("m1 m2", "n1 n2", {"n2": None}, id="new and unreachable"),
        pytest.param("m1 m2", "n1", {"n1": blank("n1", hostname="renamed")}, id="new host name"),
        pytest.param("m1", "n1", {}, id="left out of the config"),
    ],
)
def test_an_identity_is_given_once(masters, nodes, seen):
    assert admit(masters, nodes, KNOWN, seen) == (KNOWN, [])


def test_new_hosts_take_what_is_free_and_a_promoted_node_keeps_its_subnet():
    found, _ = admit("m3 n1 m2", "n2", KNOWN[1:])
    assert identities(found) == [
        ("m2", "infra1", "172.16.1.0/24"),
        ("n1", "infra2", "172.16.2.0/24"),
        ("m3", "infra0", "172.16.0.0/24"),
        ("n2", "", "172.16.3.0/24"),
    ]


def test_unless_hosts_are_admitted_none_joins_or_becomes_a_master():
    facts = {address(name): blank(name) for name in ("m1", "m2", "n1", "n2")}
    assert members(settings("m1 m2 n1", "n2"), facts, KNOWN, admit=False) == (KNOWN, [])


def test_a_host_named_in_another_way_is_the_same_member():
    config = settings("m1 m2", NODES="ops@N1.example.com:2222")
    found, errors = members(config, {"n1.example.com:2222": blank("n1", dialed="n1.example.com")}, KNOWN)
    assert not errors
    assert found == (*KNOWN[:2], replace(KNOWN[2], endpoint="n1.example.com:2222", dialed="n1.example.com"))


@pytest.mark.parametrize(("nodes", "expected"), [("n1", [False, True]), ("m1 n1", [True, True]), ("", [True])])
def test_who_runs_workloads(nodes, expected):
    assert [member.schedulable for member in admit("m1", nodes)[0]] == expected


def test_a_node_is_named_in_lower_case():
    assert admit("m1", "", seen={"m1": blank("m1", hostname="Web-1.Example.COM")})[0][0].name == "web-1.example.com"


@pytest.mark.parametrize(
    ("host", "fields", "names", "complaint"),
    [
        ("n2", {"hostname": "under_score"}, {}, "cannot be a node's name"),
        ("n2", {"hostname": "localhost.localdomain"}, {}, "cannot be a node's name"),
        ("n2", {"hostname": "x" * 53}, {}, "cannot be a node's name"),
        ("n2", {"addresses": links(lo="127.0.0.1")}, {}, "has no IPv4 address"),
        ("n2", {"addresses": links(eth0="10.0.0.21")}, {}, "has the same address as 10.0.0.21"),
        ("n1", {"addresses": links(eth0="10.0.0.99")}, {}, "no longer has the address 10.0.0.21"),
        (
            "n1",
            {"addresses": links(ens3="10.0.0.21", eth0="10.1.0.21")},
            {"CLUSTER_INTERFACE": "eth0"},
            "cannot move from 10.0.0.21",
        ),
    ],
)
def test_an_unfit_host_is_named_and_the_others_are_kept(host, fields, names, complaint):
    found, (error,) = admit("m1 m2", "n1 n2", KNOWN, {"n2": None, host: blank(host, **fields)}, **names)
    assert (error.where, found) == (address(host), KNOWN)
    assert complaint in error.what


def test_a_master_does_not_become_a_node():
    _, (error,) = admit("m1", "m2 n1", KNOWN)
    assert (error.where, error.what) == ("10.0.0.12", "is a master, but not in MASTERS")


def test_hosts_out_of_the_config_still_hold_their_subnets():
    _, (error,) = admit("m1", "n2", KNOWN[:2], FLANNEL_NET="172.16.0.0/23")
    assert "no /24 left" in error.what


@pytest.mark.parametrize(
    ("ssh_address", "names", "expected"),
    [
        ("10.1.0.5", {}, "10.1.0.5"),
        ("127.0.0.1", {}, "10.2.0.5"),
        ("fd00::5", {}, "10.2.0.5"),
        ("10.2.0.5", {"CLUSTER_INTERFACE": "ens*"}, "10.1.0.5"),
        ("10.1.0.5", {"CLUSTER_SUBNET": "10.2.0.0/16"}, "10.2.0.5"),
        ("10.1.0.5", {"CLUSTER_INTERFACE": "ens3", "CLUSTER_SUBNET": "10.2.0.0/16"}, ""),
    ],
)
def test_cluster_address(ssh_address, names, expected):
    addresses = links(lo="127.0.0.1", docker0="172.17.0.1", ens3="10.1.0.5", eth1="10.2.0.5")
    default = HostRoute(IPv4Network("0.0.0.0/0"), "eth1", "")
    facts = blank("m1", addresses=addresses, ssh_address=ssh_address, routes=(default,))
    assert cluster_address(facts, settings(**names)) == expected


@pytest.mark.parametrize(
    ("names", "refused"),
    [
        ({"SERVICE_CLUSTER_IP_RANGE": "10.96.0.0/16"}, ["SERVICE_CLUSTER_IP_RANGE", "DNS_SERVER_IP"]),
        ({"FLANNEL_NET": "10.244.0.0/16", "DNS_DOMAIN": "k8s.local"}, ["FLANNEL_NET", "DNS_DOMAIN"]),
        ({"NETWORK_PLUGIN": "routes"}, ["NETWORK_PLUGIN"]),
        ({"DOCKER_OPTS": "--data-root=/data/containerd"}, ["container storage"]),
    ],
)
def test_fixed_settings_are_refused_together(names, refused):
    with pytest.raises(KbsError) as caught:
        check_fixed(settings(**names), live().cluster.record)
    assert [error.where for error in caught.value.causes()] == refused


def test_another_spelling_is_no_change():
    respelt = settings(DNS_DOMAIN="Cluster.Local.", NETWORK_PLUGIN="Flannel", DOCKER_OPTS="-s overlay2")
    assert fixed_settings(respelt) == live().cluster.record.fixed


def test_the_recorded_network_wins_over_the_config():
    edited = settings(SERVICE_CLUSTER_IP_RANGE="10.96.0.0/16", DNS_DOMAIN="k8s.local", NETWORK_PLUGIN="none")
    assert as_recorded(edited, live().cluster.record) == settings()


def create_provisioned_host(name, own_address):
    return blank(name, addresses=links(eth0=own_address), ssh_address=own_address, present=frozenset({layout.PROVEN}))


def test_a_retired_hosts_subnet_goes_only_to_a_host_with_its_address():
    facts = {address(name): blank(name) for name in ("m1", "m2", "n1", "n2")}
    found, _ = members(settings("m1 m2", "n2 n1"), facts, KNOWN[:2], retired=KNOWN[2:])
    assert identities(found[2:]) == [("n2", "", "172.16.3.0/24"), ("n1", "", "172.16.2.0/24")]


@pytest.mark.parametrize("endpoint", ["10.0.0.29", "10.0.0.21"], ids=["NODES follows", "same name in NODES"])
def test_a_node_with_a_new_address_keeps_its_identity(endpoint):
    facts = {endpoint: create_provisioned_host("n1", "10.0.0.29")}
    found, errors = members(settings("m1 m2", NODES=endpoint), facts, KNOWN)
    assert (identities(found), found[2].address, errors) == (identities(KNOWN), "10.0.0.29", [])


def test_two_nodes_that_swap_addresses_keep_their_identities():
    known, _ = admit("m1", "n1 n2")
    seen = {"n1": create_provisioned_host("n2", "10.0.0.21"), "n2": create_provisioned_host("n1", "10.0.0.22")}
    found, errors = admit("m1", "n1 n2", known, seen)
    assert (identities(found), errors) == (identities(known), [])
    assert [member.address for member in found[1:]] == ["10.0.0.22", "10.0.0.21"]


def test_a_blank_host_at_a_moved_nodes_old_address_is_a_new_member():
    seen = {"n1": blank("n1", hostname="n9"), "n2": create_provisioned_host("n1", "10.0.0.22")}
    found, errors = admit("m1 m2", "n1 n2", KNOWN, seen)
    assert ([(m.name, m.address) for m in found[2:]], errors) == ([("n1", "10.0.0.22"), ("n9", "10.0.0.21")], [])


@pytest.mark.parametrize("original", [create_provisioned_host("n1", "10.0.0.21"), None], ids=["up", "unreachable"])
def test_a_clone_does_not_take_a_listed_members_identity(original):
    found, _ = admit("m1 m2", "n1 n2", KNOWN, {"n1": original, "n2": create_provisioned_host("n1", "10.0.0.22")})
    assert found[:3] == KNOWN
