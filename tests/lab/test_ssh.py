"""SSH as the user already has it, and hosts that stop answering."""

import hashlib
import subprocess
from contextlib import ExitStack

import pytest

from tests.lab.rig import KBS, eventually
from tests.lab.surroundings import at_terminal, blank_hosts, set_password, set_sshd, sshd_log

HOST, JUMP, HANGS, FREEZES = range(4)
BEHIND_JUMP = range(4, 24)


@pytest.fixture(scope="module")
def hosts():
    with blank_hosts(1, 0, spare=23) as rig:
        yield rig


@pytest.fixture(scope="module", autouse=True)
def stalled_runs(hosts):
    """Started first and judged last, so that the other tests use the minute that they wait."""
    # The probe's `ip link` opens this file.
    hosts.sh(HANGS, "rm /etc/iproute2/group; mkfifo /etc/iproute2/group")
    # To its peers, a frozen host is one that sends nothing more, not even an acknowledgement.
    freeze = "until compgen -G '/opt/.kbs-stage-*/partial'; do sleep 0.005; done; ip link set eth0 down"
    with ExitStack() as stack:
        watcher = stack.enter_context(subprocess.Popen(hosts.lab.console(FREEZES, ["bash", "-c", freeze])))
        stack.callback(watcher.terminate)
        runs = {}
        for index in (HANGS, FREEZES):
            settings = (f"--set=MASTERS={hosts.hosts(index)}", f"--set=CERT_DIR={hosts.lab.home}/certs-{index}")
            runs[index] = stack.enter_context(hosts.spawn(KBS, "up", *settings))
            stack.callback(runs[index].kill)
        watcher.wait(60)
        yield runs


@pytest.fixture
def rig(hosts):
    known = hosts.lab.known_hosts.read_text()
    hosts.sh(HOST, "cp -p /home/centos/.ssh/authorized_keys /root/authorized_keys")
    for index in (HOST, JUMP):
        set_sshd(hosts, index)
    with hosts.configured():
        yield hosts
    hosts.lab.known_hosts.write_text(known)
    hosts.sh(HOST, "mv /root/authorized_keys /home/centos/.ssh/")


def new_key(rig, name, kind="ed25519", passphrase=""):
    path = rig.lab.home / name
    rig.run("ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-f", path)
    return path


def admit_only(rig, key, prefix=""):
    rig.sh(HOST, "cat >/home/centos/.ssh/authorized_keys", feed=prefix + key.with_suffix(".pub").read_text())


def ssh_config(rig, *lines):
    rig.configure(SSH_CONFIG=rig.file("ssh_config", "\n".join(lines) + "\n"))


def new_agent(rig, *keys):
    """Ends with the lab."""
    path = rig.lab.home / f"{keys[0].name}.agent"
    rig.run("ssh-agent", "-a", path)
    rig.run("ssh-add", *keys, env={"SSH_AUTH_SOCK": str(path)})
    return path


def refusal(rig, **options):
    return rig.kbs("preflight", status=1, **options)


def test_a_changed_host_key_is_refused_before_anything_is_sent(rig):
    other = new_key(rig, "impostor")
    rig.sh(HOST, "umask 077; cat >/etc/ssh/other_key", feed=other.read_text())
    set_sshd(rig, HOST, "HostKey /etc/ssh/other_key", "LogLevel VERBOSE")
    ssh_config(rig, "StrictHostKeyChecking no")
    said = rig.kbs("up", "--accept-new-host-keys", "--set", "SSH_PASSWORD=secret", status=1)
    assert f"{rig.hosts(HOST)}: its SSH host key has changed" in said
    assert "ssh-keygen -R" in said
    log = sshd_log(rig, HOST)
    assert "Connection from" in log
    assert "centos" not in log


def test_an_unknown_host_key_needs_consent_and_is_then_remembered(rig):
    rig.lab.known_hosts.write_text("")
    ssh_config(rig, "HashKnownHosts yes")
    fingerprint = rig.sh(HOST, "ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub").split()[1]
    assert fingerprint in refusal(rig)
    assert rig.lab.known_hosts.read_text() == ""
    assert fingerprint in at_terminal(rig, "preflight", answers={"Trust them?": "y"})
    assert rig.lab.known_hosts.read_text().startswith("|1|")
    rig.run("ssh", "-o", "StrictHostKeyChecking=yes", rig.hosts(HOST), "true")


def test_root_with_no_sudo_on_another_port_with_hashed_known_hosts(rig):
    address = rig.lab.address(HOST)
    rig.sh(HOST, "install -D -m 600 /home/centos/.ssh/authorized_keys /root/.ssh/authorized_keys")
    set_sshd(rig, HOST, "Port 2222")
    rig.lab.known_hosts.write_text(rig.lab.known_hosts.read_text().replace(address, f"[{address}]:2222"))
    rig.run("ssh-keygen", "-H", "-f", rig.lab.known_hosts)
    assert address not in rig.lab.known_hosts.read_text()
    rig.sh(HOST, "mv /usr/bin/sudo /root/")
    try:
        rig.kbs("preflight", "--set", f"MASTERS=root@{address}:2222")
        said = rig.kbs("preflight", "--set", f"MASTERS=centos@{address}:2222", status=1)
        assert "give centos sudo rights, or log in as root" in said
    finally:
        rig.sh(HOST, "mv /root/sudo /usr/bin/")


def test_a_key_with_a_passphrase(rig):
    key = new_key(rig, "locked", "rsa", "open sesame")
    rig.run(
        "ssh-keygen", "-p", "-P", "open sesame", "-N", "open sesame", "-Z", "chacha20-poly1305@openssh.com", "-f", key
    )
    admit_only(rig, key)
    ssh_config(rig, f"IdentityFile {key}")
    assert f"{key} needs its passphrase" in refusal(rig)
    assert "sesame" not in at_terminal(rig, "preflight", answers={"Passphrase for": "open sesame"})


def test_include_identities_only_proxy_jump_and_an_agent_with_eight_keys(rig):
    keys = [new_key(rig, f"key-{number}") for number in range(8)]
    agent = {"SSH_AUTH_SOCK": str(new_agent(rig, *keys))}
    admit_only(rig, keys[-1], f'from="{rig.lab.address(JUMP)}" ')
    keys[-1].unlink()
    gate = f"Host gate\nHostName {rig.lab.address(JUMP)}\nIdentityFile {rig.lab.home}/.ssh/id_ed25519\n"
    included = rig.file("included", f"{gate}Host first\nHostName {rig.lab.address(HOST)}\nProxyJump gate\n")
    rig.configure(MASTERS="first")
    shared = (f"Include {included}", "User centos", "Host gate", "IdentitiesOnly yes", "Host first")
    ssh_config(rig, *shared)
    assert "it hung up after 6 keys" in refusal(rig, env=agent)
    ssh_config(rig, *shared, "IdentitiesOnly yes", f"IdentityFile {keys[-1]}.pub")
    rig.kbs("preflight", env=agent)
    assert "Failed" not in sshd_log(rig, JUMP)


def test_a_certificate_in_the_agent_and_an_option_that_cannot_be_honoured(rig):
    authority, key = new_key(rig, "authority"), new_key(rig, "signed", "rsa")
    rig.run("ssh-keygen", "-s", authority, "-I", "operator", "-n", "centos", f"{key}.pub")
    admit_only(rig, authority, "cert-authority ")
    ssh_config(rig, f"IdentityAgent {new_agent(rig, key)}", "BindInterface br0", "Ciphers aes256-ctr")
    set_sshd(rig, HOST, "LogLevel DEBUG1")
    assert "cannot honour the option BindInterface" in rig.kbs("preflight")
    assert "client->server cipher: aes256-ctr" in sshd_log(rig, HOST)
    ssh_config(rig, "IdentityAgent none", "IdentityFile ${HOME}/signed")
    rig.kbs("preflight")


@pytest.mark.parametrize("marker", ["@revoked", "@cert-authority"])
def test_a_marked_host_key_is_not_taken_for_a_trusted_one(rig, marker):
    rig.lab.known_hosts.write_text(f"{marker} {rig.lab.known_hosts.read_text()}")
    ssh_config(rig, "StrictHostKeyChecking accept-new")
    assert marker[1:] in rig.kbs("preflight", "--accept-new-host-keys", status=1)
    assert "centos" not in sshd_log(rig, HOST)


@pytest.mark.parametrize("key_type", ["ed25519", "ecdsa", "rsa"])
def test_a_host_certificate_is_verified_against_its_ca(rig, key_type):
    ca, key = new_key(rig, f"ca-{key_type}", key_type), new_key(rig, f"host-{key_type}", key_type)
    rig.run("ssh-keygen", "-s", ca, "-h", "-I", "host", "-n", rig.lab.address(HOST), f"{key}.pub")
    for suffix in ("", "-cert.pub"):
        rig.sh(HOST, f"umask 077; cat >/etc/ssh/signed{suffix}", feed=key.with_name(key.name + suffix).read_text())
    set_sshd(rig, HOST, "HostKey /etc/ssh/signed", "HostCertificate /etc/ssh/signed-cert.pub")
    rig.lab.known_hosts.write_text(f"@cert-authority * {ca.with_suffix('.pub').read_text()}")
    rig.run("ssh", "-o", "StrictHostKeyChecking=yes", "-o", "UpdateHostKeys=no", rig.hosts(HOST), "true")
    rig.kbs("preflight")


def test_a_password_by_keyboard_interactive_with_keys_turned_off(rig):
    set_password(rig, HOST, "secret")
    set_sshd(rig, HOST, "PasswordAuthentication no", "KbdInteractiveAuthentication yes")
    ssh_config(rig, "PubkeyAuthentication no")
    rig.kbs("preflight", "--set", "SSH_PASSWORD=secret")
    assert "Accepted keyboard-interactive" in sshd_log(rig, HOST)


def test_twenty_hosts_share_one_connection_to_a_strict_jump_host(rig):
    set_sshd(rig, JUMP, "MaxStartups 2", "MaxSessions 1")
    rig.configure(MASTERS=rig.hosts(BEHIND_JUMP[0]), NODES=rig.hosts(*BEHIND_JUMP[1:]), SSH_JUMP_HOST=rig.hosts(JUMP))
    # Two other users are in the middle of logging in, until the first attempt has been turned away.
    busy = f"exec 3<>/dev/tcp/{rig.lab.address(JUMP)}/22 4<>/dev/tcp/{rig.lab.address(JUMP)}/22"
    wait = "until journalctl -q -t sshd | grep -q 'past MaxStartups'; do sleep 0.05; done"
    crowd = rig.lab.console(JUMP, ["timeout", "60", "bash", "-c", f"{busy}; read -u3; read -u4; echo; {wait}"])
    with subprocess.Popen(crowd, stdout=subprocess.PIPE) as others:
        others.stdout.readline()
        assert "All 20 hosts pass" in rig.kbs("preflight")
    assert others.returncode == 0
    assert sshd_log(rig, JUMP).count("Accepted publickey") == 1
    assert f"from {rig.lab.address(JUMP)}" in rig.sh(BEHIND_JUMP[-1], "journalctl -q -t sshd")


def test_of_like_hosts_one_tries_a_binary_and_those_not_kept_are_logged_out(rig):
    rig.configure(MASTERS=rig.hosts(BEHIND_JUMP[0]), NODES=rig.hosts(*BEHIND_JUMP[1:]), SSH_KEPT_CONNECTIONS=2)
    for index in BEHIND_JUMP[1:4]:
        set_sshd(rig, index)
    said = rig.kbs("preflight", "--verbose")
    assert said.count(f"/{hashlib.sha256((rig.lab.release / 'runc').read_bytes()).hexdigest()} --version") == 1
    kept, *visited = (sshd_log(rig, index).count("Accepted publickey") for index in BEHIND_JUMP[1:4])
    # The host that a step turns to first is still logged in from the step before.
    assert kept == 1 < max(visited)
    eventually(
        lambda: rig.sh(BEHIND_JUMP[2], "ls -A /opt; ls /run | grep kbs || :; pgrep -u centos -x sshd || :") == "", 5
    )


def test_a_proxy_command_that_the_jump_host_turns_away_is_retried(rig):
    set_sshd(rig, JUMP, "MaxStartups 2")
    rig.configure(MASTERS=rig.hosts(BEHIND_JUMP[0]), NODES=rig.hosts(*BEHIND_JUMP[1:]))
    ssh_config(rig, f"ProxyCommand ssh -W %h:%p {rig.hosts(JUMP)}")
    assert "All 20 hosts pass" in rig.kbs("preflight")
    assert "past MaxStartups" in sshd_log(rig, JUMP)


def test_a_proxy_command_that_fails_is_quoted(rig):
    ssh_config(rig, "ProxyCommand no-such-program %h")
    assert "no-such-program: not found" in refusal(rig)


def test_a_jump_host_that_forbids_forwarding_is_named(rig):
    set_sshd(rig, JUMP, "AllowTcpForwarding no")
    rig.configure(SSH_JUMP_HOST=rig.hosts(JUMP))
    assert "AllowTcpForwarding" in refusal(rig)


@pytest.mark.parametrize("index", [HANGS, FREEZES], ids=["mid-command", "mid-upload"])
def test_a_frozen_host_meets_a_deadline_and_is_named(hosts, stalled_runs, index):
    said = stalled_runs[index].communicate(timeout=150)[0]
    assert stalled_runs[index].returncode == 1
    assert f"error: {hosts.hosts(index)}: gave no answer for 60 s" in said
