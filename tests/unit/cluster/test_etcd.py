import pytest

from bootstrap.cluster.etcd import Status, quota, troubles


@pytest.mark.parametrize(
    ("size", "alarms", "words"),
    [
        (70, (), []),
        (90, (), ["90%", "compact --physical 7", "defrag", "--quota-backend-bytes=200"]),
        (101, ("NOSPACE",), ["refuses writes", "defrag", "alarm disarm"]),
        (10, ("CORRUPT",), ["CORRUPT", "alarm disarm", "kbs up"]),
    ],
)
def test_each_trouble_comes_with_its_fix(size, alarms, words):
    found = list(troubles(Status("a", "a", size, 7, 1, alarms), 100))
    assert len(found) == bool(words) and all(word in " ".join(found[0]) for word in words)


def test_the_quota_is_the_users_or_etcds_own():
    flags = ([], ["--quota-backend-bytes=0"], ["--quota-backend-bytes=1", "--quota-backend-bytes=5"])
    assert list(map(quota, flags)) == [2 << 30, 2 << 30, 5]
