"""What `kbs validate` reports for a given state: causes with their next step, and consequences without."""

from dataclasses import replace
from datetime import timedelta
from ipaddress import IPv4Network

import pytest

from bootstrap.cluster import layout
from bootstrap.cluster.admission_errors import Rejection
from bootstrap.cluster.etcd import Peer, Status, peer_url
from bootstrap.cluster.objects import CORDONED, Live, title
from bootstrap.cluster.write_check import WriteCheck
from bootstrap.components.addons import addon_objects
from bootstrap.components.catalog import ETCD
from bootstrap.errors import KbsError
from bootstrap.remote.facts import HostRoute
from bootstrap.remote.fleet import Fleet
from bootstrap.remote.operator import Operator
from bootstrap.remote.units import Units
from bootstrap.rollout.lock import Lock
from bootstrap.workflows.certs import Listed
from bootstrap.workflows.survey import Survey
from bootstrap.workflows.validation import control_plane, hosts, network, nodes
from bootstrap.workflows.validation.report import Consequence
from tests.unit import builder
from tests.unit.builder import NOW, address, with_unit

MASTERS = ("m1", "m2", "m3")
CLUSTER = builder.live(" ".join(MASTERS), "n1")
RECORD = CLUSTER.cluster.record
PEERS = [Peer(master.etcd_name, peer_url(master), False, True) for master in RECORD.masters]
STATUS = Status("1", "1", 1 << 20, 10, 7, ())
STOPPED, UNHEALTHY = {"state": "inactive (dead)"}, {"complaint": "timed out"}


def get_facts(name, **units):
    """Returns the facts of a healthy host, with the given fields of `units` replaced."""
    facts = builder.converged(CLUSTER.hosts[name])
    facts = replace(facts, files={**facts.files, layout.RECORD: RECORD.dumps().decode()})
    for unit, fields in units.items():
        facts = with_unit(facts, unit.replace("_", "-"), **fields)
    return facts


def build_state(settings=None, **facts):
    """A host whose `facts` are None is unreachable."""
    settings = settings or CLUSTER.cluster.settings
    fleet = Fleet(settings, Operator(lambda question: None, lambda keys: False), lambda event: None)
    by_endpoint = {address(name): facts.get(name, get_facts(name)) for name in CLUSTER.hosts}
    fleet.unreachable = {key: KbsError("cannot connect", where=key) for key, each in by_endpoint.items() if not each}
    reached = {host.endpoint: each for host in settings.hosts if (each := by_endpoint[host.endpoint])}
    return Survey(settings, fleet, Lock(()), reached)


def read_log(endpoint, unit):
    return [unit]


def list_causes(check):
    return [problem for problem in check.problems if not isinstance(problem, Consequence)]


def build_node(member, ready="True", message="", conditions=(), annotations=()):
    all_conditions = [{"type": "Ready", "status": ready, "message": message}]
    all_conditions += [{"type": name, "status": "True"} for name in conditions]
    metadata = {"name": member.name, "annotations": dict.fromkeys(annotations, "")}
    return {"metadata": metadata, "spec": {}, "status": {"conditions": all_conditions}}


def build_live(**fields):
    """`fields` are those of the node n1."""
    return Live({member.name: build_node(member, **fields if member.name == "n1" else {}) for member in RECORD.members})


def check_control_plane(state, writes=MASTERS):
    return [
        hosts.check_units(state, RECORD, (), read_log),
        control_plane.check_etcd(state, RECORD, {address("m1"): STATUS}, PEERS, ()),
        control_plane.check_api_servers(state, RECORD, {address(name): WriteCheck() for name in writes}),
    ]


def test_a_healthy_cluster_has_no_problem():
    state = build_state()
    checks = [hosts.check_hosts(state, RECORD), *check_control_plane(state)]
    checks.append(nodes.check_nodes(state, RECORD, build_live(), read_log))
    assert [(check.problems, check.usable, check.warnings) for check in checks] == [((), True, ())] * 5


@pytest.mark.parametrize(
    "state",
    [
        build_state(m3=None),
        build_state(m3=get_facts("m3", etcd=STOPPED, kube_apiserver=UNHEALTHY)),
        build_state(builder.settings("m1 m2", "n1")),
    ],
    ids=["unreachable", "stopped", "not in the config"],
)
def test_one_failed_master_fails_every_check_that_counts_it_and_has_one_cause(state):
    checks = check_control_plane(state, MASTERS[:2])
    assert all(check.problems and check.usable for check in checks)
    (cause,) = [*list_causes(check) for check in (hosts.check_hosts(state, RECORD), *checks)]
    assert address("m3") in cause.where


def test_expired_certificates_hide_their_consequences_but_not_a_stopped_unit():
    failing = {"etcd": UNHEALTHY, "kube_apiserver": UNHEALTHY, "kube_scheduler": {"state": "activating (auto-restart)"}}
    node = get_facts("n1", kube_proxy=UNHEALTHY, kubelet=STOPPED)
    state = build_state(**{name: get_facts(name, **failing) for name in MASTERS}, n1=node)
    expired = set(map(address, MASTERS))
    units = hosts.check_units(state, RECORD, expired, read_log)
    assert [*problem.details for problem in units.problems] == ["kubelet"]
    assert units.problems[0] == list_causes(units)[0]
    etcd = control_plane.check_etcd(state, RECORD, {}, None, expired)
    assert not etcd.usable
    assert [(problem.cause, problem.fix) for problem in etcd.problems] == [("certificates", "")]


def test_an_expired_ca_is_the_only_certificate_reported():
    leaf = Listed("host", "kubelet.crt", "", NOW - timedelta(1), "expired")
    ca = Listed("host", "ca.crt", "", NOW, "expired", authority=True)
    assert [problem.fix for problem in hosts.check_certificates([leaf, ca]).problems] == ["kbs certs rotate-ca"]
    assert [problem.fix for problem in hosts.check_certificates([leaf, replace(ca, state="ok")]).problems] == ["kbs up"]


@pytest.mark.parametrize(
    ("others", "advises_restore"), [("stopped", False), ("isolated", False), ("unreachable", True), ("empty", True)]
)
def test_a_restore_is_advised_only_if_too_few_members_have_their_data(others, advises_restore):
    def get_other(name):
        facts = get_facts(name, etcd=UNHEALTHY if others == "isolated" else STOPPED)
        return {"unreachable": None, "empty": replace(facts, present=facts.present - {*ETCD.leftovers})}.get(
            others, facts
        )

    state = build_state(m1=get_facts("m1", etcd=UNHEALTHY), m2=get_other("m2"), m3=get_other("m3"))
    (problem,) = control_plane.check_etcd(state, RECORD, {}, None, ()).problems
    assert ("kbs restore" in problem.fix) == advises_restore


def test_an_alarm_is_reported_once_and_instead_of_its_consequences():
    state = build_state(**{name: get_facts(name, etcd=UNHEALTHY) for name in MASTERS})
    statuses = {address(name): replace(STATUS, alarms=("CORRUPT",)) for name in MASTERS}
    (problem,) = control_plane.check_etcd(state, RECORD, statuses, None, ()).problems
    assert "CORRUPT" in problem.what
    writes = {address(name): WriteCheck("mvcc: database space exceeded") for name in MASTERS}
    api_servers = control_plane.check_api_servers(build_state(), RECORD, writes)
    assert (api_servers.usable, list_causes(api_servers)) == (False, [])


@pytest.mark.parametrize(
    "peers",
    [PEERS[:2], [*PEERS[:2], replace(PEERS[2], learner=True)], [*PEERS, Peer("f", "https://x:2380", False, False)]],
    ids=["missing", "learner", "foreign"],
)
def test_etcd_members_are_compared_with_the_masters(peers):
    assert len(list_causes(control_plane.check_etcd(build_state(), RECORD, {}, peers, ()))) == 1


@pytest.mark.parametrize(("cause", "problem_count", "warning_count"), [("unreachable", 1, 0), ("denied", 0, 1)])
def test_a_dead_webhook_degrades_the_cluster_and_a_denial_does_not(cause, problem_count, warning_count):
    write = WriteCheck(rejections={request: Rejection(cause, "webhook w", "no") for request in ("Pod", "Secret")})
    check = control_plane.check_api_servers(build_state(), RECORD, dict.fromkeys(map(address, MASTERS), write))
    assert (check.usable, len(check.problems), len(check.warnings)) == (True, problem_count, warning_count)


@pytest.mark.parametrize("field", ["verification_pending", "restored", "restoring"])
def test_an_unfinished_operation_is_a_problem(field):
    assert len(hosts.check_hosts(build_state(), replace(RECORD, **{field: True})).problems) == 1


def test_uncommitted_changes_are_a_problem():
    state = build_state(n1=replace(get_facts("n1"), present=frozenset({layout.PROVEN, layout.UNDO})))
    assert [problem.fix for problem in hosts.check_hosts(state, RECORD).problems] == ["kbs up"]


def test_a_damaged_copy_of_the_record_is_a_problem():
    state = build_state(m2=replace(get_facts("m2"), files={layout.RECORD: ""}))
    assert [address("m2") in problem.where for problem in hosts.check_hosts(state, RECORD).problems] == [True]


def test_a_reinstalled_host_is_one_problem():
    state = build_state(n1=replace(builder.blank("n1"), units=Units()))
    assert len(hosts.check_hosts(state, RECORD).problems) == 1
    assert [problem.cause for problem in hosts.check_units(state, RECORD, (), read_log).problems] == ["hosts"]


@pytest.mark.parametrize("fields", [{"conditions": ["DiskPressure"]}, {"annotations": [CORDONED]}, {"ready": "False"}])
def test_a_node_that_takes_no_pods_is_a_problem(fields):
    check = nodes.check_nodes(build_state(), RECORD, build_live(**fields), read_log)
    assert [address("n1") in problem.where for problem in list_causes(check)] == [True]


def test_an_add_on_is_advised_only_for_a_node_that_lacks_one():
    settings = replace(CLUSTER.cluster.settings, network_plugin="none")

    def get_fix(state, message):
        return nodes.check_nodes(state, RECORD, build_live(ready="False", message=message), read_log).problems[0].fix

    assert "add-on" in get_fix(build_state(settings), "reason:NetworkPluginNotReady")
    assert "add-on" not in get_fix(build_state(settings), "PLEG is not healthy")
    assert get_fix(build_state(settings, n1=None), "reason:NetworkPluginNotReady") == ""


def test_a_removed_host_that_has_registered_again_is_named():
    record = replace(RECORD, members=RECORD.masters, retired=RECORD.members[-1:])
    (problem,) = nodes.check_nodes(build_state(), record, build_live(), read_log).problems
    assert problem.fix == f"kbs remove {address('n1')}"


@pytest.mark.parametrize(
    ("resolver", "forwards", "counts"),
    [("10.0.0.1", True, (0, 0)), ("10.0.0.1", False, (1, 0)), ("127.0.0.1", False, (1, 0)), (None, False, (0, 1))],
)
def test_coredns_without_an_upstream(resolver, forwards, counts):
    files = {"/etc/resolv.conf": f"nameserver {resolver}\n" if resolver else ""}
    state = build_state(**{name: replace(get_facts(name), files=files) for name in CLUSTER.hosts})
    live = Live({}, {title(item): item for item in addon_objects(CLUSTER.cluster, forwards)})
    live.others[network.DNS_DEPLOYMENT]["metadata"]["generation"] = 1
    assert tuple(map(len, network.find_dns_upstream_problems(state, RECORD, live))) == counts


@pytest.mark.parametrize(
    ("ranges", "used_count", "has_problem"),
    [
        ("192.168.3.0/24", 228, False),
        ("192.168.3.0/24", 229, True),
        ("192.168.3.0/24 192.168.3.0/24 192.168.3.0/25", 254, True),
        ("192.168.3.0/24 10.96.0.0/24", 254, False),
    ],
)
def test_service_range_usage(ranges, used_count, has_problem):
    check = network.check_service_range(build_state(), list(map(IPv4Network, ranges.split())), used_count)
    assert bool(check.problems) == has_problem


def test_the_suggested_range_avoids_routed_networks_and_an_unrouted_range_is_a_warning():
    routes = (HostRoute(IPv4Network("10.96.0.0/16"), "eth1", ""), HostRoute(IPv4Network("0.0.0.0/0"), "eth0", ""))
    state = build_state(n1=replace(get_facts("n1"), routes=routes))
    check = network.check_service_range(state, [IPv4Network("10.97.0.0/28")], 14)
    assert '"10.98.0.0/16"' in check.problems[0].fix
    (warning,) = check.warnings
    assert address("m1") in warning and address("n1") not in warning
