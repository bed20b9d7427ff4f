import json
from dataclasses import replace
from pathlib import Path

import pytest

from bootstrap.cluster.record import Member, Owner, Record, SettingHistory
from bootstrap.errors import KbsError
from tests.unit.builder import live

# Clusters hold records like this one, so it must stay readable as it is.
FORMAT_1 = Path(__file__).with_name("record-format-1.json").read_text()


def edited(**fields):
    return json.dumps(json.loads(FORMAT_1) | fields)


def test_reads_format_1():
    record = Record.loads(FORMAT_1)
    assert (record.cluster_id, record.serial, record.voters) == ("c0ffee00", 4, ("infra0",))
    assert record.masters == (Member("m1", "10.0.0.11", "172.16.0.0/24", "10.0.0.11", "10.0.0.11", "infra0", False),)
    assert [member.name for member in record.members] == ["m1", "n1"]
    assert record.admission == ("NodeRestriction",)
    assert record.fixed == live().cluster.record.fixed
    assert record.software.versions.kubernetes == "1.34.11"
    assert record.software.plugins.default == ("Priority",)
    assert list(record.software.checksums["amd64"]) == ["kubelet"]


def test_what_is_written_is_read_back_and_written_alike():
    record = replace(live().cluster.record, serial=7)
    again = Record.loads(record.dumps().decode())
    assert (again, again.serial, again.dumps()) == (record, 7, record.dumps())


def test_the_serial_alone_is_no_difference():
    assert Record.loads(edited(serial=9)) == Record.loads(FORMAT_1)


@pytest.mark.parametrize(
    "text",
    ["", "\0" * 9, "[]", "null", "{}", FORMAT_1[:200], edited(members=[{}]), edited(software=1), edited(serial="x")],
    ids=range(9),
)
def test_a_damaged_record_is_none(text):
    assert Record.loads(text) is None


@pytest.mark.parametrize("kind", [Record, Owner])
def test_a_newer_format_is_not_taken_for_damage(kind):
    with pytest.raises(KbsError, match="install a newer kbs"):
        kind.loads('{"format": 99}')


@pytest.mark.parametrize(("voters", "quorum"), [(1, 1), (2, 2), (3, 2), (4, 3), (5, 3)])
def test_quorum(voters, quorum):
    assert Record.loads(edited(voters=[f"infra{index}" for index in range(voters)])).quorum == quorum


def test_owner():
    owner = Owner.loads('{"format": 1, "cluster_id": "c0ffee00", "roots": {"ca.crt": "ab"}}')
    assert owner == Owner(cluster_id="c0ffee00", roots={"ca.crt": "ab"}) == Owner.loads(owner.dumps().decode())
    assert Owner.loads('{"format": 1}') is None


def test_format_1_is_migrated_to_format_2():
    record = Record.loads(FORMAT_1)
    assert (record.retired, record.verification_pending, record.settings_history) == ((), False, {})
    assert record.fixed["FLANNEL_PORT"] == "8472"
    migrated, original = json.loads(record.dumps()), json.loads(FORMAT_1)
    assert migrated["format"] == 2
    assert (migrated["cluster_id"], migrated["software"]) == (original["cluster_id"], original["software"])
    assert Record.loads(record.dumps().decode()) == record


def test_the_fields_of_format_2_are_read_back():
    base = Record.loads(FORMAT_1)
    history = {"ADMISSION_CONTROL": SettingHistory(("aa", "bb"), "ops@laptop:/config.env", 1_800_000_000)}
    record = replace(base, retired=base.members[1:], verification_pending=True, settings_history=history)
    assert Record.loads(record.dumps().decode()) == record


def test_the_owner_stays_at_format_1():
    assert json.loads(Owner("c0ffee00", {}).dumps())["format"] == 1
