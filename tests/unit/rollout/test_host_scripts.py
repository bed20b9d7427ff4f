"""The install, rollback and commit scripts, run by bash on a temporary directory."""

import hashlib
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from bootstrap.components.catalog import KUBELET
from bootstrap.components.node import KUBELET_CONFIG
from bootstrap.rollout.host import LIBRARY, needs_restart_after_rollback
from bootstrap.templates import assignments, script
from tests.unit.builder import live, with_unit

DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "last bytes lost": lambda data: data[:-3],
    "NUL-filled": lambda data: bytes(len(data)),
    "NUL tail": lambda data: data[:-9] + bytes(9),
}
each_damage = pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Host:
    def __init__(self, root):
        self.state, self.stage, self.bin = root / "state", root / "stage", root / "bin"
        self.config, self.binary = root / "cfg/config", self.bin / "program"
        self.state.mkdir()
        self.stage.mkdir()

    def run(self, *names, command="", feed=b"", **values):
        first, *rest = LIBRARY
        text = script(first) + assignments(STATE=self.state, STAGE=self.stage) + script(*rest, *names, **values)
        environment = {"PATH": os.environ["PATH"], "LC_ALL": "C"}
        result = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", text + command], input=feed, env=environment, capture_output=True
        )
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout.decode()

    def install(self, content, path=None, rollback="committed"):
        is_large = path == self.binary
        if is_large:
            (self.stage / sha256(content)).write_bytes(content)
        self.run(
            "host/install.sh",
            feed=b"" if is_large else content,
            PATHS=[path or self.config],
            MODES=["755" if is_large else "640"],
            SUMS=[sha256(content)],
            SIZES=["" if is_large else len(content)],
            ROLLBACK=[rollback],
            UNDOABLE=(self.state / "proven").exists(),
            ENABLE=[],
        )

    def commit(self, obsolete=()):
        self.run("host/prove.sh", OBSOLETE=obsolete, UNCOPIED=[self.bin])

    def roll_back(self):
        return self.run("host/undo.sh").splitlines()

    def read_manifest(self):
        return dict(reversed(line.split()) for line in (self.state / "installed").read_text().splitlines())

    def read_all_files(self):
        return b"".join(path.read_bytes() for path in self.state.parent.rglob("*") if path.is_file())


@pytest.fixture
def host(tmp_path):
    host = Host(tmp_path)
    host.install(b"good\n\n")
    host.commit()
    return host


@pytest.mark.parametrize(
    "change",
    [lambda path: None, lambda path: path.write_text("edited"), lambda path: path.unlink()],
    ids=["untouched", "edited", "deleted"],
)
def test_rollback_restores_the_committed_content(host, change):
    change(host.config)
    host.install(b"bad")
    host.install(b"worse")
    for _ in range(2):
        assert host.roll_back() == [str(host.config)]
        assert (host.config.read_bytes(), host.config.stat().st_mode & 0o777) == (b"good\n\n", 0o640)
    assert host.read_manifest() == {str(host.config): sha256(b"good\n\n")}


def test_rollback_restores_an_edit_that_a_unit_runs_with(host):
    host.config.write_text("edited")
    host.install(b"bad", rollback="present")
    host.roll_back()
    host.commit()
    assert host.config.read_text() == "edited"
    assert [path.read_bytes() for path in (host.state / "committed").iterdir()] == [b"good\n\n"]


def test_rollback_restores_the_present_file_on_a_host_without_copies(host):
    shutil.rmtree(host.state / "committed")
    host.config.write_text("edited")
    host.install(b"bad")
    host.roll_back()
    assert host.config.read_text() == "edited"


def test_rollback_reads_a_journal_of_version_0_1_2(host):
    host.install(b"bad")
    (host.state / "undo").write_text(f"old {sha256(b'good\n\n')} {host.config}\n")
    shutil.rmtree(host.state / "committed")
    host.roll_back()
    assert host.config.read_bytes() == b"good\n\n"


def test_rollback_removes_a_new_file_also_after_an_interrupted_install(host):
    path = host.config.with_name("new")
    with (host.state / "installed").open("a") as manifest:
        manifest.write(f"pending {path}\n")
    host.install(b"new", path)
    host.roll_back()
    assert not path.exists()


def test_rollback_recovers_a_deleted_binary_from_its_process(host):
    content = Path(shutil.which("cat")).read_bytes()
    host.install(content, host.binary)
    host.commit()
    with subprocess.Popen(["cat"], executable=host.binary, stdin=subprocess.PIPE):
        host.binary.unlink()
        host.install(b"bad", host.binary)
    host.roll_back()
    assert host.binary.read_bytes() == content


@each_damage
@pytest.mark.parametrize("pattern", ["state/undo", "state/installed", "state/committed/*", "cfg/.*.kbs-good"])
def test_rollback_survives_a_damaged_file(host, tmp_path, pattern, damage):
    host.install(b"bad")
    (path,) = tmp_path.glob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    host.install(b"worse")
    host.roll_back()
    assert host.config.read_bytes() == b"good\n\n"
    host.commit()
    assert list(host.config.parent.iterdir()) == [host.config]


@each_damage
def test_a_damaged_manifest_makes_no_rollback_or_commit_delete_a_file(host, damage):
    manifest, other = host.state / "installed", host.config.with_name("conf")
    other.write_text("the user's")
    manifest.write_bytes(damage(manifest.read_bytes()))
    host.install(b"bad")
    host.roll_back()
    host.commit(obsolete=[other])
    assert (host.config.read_bytes(), other.exists()) == (b"good\n\n", True)


@each_damage
def test_a_damaged_digest_entry_is_a_cache_miss_and_a_commit_rewrites_it(host, damage):
    host.install(b"program", host.binary)
    entry = host.state / "digests/program"
    intact = entry.read_bytes()
    entry.write_bytes(damage(intact))
    assert host.run(command=f"digests {host.binary}") == f"{sha256(b'program')} {host.binary}\n"
    host.commit()
    assert entry.read_bytes() == intact


@pytest.mark.parametrize("rollback", ["committed", ""], ids=["with a backup", "without"])
def test_no_replaced_or_removed_key_outlives_the_commit(host, rollback):
    removed = host.config.with_name("removed")
    host.install(b"old key")
    host.install(b"old key too", removed)
    host.commit()
    host.install(b"new key", rollback=rollback)
    host.commit(obsolete=[removed])
    assert b"old key" not in host.read_all_files()


def test_only_a_restored_file_makes_a_running_unit_restart():
    facts = live().hosts["n1"].site.facts
    edited = replace(facts, digests={**facts.digests, KUBELET_CONFIG: "edited"})
    assert not needs_restart_after_rollback(KUBELET, facts, [KUBELET_CONFIG])
    assert not needs_restart_after_rollback(KUBELET, edited, [])
    assert needs_restart_after_rollback(KUBELET, edited, [KUBELET_CONFIG])
    assert needs_restart_after_rollback(KUBELET, with_unit(facts, "kubelet", started_with={}), [])
    assert needs_restart_after_rollback(KUBELET, with_unit(facts, "kubelet", state="failed (failed)"), [])
