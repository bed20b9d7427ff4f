"""The teardown functions that decide what to delete, run by bash on a temporary directory."""

import os
import subprocess

import pytest

from bootstrap.rollout.teardown import build_teardown_script
from bootstrap.templates import SCRIPT_MARK, assignments
from tests.unit.rollout.test_host_scripts import each_damage

FUNCTIONS = build_teardown_script().partition(f"{SCRIPT_MARK}host/teardown.sh")[0]

CLUSTER_RULES = r"""
:KUBE-SERVICES - [0:0]
:CNI-DN-aaaa - [0:0]
[0:0] -A OUTPUT -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
[0:0] -A CNI-HOSTPORT-DNAT -p tcp -m comment --comment "dnat name: \"kbs\" id: \"1\"" -j CNI-DN-aaaa
[0:0] -A CNI-DN-aaaa -p tcp -j DNAT --to-destination 172.16.1.2:80
"""
SHARED_RULES = """:CNI-HOSTPORT-DNAT - [0:0]
[0:0] -A PREROUTING -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT
"""
DOCKER_RULES = """:DOCKER - [0:0]
[0:0] -A PREROUTING -m comment --comment "before KUBE-SERVICES" -j DOCKER
"""
PODMAN_RULES = r""":CNI-bbbb - [0:0]
:CNI-FORWARD - [0:0]
[0:0] -A POSTROUTING -s 10.88.0.2/32 -m comment --comment "name: \"podman\" id: \"2\"" -j CNI-bbbb
"""


def run_functions(command, **values):
    text = f"{FUNCTIONS}shopt -s nullglob dotglob\n{assignments(FAILURES=[], **values)}{command}"
    environment = {"PATH": os.environ["PATH"], "LC_ALL": "C"}
    result = subprocess.run(["bash", "-u"], input=text, env=environment, capture_output=True, text=True)
    assert not result.stderr
    return result.stdout


@pytest.mark.parametrize(
    ("other_rules", "expected"),
    [(DOCKER_RULES, DOCKER_RULES), (PODMAN_RULES, SHARED_RULES + PODMAN_RULES)],
    ids=["Docker", "podman"],
)
def test_other_programs_keep_their_iptables_rules(other_rules, expected):
    rules = (CLUSTER_RULES + SHARED_RULES + other_rules).strip()
    command = 'filter_rules "$(get_cluster_chains "$RULES")" <<<"$RULES"'
    assert run_functions(command, RULES=rules, NETWORKS="@(kbs)") == expected


@each_damage
@pytest.mark.parametrize("last_line", ["end\n", ""], ids=["current", "0.1.2"])
def test_a_damaged_list_never_deletes_what_preceded_kbs(tmp_path, damage, last_line):
    data, kept = tmp_path / "volumes", tmp_path / "kept"
    (data / "earlier").mkdir(parents=True)
    kept.write_bytes(damage(f"/\n/var/log\n{data}\n{data}/earlier\n{last_line}".encode()))
    run_functions(f"load_preexisting; remove_entries {data} '*'", STATE=tmp_path)
    assert (data / "earlier").exists()


@pytest.mark.parametrize(
    ("directory", "own", "foreign"),
    [
        ("/var/lib/etcd", ["member", "restored", "before-20260901T000000Z"], ["lost+found", "backup.db"]),
        ("/var/lib/kbs/snapshots", ["20260901T000000Z.db", "20260901T000000Z.db.part"], ["mine.db", "2026.db"]),
        ("/var/log/kubernetes", ["audit.log", "audit-2026-09-01T00-00-00.000.log.gz"], ["audit-notes.log"]),
        ("/var/lib/kubelet", ["pods", "cpu_manager_state", "pki"], ["config.json", "seccomp"]),
    ],
)
def test_only_the_components_entries_are_deleted(tmp_path, directory, own, foreign):
    target = tmp_path / "disk"
    target.mkdir()
    (tmp_path / "link").symlink_to(target)
    for name in own + foreign:
        (target / name).touch()
    command = f"""for index in "${{!DATA_DIRECTORIES[@]}}"; do
      [[ ${{DATA_DIRECTORIES[index]}} != {directory} ]] || remove_entries {tmp_path}/link "${{DATA_PATTERNS[index]}}"
    done"""
    run_functions(command, LIST_STATE="complete")
    assert {path.name for path in (tmp_path / "link").iterdir()} == set(foreign)


def test_a_preexisting_directory_loses_only_its_new_entries(tmp_path):
    pods = tmp_path / "kubelet/pods"
    (pods / "earlier").mkdir(parents=True)
    (tmp_path / "kept").write_text(f"{pods}\nend\n")
    # Birth times have the resolution of the kernel's tick.
    command = f"sleep 0.05; mkdir {pods}/later; load_preexisting; remove_entries {pods.parent} pods"
    assert run_functions(command, STATE=tmp_path) == f"kept: {pods}/earlier\n"
    assert list(pods.iterdir()) == [pods / "earlier"]


def test_a_configured_mount_below_a_data_directory_stays(tmp_path):
    for name in ("member/wal/log", "member/snap/db", "plugins/file", "pods/pod"):
        (tmp_path / name).mkdir(parents=True)
    mounts = [tmp_path / name for name in ("member/wal", "plugins", "pods")]
    run_functions(f"remove_entries {tmp_path} '*'", KEPT_MOUNTS=mounts, LIST_STATE="complete", CLAIMED_AT=1)
    remaining = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")}
    assert remaining == {"member", "member/wal", "member/wal/log", "plugins", "plugins/file", "pods"}
