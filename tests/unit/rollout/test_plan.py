from dataclasses import replace
from functools import cache

import pytest

from bootstrap.cluster import layout
from bootstrap.errors import KbsError
from bootstrap.rollout.diff import diff
from bootstrap.rollout.plan import batches, check_moves, check_quorum, outages, survives_a_stop
from tests.unit.builder import build, live, with_facts, with_unit

CHANGES = {
    "nothing": {},
    "etcd": {"ETCD_EXTRA_ARGS": "--log-level=warn"},
    "admission": {"ADMISSION_CONTROL": "AlwaysPullImages"},
    "kubelet": {"KUBELET_EXTRA_ARGS": "--v=2"},
}
STATES = {
    "well": lambda facts: facts,
    "stopped": lambda facts: with_unit(facts, "etcd", state="inactive (dead)"),
    "wiped": lambda facts: replace(with_unit(facts, "etcd", state="failed (failed)"), present={layout.PROVEN}),
    "ailing": lambda facts: with_unit(facts, "kubelet", complaint="no answer"),
    "unproven": lambda facts: replace(facts, present=facts.present | {layout.UNDO}),
}


@cache
def changed(masters, change, nodes="", added=""):
    names = " ".join(f"m{number + 1}" for number in range(masters))
    return build(f"{names} {added}", nodes, after=live(names, nodes), **CHANGES[change])


def plans(built, **states):
    """Hosts are well unless `states` says otherwise. One that is down has no plan."""
    return [
        diff(with_facts(desired, STATES[states.get(name, "well")](desired.site.facts)))
        for name, desired in built.hosts.items()
        if states.get(name) != "down"
    ]


@pytest.mark.parametrize(
    ("change", "size", "states", "expected"),
    [
        ("nothing", 2, {}, ""),
        ("nothing", 2, {"n2": "unproven", "n3": "ailing"}, "n2"),
        ("admission", 2, {}, "m1, m2, m3"),
        ("kubelet", 1, {}, "m1, m2, m3, n1, n2, n3, n4"),
        ("kubelet", 2, {}, "m1, m2, m3, n1, n2 n3, n4"),
        ("kubelet", 10, {"m2": "ailing", "m3": "unproven", "n4": "ailing"}, "m3, m2, m1, n4, n1 n2 n3"),
    ],
)
def test_batches(change, size, states, expected):
    found = batches(plans(changed(3, change, "n1 n2 n3 n4"), **states), size)
    assert ", ".join(" ".join(host.member.name for host in batch) for batch in found) == expected


def refusal(built, states, scope=None):
    hosts = plans(built, **states)
    chosen = [host for host in hosts if scope in (None, host.member.name)]
    try:
        check_quorum(built.cluster.record, chosen, {host.member.etcd_name: host.facts for host in hosts})
    except KbsError as error:
        return error.what
    return None


@pytest.mark.parametrize(
    ("masters", "change", "states"),
    [
        (1, "etcd", {}),
        (2, "etcd", {}),
        (3, "etcd", {}),
        (3, "etcd", {"m3": "stopped"}),
        (3, "admission", {"m1": "down"}),
        (3, "nothing", {"m1": "stopped", "m2": "stopped", "m3": "stopped"}),
        (3, "nothing", {"m1": "wiped"}),
        (5, "etcd", {"m1": "down"}),
    ],
)
def test_quorum_allows(masters, change, states):
    assert refusal(changed(masters, change), states) is None


@pytest.mark.parametrize(
    ("masters", "change", "states", "complaint"),
    [
        (3, "etcd", {"m1": "down"}, "would lose quorum: only 2 of 3"),
        (5, "etcd", {"m1": "down", "m2": "down"}, "would lose quorum: only 3 of 5"),
        (2, "admission", {"m2": "down"}, "10.0.0.12 cannot be reached"),
        (3, "nothing", {"m1": "down", "m3": "down"}, "10.0.0.11, 10.0.0.13 cannot be reached"),
        (3, "nothing", {"m1": "down", "m2": "wiped"}, "10.0.0.11 cannot be reached"),
        (3, "nothing", {"m1": "down", "m2": "wiped", "m3": "wiped"}, "etcd data is gone"),
        (1, "nothing", {"m1": "wiped"}, "etcd data is gone"),
        (3, "nothing", {"m1": "wiped", "m2": "wiped"}, "etcd data is gone"),
    ],
)
def test_quorum_refuses(masters, change, states, complaint):
    assert complaint in refusal(changed(masters, change), states)


def test_a_stopped_member_out_of_scope_is_not_counted_on():
    assert "only 2 of 3" in refusal(changed(3, "etcd"), {"m3": "stopped"}, scope="m1")


def test_no_master_joins_while_one_is_down():
    growing = changed(3, "nothing", added="m4")
    assert refusal(growing, {}) is None
    assert refusal(growing, {"m2": "down"}) == "no master can be added while 10.0.0.12 is down"


@pytest.mark.parametrize(("voters", "fewest_healthy"), [(1, 1), (2, 2), (3, 3), (4, 4), (5, 4), (6, 5), (7, 5)])
def test_survives_a_stop(voters, fewest_healthy):
    allowed = [healthy for healthy in range(voters + 1) if survives_a_stop(healthy, voters)]
    assert allowed == list(range(fewest_healthy, voters + 1))


@pytest.mark.parametrize(
    ("masters", "change", "announced"),
    [
        (1, "etcd", ["the API will pause"]),
        (2, "etcd", ["the API will pause"]),
        (1, "admission", ["the API is away"]),
        (1, "kubelet", []),
        (2, "admission", []),
        (3, "etcd", []),
    ],
)
def test_outages_are_announced(masters, change, announced):
    built = changed(masters, change)
    for text, expected in zip(outages(built.cluster.record, plans(built)), announced, strict=True):
        assert expected in text


@pytest.mark.parametrize(("masters", "most_moved"), [(1, 1), (2, 0), (3, 1), (5, 2)])
def test_masters_move_only_while_the_others_have_quorum(masters, most_moved):
    record = changed(masters, "nothing").cluster.record
    check_moves(record, record.masters[:most_moved])
    if most_moved < masters:
        with pytest.raises(KbsError):
            check_moves(record, record.masters[: most_moved + 1])
