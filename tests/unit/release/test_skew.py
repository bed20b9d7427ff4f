import re
from dataclasses import replace
from itertools import pairwise

import pytest

from bootstrap.cluster.record import Software
from bootstrap.errors import KbsError
from bootstrap.release import skew
from bootstrap.release.sources import load_source
from bootstrap.release.versions import MINORS, default_images, defaults
from bootstrap.workflows.software import wanted_versions
from tests.unit.builder import settings


def versions(text):
    kubernetes, etcd = text.split()
    return replace(defaults(None), kubernetes=kubernetes, etcd=etcd)


@pytest.mark.parametrize(
    ("old", "new", "refusal"),
    [
        ("1.33.4 3.5.16", "1.35.0 3.5.16", "first go to 1.34"),
        ("1.34.3 3.5.16", "1.33.4 3.5.16", "cannot go back"),
        ("1.34.3 3.5.33", "1.34.3 3.7.1", "first go to 3.6"),
        ("1.34.3 3.6.14", "1.34.3 3.5.33", "etcd 3.6.14 cannot go back"),
    ],
)
def test_skew_is_refused(old, new, refusal):
    with pytest.raises(KbsError, match=refusal):
        skew.check_upgrade(versions(old), versions(new))


@pytest.mark.parametrize(
    ("new", "undoable"),
    [("1.34.9 3.5.33", True), ("1.34.1 3.5.16", True), ("1.35.0 3.5.32", False), ("1.34.3 3.6.1", False)],
)
def test_only_a_change_of_patch_can_be_undone(new, undoable):
    skew.check_upgrade(versions("1.34.3 3.5.32"), versions(new))
    assert skew.same_minors(versions("1.34.3 3.5.32"), versions(new)) == undoable


@pytest.mark.parametrize(("old", "new"), [("3.5.16", "3.6.14"), ("3.5.31", "3.6.0"), ("3.6.10", "3.7.1")])
def test_an_old_etcd_patch_is_refused_and_the_suggested_patch_works(old, new):
    old, new = versions(f"1.34.3 {old}"), versions(f"1.34.3 {new}")
    with pytest.raises(KbsError) as caught:
        skew.check_upgrade(old, new)
    suggested = replace(old, etcd=re.search(r"ETCD_VERSION=([\d.]+)", caught.value.fix)[1])
    skew.check_upgrade(old, suggested)
    skew.check_upgrade(suggested, new)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("2.1.9", "2.1.3", True),
        ("2.1.9", "2.2.7", True),
        ("1.7.24~ds1", "2.0.11", True),
        ("1.7.24", "2.3.4", True),
        ("1.7.24", "2.1.9", False),
        ("2.1.9", "2.3.4", False),
        ("2.3.4", "2.2.7", False),
    ],
)
def test_supported_containerd_changes(old, new, expected):
    assert skew.is_containerd_change_supported(old, new) == expected
    old, new = (replace(defaults("1.34"), containerd=version) for version in (old, new))
    assert len(list(skew.get_containerd_warnings(old, new))) == (0 if expected else 1)


@pytest.mark.parametrize("containerd", ["1.7.24", "2.0.5", "2.1.9", "2.2.0", "2.3.4", "2.4.2"])
def test_default_upgrades_take_supported_and_pinned_containerd_steps(containerd):
    current, pins = replace(defaults("1.33"), containerd=containerd), load_source("upstream").pins
    for minor in list(MINORS)[1:]:
        new = wanted_versions(settings(K8S_VERSION=minor), Software(current, default_images(minor), None, {}))
        skew.check_upgrade(current, new)
        assert list(skew.get_containerd_warnings(current, new)) == []
        assert new.containerd == containerd or f"containerd/{new.containerd}/arm64" in pins
        current = new
    assert current.containerd == max(containerd, defaults("1.37").containerd)


def test_an_explicit_containerd_version_is_kept():
    running = Software(defaults("1.33"), default_images("1.33"), None, {})
    assert wanted_versions(settings(K8S_VERSION="1.34"), running).containerd == "2.2.7"
    assert wanted_versions(settings(K8S_VERSION="1.34", CONTAINERD_VERSION="2.3.4"), running).containerd == "2.3.4"


@pytest.mark.parametrize(("kubernetes", "warning_count"), [("1.35", 0), ("1.36", 1), ("1.37", 1)])
def test_containerd_below_the_support_matrix_is_named(kubernetes, warning_count):
    new = replace(defaults(kubernetes), containerd="2.1.9")
    assert len(list(skew.get_containerd_warnings(None, new))) == warning_count


def test_registry_credentials_are_refused_from_containerd_2_7():
    skew.check_registry_auth("2.6.9")
    with pytest.raises(KbsError) as caught:
        skew.check_registry_auth("2.7.0")
    assert caught.value.where == "REGISTRY_AUTH_FILE"


def test_the_defaults_of_each_minor_lead_to_those_of_the_next():
    rows = [defaults(minor) for minor in MINORS]
    assert [skew.check_upgrade(old, new) for old, new in pairwise(rows)] == [None] * 4
