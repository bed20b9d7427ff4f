from dataclasses import replace

import pytest

from bootstrap.cluster import layout
from bootstrap.components.node import KUBELET_CONFIG
from bootstrap.rollout.diff import diff
from tests.unit.builder import build, converged, live, with_facts, with_unit

KUBELET, CA = f"{layout.BIN}/kubelet", f"{layout.CERTS}/ca.crt"
NODE = live().hosts["n1"]
WELL = NODE.site.facts
CHANGED = build(after=live(), KUBE_ENABLE_CLUSTER_DNS="false").hosts["n1"]


def summary(plan):
    """The parts of a plan that are not empty."""
    found = {part: [unit.name for unit in getattr(plan, part)] for part in ("stopped", "ailing", "disabled", "restart")}
    for part in ("repair_files", "roll_files"):
        found[part] = [(change.file.path, change.reason, change.worth_keeping) for change in getattr(plan, part)]
    found |= {"tools": list(plan.tools), "obsolete": list(plan.obsolete)}
    return {part: items for part, items in found.items() if items}


def on_disk(path, digest, facts=WELL):
    return replace(facts, digests={name: sha for name, sha in {**facts.digests, path: digest}.items() if sha})


def test_a_blank_host_starts_everything_and_rolls_nothing():
    built = build()
    plan = diff(built.hosts["m1"])
    assert plan.stopped == plan.disabled == plan.desired.units
    assert sorted((c.file.path, c.reason) for c in plan.files) == [(path, "new") for path in sorted(built.files("m1"))]
    assert not (plan.needs_roll or plan.established or plan.idle)


def test_a_second_run_has_nothing_to_do():
    for desired in live().hosts.values():
        assert diff(desired).idle
        assert summary(diff(desired)) == {}


DRIFT = {
    "edited": (on_disk(KUBELET_CONFIG, "edit"), {"roll_files": [(KUBELET_CONFIG, "edited on the host", False)]}),
    "edited and restarted": (
        with_unit(
            on_disk(KUBELET, "edit"), "kubelet", started_with={**WELL.units["kubelet"].started_with, KUBELET: "edit"}
        ),
        {"restart": ["kubelet"], "roll_files": [(KUBELET, "edited on the host", True)]},
    ),
    "deleted": (on_disk(KUBELET, None), {"roll_files": [(KUBELET, "deleted on the host", False)]}),
    "chmod": (replace(WELL, modes={**WELL.modes, CA: 0o666}), {"roll_files": [(CA, "wrong mode", False)]}),
    "stopped": (with_unit(WELL, "kubelet", state="inactive (dead)"), {"stopped": ["kubelet"]}),
    "crashing": (with_unit(WELL, "kubelet", state="activating (auto-restart)"), {"stopped": ["kubelet"]}),
    "unhealthy": (with_unit(WELL, "kubelet", complaint="no answer"), {"ailing": ["kubelet"]}),
    "deaf": (
        replace(WELL, units=replace(WELL.units, listening=WELL.units.listening - {("tcp", 10256)})),
        {"ailing": ["kube-proxy"]},
    ),
    "disabled": (with_unit(WELL, "kubelet", enabled=False), {"disabled": ["kubelet"]}),
    "a shared file is written once": (
        with_unit(on_disk(CA, "edit"), "kubelet", state="failed (failed)"),
        {"stopped": ["kubelet"], "repair_files": [(CA, "edited on the host", False)]},
    ),
    "package removed": (replace(WELL, tools=WELL.tools - {"nft"}), {"tools": ["nft"]}),
    "no longer wanted": (replace(WELL, installed={**WELL.installed, "/etc/old": "sha"}), {"obsolete": ["/etc/old"]}),
}


@pytest.mark.parametrize(("facts", "expected"), DRIFT.values(), ids=DRIFT)
def test_drift(facts, expected):
    plan = diff(with_facts(NODE, facts))
    assert summary(plan) == expected
    assert not plan.idle


def test_a_change_keeps_the_old_file_for_an_undo():
    assert summary(diff(CHANGED)) == {"restart": ["kubelet"], "roll_files": [(KUBELET_CONFIG, "changed", True)]}


def test_a_run_killed_before_the_restart_is_finished():
    written = replace(converged(CHANGED), units=WELL.units)
    assert summary(diff(with_facts(CHANGED, written))) == {"restart": ["kubelet"]}


def test_a_run_killed_before_the_gate_is_gated():
    plan = diff(with_facts(NODE, replace(WELL, present=WELL.present | {layout.UNDO})))
    assert summary(plan) == {}
    assert plan.needs_roll


def test_a_change_that_comes_with_a_repair_is_gated_too():
    plan = diff(with_facts(CHANGED, with_unit(WELL, "kubelet", state="inactive (dead)")))
    assert summary(plan) == {"stopped": ["kubelet"], "repair_files": [(KUBELET_CONFIG, "changed", True)]}
    assert plan.needs_gate


def test_force_restarts_even_what_could_reload():
    plan = diff(NODE, force=True)
    assert plan.restart == NODE.units
    assert not (plan.files or any(map(plan.only_reloads, plan.restart)))


def test_a_reload_is_gated_unless_hosts_are_joining():
    desired = build(after=live(), NON_MASQUERADE_CIDR="10.0.0.0/8").hosts["n1"]
    alone, joining = diff(desired), diff(desired, rewire=True)
    assert [(unit.name, alone.only_reloads(unit)) for unit in alone.restart] == [("kbs-network", True)]
    assert (joining.rewire, joining.rewire_files, joining.needs_roll) == (alone.restart, alone.roll_files, False)


def with_earlier_file(path):
    return replace(on_disk(path, "earlier"), installed={**WELL.installed, path: "earlier"})


@pytest.mark.parametrize("name", ["runc", "containerd-shim-runc-v2", "bridge"])
def test_a_new_auxiliary_binary_is_drained_for_and_checked(name):
    plan = diff(with_facts(NODE, with_earlier_file(f"{layout.BIN}/{name}")))
    assert (plan.restart, plan.replaces_runtime, plan.changes_data_path) == ((), True, True)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ({"ADMISSION_CONTROL": "AlwaysPullImages"}, (False, False)),
        ({"KUBE_PROXY_EXTRA_ARGS": "--v=2"}, (True, False)),
        ({"NON_MASQUERADE_CIDR": "10.9.0.0/16"}, (True, False)),
        ({"REGISTRY_MIRRORS": "docker.io=https://mirror.test"}, (True, True)),
        ({"HTTPS_PROXY": "http://proxy.test:3128"}, (True, True)),
    ],
)
def test_which_changes_have_the_data_path_and_image_pulls_checked(names, expected):
    plan = diff(build(after=live(), **names).hosts["m1"])
    assert (plan.changes_data_path, plan.changes_image_pulls) == expected


def test_a_removed_mirror_is_emptied_before_the_commit():
    path = f"{layout.CFG}/registries/docker.io/hosts.toml"
    plan = diff(with_facts(NODE, with_earlier_file(path)))
    assert summary(plan) == {"roll_files": [(path, "changed", True)], "obsolete": [path]}
    assert plan.changes_image_pulls
