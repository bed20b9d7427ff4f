import pytest

from bootstrap.cluster.data_path import DataPathError


def create_error(host, parts, peer=""):
    return DataPathError("failed", where=host, parts=parts.split(), peer=peer, fix="")


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (create_error("a", "dns"), create_error("a", "dns"), True),
        (create_error("a", "dns"), create_error("a", "dns service"), False),
        (create_error("a", "dns", "b"), create_error("b", "dns", "a"), False),
        (create_error("a", "pod", "b"), create_error("b", "pod", "a"), True),
        (create_error("a", "pod", "b"), create_error("c", "pod", "d"), False),
        (create_error("a", "start"), create_error("a", "dns"), True),
        (create_error("a", "dns"), create_error("a", "start"), False),
    ],
)
def test_only_a_fault_that_the_baseline_had_is_explained(before, after, expected):
    assert after.is_explained_by(before.faults) == expected
