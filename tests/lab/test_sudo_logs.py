"""Hosts whose sudo records input, output and subcommands: the logs have kbs's commands and none of its secrets."""

import base64
import json

import pytest

from tests.lab.rig import eventually
from tests.lab.surroundings import GATEWAY, blank_hosts, set_password, set_sshd

MASTER, NODE = range(2)
PASSWORD, SECRET = "sudo-password-7c1f", "secret-value-9b2e"
MAX_LOG_BYTES = 2 << 20


def set_sudo_defaults(rig, index, defaults):
    rig.sh(index, "cat >/etc/sudoers.d/centos", feed=f"Defaults {defaults}\ncentos ALL=(ALL) ALL\n")


def wait_for_sudo_exit(rig, index):
    """sudo buffers its I/O log until it exits."""
    eventually(lambda: rig.sh(index, "pgrep -x sudo || :") == "", 20)


def check_logs(rig, index):
    """Asserts that the I/O log has the commands, and that no log or command line has a secret or a binary."""
    wait_for_sudo_exit(rig, index)
    streams = "find /var/log/sudo-io -type f \\( -name 'std*' -o -name 'tty*' \\) -exec zcat -f {} +"
    assert int(rig.sh(index, f"{streams} | wc -c")) < MAX_LOG_BYTES
    # Decoding fails on a binary or compressed payload.
    io_log = rig.sh(index, streams)
    assert "# roles/host/probe.sh" in io_log
    assert "# kbs exit status: 0" in io_log
    journal = rig.sh(
        index, "journalctl --sync; journalctl -q -a -o cat; cat /var/log/sudo-io/*/*/*/log*; ps -eww -o args"
    )
    assert "COMMAND=/usr/bin/bash" in journal
    secrets = [PASSWORD, SECRET, base64.b64encode(SECRET.encode()).decode(), *rig.key_lines()]
    # "H4sI" starts gzip data in base64, which is how a backup is downloaded.
    assert [secret for secret in (*secrets, "H4sI") if secret in io_log] == []
    assert [secret for secret in secrets if secret in journal] == []


@pytest.fixture(scope="module")
def rig():
    with blank_hosts(1, 1, SUDO_PASSWORD=PASSWORD) as rig:
        set_sudo_defaults(rig, MASTER, "log_input, log_output, use_pty, requiretty")
        set_sudo_defaults(rig, NODE, "log_input, log_output, log_subcmds")
        for index in (MASTER, NODE):
            set_password(rig, index, PASSWORD)
            set_sshd(rig, index, "MaxSessions 1", "DisableForwarding yes")
        login = {"auths": {"registry.example.test": {"auth": base64.b64encode(f"user:{SECRET}".encode()).decode()}}}
        rig.configure(
            REGISTRY_AUTH_FILE=rig.file("auth.json", json.dumps(login)),
            HTTPS_PROXY=f"http://user:{SECRET}@{GATEWAY}:3128",
        )
        rig.kbs("up")
        yield rig


@pytest.mark.parametrize("index", [MASTER, NODE], ids=["terminal", "no-terminal"])
def test_cluster_creation_logs_no_key_or_binary(rig, index):
    check_logs(rig, index)


@pytest.mark.parametrize("defaults", ["log_input", "log_output, log_subcmds, use_pty, requiretty"])
def test_secrets_backups_and_downloaded_keys_are_not_logged(rig, defaults, tmp_path):
    set_sudo_defaults(rig, MASTER, defaults)
    metadata = {"name": f"secret-{len(defaults)}", "namespace": "default"}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"value": SECRET}}
    (tmp_path / "manifests").mkdir()
    (tmp_path / "manifests/secret.yaml").write_text(json.dumps(secret))
    count_probes = "zcat -f /var/log/sudo-io/*/*/*/std* | grep -c '^# roles/host/probe.sh'"
    wait_for_sudo_exit(rig, MASTER)
    probe_count = int(rig.sh(MASTER, count_probes))

    rig.kbs("up", "--set", f"MANIFESTS_DIR={tmp_path / 'manifests'}")
    rig.kbs("backup", tmp_path / "backup")
    rig.kbs("certs", "pull", "--set", f"CERT_DIR={tmp_path / 'certs'}")

    assert base64.b64decode(rig.get("secret", metadata["name"])["data"]["value"]).decode() == SECRET
    check_logs(rig, MASTER)
    assert int(rig.sh(MASTER, count_probes)) >= probe_count + 3


@pytest.mark.parametrize("defaults", ["log_input", "log_input, requiretty"])
def test_a_wrong_password_leaves_no_sudo_process(rig, defaults):
    set_sudo_defaults(rig, MASTER, defaults)
    assert "SUDO_PASSWORD" in rig.kbs("plan", "--set", "SUDO_PASSWORD=wrong", status=1)
    wait_for_sudo_exit(rig, MASTER)
