import os
import random
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from bootstrap.cluster import backup_file, snapshot
from bootstrap.cluster.protobuf import get_map
from bootstrap.cluster.published_cas import compute_ca_edits
from bootstrap.cluster.snapshot import DamagedDataError, unwrap_object
from bootstrap.errors import KbsError
from bootstrap.pki.vault import TRUST
from tests.unit.builder import NOW, live
from tests.unit.snapshots import (
    NEW,
    OLD,
    TOKEN_KEY,
    UID,
    build_content,
    build_database,
    build_values,
    get_day,
    save_database,
)

VALUES = build_values(OLD)


def test_the_content_is_the_last_write_of_each_key(tmp_path):
    earlier = [*build_values(NEW, node="deleted").items(), ("/registry/minions/deleted", None)]
    content = save_database(tmp_path / "a", [*earlier, *VALUES.items()], alarms=[1]).read_content()
    assert content.values == VALUES
    assert (content.revision, content.alarms, content.cluster_uid) == (len(earlier) + len(VALUES), ("NOSPACE",), UID)
    assert (content.node_names, content.pod_subnets) == ({"m1"}, {"172.16.0.0/24"})
    assert (content.kubernetes_version, content.service_range) == ("1.34.3", "192.168.3.0/24")


def test_the_time_comes_from_the_data_and_not_from_the_file(tmp_path):
    bare = save_database(tmp_path / "20300101T000000Z.db", VALUES.items())
    os.utime(bare.path, (0, 0))
    backup_file.write(tmp_path / "b", live().cluster.record, OLD, [bare.path.read_bytes()])
    assert [backup_file.read(path).read_content().time for path in (bare.path, tmp_path / "b")] == [NOW, NOW]
    assert backup_file.read(bare.path).made is None
    assert save_database(tmp_path / "empty", [("other", b"")]).read_content().time is None


def test_damage_to_a_members_database_raises_no_other_error(tmp_path):
    database, generator = build_database(VALUES.items()), random.Random(1)
    for size in (0, 512, len(database) - 8192):
        with pytest.raises(DamagedDataError):
            backup_file.save_snapshot(tmp_path / "a", [database[:size]], "a").read_content()
    for _ in range(300):
        damaged = bytearray(database)
        damaged[generator.randrange(len(database) // 8192) * 8192 + generator.randrange(120)] = generator.randrange(256)
        with suppress(DamagedDataError):
            backup_file.save_snapshot(tmp_path / "a", [damaged], "a").read_content()


def test_a_full_local_disk_is_not_mistaken_for_damaged_data():
    with pytest.raises(KbsError) as raised:
        backup_file.save_snapshot(Path("/dev/full"), [build_database(VALUES.items())], "a")
    assert type(raised.value) is KbsError


@pytest.mark.parametrize("saved_with", [OLD, OLD.rotating(get_day(1)), NEW.rotating(get_day(11)).at_step(TRUST)])
def test_the_edits_replace_every_published_ca_and_nothing_else(saved_with):
    content = build_content(saved_with)
    edits = compute_ca_edits(content, NEW)
    assert edits.keys() == {snapshot.AUTHENTICATION_KEY, "/registry/configmaps/default/kube-root-ca.crt", TOKEN_KEY}
    edited, expected = replace(content, values={**content.values, **edits}), build_content(NEW)
    assert {**edited.values, TOKEN_KEY: b""} == {**expected.values, TOKEN_KEY: b""}
    token = snapshot.decrypt_secret(edits[TOKEN_KEY], NEW.files["encryption.key"])
    assert get_map(unwrap_object(token), 2) == {b"ca.crt": NEW.shared["ca-chain.crt"], b"other": b"kept"}
    assert compute_ca_edits(edited, NEW) == {}


def test_a_config_map_in_another_encoding_is_deleted():
    content = replace(build_content(NEW), values={snapshot.AUTHENTICATION_KEY: b'{"kind":"ConfigMap"}'})
    assert compute_ca_edits(content, NEW) == {snapshot.AUTHENTICATION_KEY: None}
