from dataclasses import replace

import pytest

from bootstrap.components.setting_history import MAX_DIGESTS, digest_settings, find_reverts, get_history, update_history
from tests.unit.builder import build, live

CHANGED_AT = 1000
HISTORY = update_history(update_history({}, {"A": "old", "B": "same"}, "alice", 1), {"A": "new"}, "alice", CHANGED_AT)


@pytest.mark.parametrize(
    ("digest", "source", "modified_at", "overridden", "expected"),
    [
        pytest.param("new", "bob", 0, (), [], id="up to date"),
        pytest.param("old", "bob", CHANGED_AT + 1, (), ["A"], id="a fresh clone of an old commit"),
        pytest.param("other", "bob", CHANGED_AT - 1, (), ["A"], id="edited before the change"),
        pytest.param("other", "bob", CHANGED_AT + 1, (), [], id="edited after the change"),
        pytest.param("old", "alice", 0, (), [], id="reverted by its author"),
        pytest.param("old", "bob", 0, ("A",), [], id="given with --set"),
    ],
)
def test_find_reverts(digest, source, modified_at, overridden, expected):
    assert find_reverts(HISTORY, {"A": digest, "B": "same"}, source, modified_at, overridden) == expected


def test_the_first_change_of_admission_plugins_on_a_record_of_format_1_is_protected():
    old, new = live().cluster, build(after=live(), ADMISSION_CONTROL="AlwaysPullImages").cluster
    history = get_history(replace(old.record, admission=old.admission.enabled), b"key")
    history = update_history(history, digest_settings(new, (), b"key"), "alice", CHANGED_AT)
    assert find_reverts(history, digest_settings(old, (), b"key"), "bob", CHANGED_AT + 1, ()) == ["ADMISSION_CONTROL"]


@pytest.mark.parametrize(("overridden", "expected"), [((), ["MASTERS and NODES:10.0.0.22"]), (("NODES",), [])])
def test_an_older_config_does_not_add_a_removed_host_again(overridden, expected):
    before = live("m1", "n1 n2").cluster
    history = update_history({}, digest_settings(before, (), b"key"), "alice", 0)
    after = replace(before, record=replace(before.record, members=before.record.members[:2], settings_history=history))
    history = update_history(history, digest_settings(after, (), b"key"), "alice", CHANGED_AT)
    assert find_reverts(history, digest_settings(before, (), b"key"), "bob", CHANGED_AT + 1, overridden) == expected


def test_an_unchanged_config_leaves_the_history_as_it_is():
    assert update_history(HISTORY, {"A": "new", "B": "same"}, "bob", 2000) == HISTORY


def test_the_history_is_bounded():
    history = HISTORY
    for index in range(2 * MAX_DIGESTS):
        history = update_history(history, {"A": str(index)}, "alice", index)
    assert history["A"].digests == tuple(map(str, range(MAX_DIGESTS, 2 * MAX_DIGESTS)))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ({"ADMISSION_CONTROL": "AlwaysPullImages"}, {"ADMISSION_CONTROL"}),
        ({"KUBELET_EXTRA_ARGS": "--v=2"}, {"KUBELET_EXTRA_ARGS"}),
        ({"ENABLE_CLUSTER_UI": "no", "NODE_LABELS": "a=b"}, {"KUBE_ENABLE_CLUSTER_UI", "NODE_LABELS"}),
        ({"PROCESS_CHECK_TIMEOUT": "5", "CERT_DIR": "/other", "SSH_PASSWORD": "x"}, set()),
    ],
)
def test_only_settings_that_shape_the_cluster_are_digested(names, expected):
    before, after = (digest_settings(built.cluster, (), b"key") for built in (live(), build(after=live(), **names)))
    assert {name for name in after if before[name] != after[name]} == expected
