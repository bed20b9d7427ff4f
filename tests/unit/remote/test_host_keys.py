"""A changed or revoked host key is never accepted, although the config says accept-new and the operator agrees."""

import resource
import subprocess

import paramiko
import pytest

from bootstrap.errors import KbsError
from bootstrap.remote.host_keys import HostKeyRejectedError, HostKeyVerifier, UnknownHostKey, record_key
from bootstrap.remote.ssh_config import resolve
from tests.unit.remote.ssh_server import generate_key, run_keygen


@pytest.fixture
def other_key(server):
    return generate_key(server.directory / "other")


@pytest.fixture
def known_hosts(server):
    server.configure()
    return server.directory / "known_hosts"


def check_refused(server, *destinations, error_type=HostKeyRejectedError, **settings):
    with pytest.raises(error_type) as raised:
        server.connect_with_kbs(*destinations, trust=True, **settings)
    assert server.users == []
    return raised.value


def run_suggested_command(error):
    subprocess.run(error.fix.rpartition(": ")[2], shell=True, check=True, capture_output=True)


def verify_key(server, key, address=None):
    HostKeyVerifier(resolve("node-1", server.config, None), address).verify_key(key)


@pytest.mark.parametrize(
    ("line", "destination"),
    [
        ("node-1 {other}", "NODE-1"),
        ("NODE-1 {other}", "node-1"),
        ("x,node-? {other} comment", "node-1"),
        ("[node-1]:2222 {other}", "node-1:2222"),
        ("\t node-1\t{other}\r", "node-1"),
        ("node-1 {own}\n@revoked * {own}", "node-1"),
    ],
)
def test_an_entry_that_stops_ssh_stops_kbs(server, known_hosts, other_key, line, destination):
    known_hosts.write_text(line.format(own=server.public_key, other=other_key) + "\n")
    assert not server.connect_with_ssh(destination)
    check_refused(server, destination)


def test_the_command_for_a_reinstalled_host_works_on_hashed_entries_in_two_files(server, other_key):
    files = [server.directory / name for name in ("a b", "it's")]
    for file in files:
        file.write_text(f"node-1 {other_key}\n")
        run_keygen("-H", "-f", file)
    server.configure(f'UserKnownHostsFile "{files[0]}" "{files[1]}"', "HashKnownHosts yes")
    run_suggested_command(check_refused(server, "Node-1"))
    server.connect_with_kbs("Node-1")
    server.configure(f'UserKnownHostsFile "{files[0]}"', "StrictHostKeyChecking yes")
    assert files[0].read_text().startswith("|1|")
    assert server.connect_with_ssh()


def test_a_known_key_of_another_type_is_a_change(server, known_hosts):
    known_hosts.write_text(f"node-1 {generate_key(server.directory / 'other', '-t', 'ecdsa')}\n")
    check_refused(server)


def test_an_entry_without_a_port_confirms_or_revokes_a_key_on_another_port(server, known_hosts, other_key):
    server.configure("StrictHostKeyChecking yes")
    known_hosts.write_text(f"node-1 {server.public_key}\n")
    assert server.connect_with_ssh("node-1:2222")
    server.connect_with_kbs("node-1:2222")
    known_hosts.write_text(f"@revoked node-1 {server.public_key}\n")
    check_refused(server, "node-1:2222")
    known_hosts.write_text(f"node-1 {other_key}\n")
    server.connect_with_kbs("node-1:2222", trust=True)


@pytest.mark.parametrize("fault", ["directory", "link loop", "dangling link"])
def test_an_unreadable_file_is_an_error_and_another_file_can_be_named(server, known_hosts, fault):
    if fault == "directory":
        known_hosts.mkdir()
    else:
        known_hosts.symlink_to(known_hosts if fault == "link loop" else "unmounted/known_hosts")
    check_refused(server, error_type=KbsError)
    server.connect_with_kbs(SSH_KNOWN_HOSTS=server.directory / "new")


def test_a_key_that_cannot_be_recorded_is_not_accepted(server):
    server.configure(f"UserKnownHostsFile {server.directory}/host_key/known_hosts")
    check_refused(server, error_type=KbsError)
    server.configure("HostKeyAlias a,b")
    check_refused(server, error_type=KbsError)
    assert not (server.directory / "known_hosts").exists()


def test_a_failed_write_leaves_no_partial_line(server, known_hosts, other_key):
    known_hosts.write_text(content := f"node-2 {other_key}\n" * 10_000)
    with pytest.raises(UnknownHostKey) as raised:
        verify_key(server, server.host_key)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(content) + 30, limits[1]))
    try:
        with pytest.raises(KbsError):
            record_key(raised.value.key)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert known_hosts.read_text() == content


def test_a_truncated_entry_is_named_and_can_be_removed(server, known_hosts):
    known_hosts.write_text(f"node-1 {server.public_key[:40]}")
    error = check_refused(server)
    assert str(known_hosts) in error.details[-1]
    run_suggested_command(error)
    server.connect_with_kbs()


def test_a_missing_ssh_keygen_is_an_error(server, known_hosts, other_key, monkeypatch):
    known_hosts.write_text(f"node-1 {other_key}\n")
    route = resolve("node-1", server.config, None)
    monkeypatch.setenv("PATH", str(server.directory))
    with pytest.raises(KbsError):
        HostKeyVerifier(route)


@pytest.mark.parametrize("value", ["none", "/dev/null"])
def test_a_change_is_detected_although_ssh_records_no_key(server, other_key, value):
    global_file = server.directory / "global"
    server.configure(f"UserKnownHostsFile {value}", f"GlobalKnownHostsFile {global_file}")
    # With `none`, accept-new has no effect.
    assert server.connect_with_ssh() == (value == "/dev/null")
    if value == "none":
        with pytest.raises(UnknownHostKey):
            server.connect_with_kbs()
    server.connect_with_kbs(trust=value == "none")
    assert not global_file.exists()
    server.host_key = paramiko.Ed25519Key.from_path(server.directory / "other")
    run_suggested_command(check_refused(server))
    server.connect_with_kbs(trust=True)


def test_two_hosts_with_one_alias_cannot_have_two_keys(server, known_hosts, tmp_path_factory):
    directory = tmp_path_factory.mktemp("ssh")
    second = type(server)(directory, directory / "socket")
    server.configure("HostKeyAlias shared", "Host node-2", f"ProxyCommand {second.proxy_command}")
    with pytest.raises(HostKeyRejectedError):
        server.connect_with_kbs("node-1", "node-2")
    second.close()
    assert len(known_hosts.read_text().splitlines()) == 1


@pytest.mark.parametrize("file_format", ["list", "krl"])
@pytest.mark.parametrize("revoked", ["host_key", "other"])
def test_revoked_host_keys(server, known_hosts, other_key, file_format, revoked):
    file, public_key = server.directory / "revoked keys", server.directory / f"{revoked}.pub"
    if file_format == "krl":
        run_keygen("-k", "-f", file, public_key)
    else:
        file.write_text(f"# comment\n\n{other_key}\n{public_key.read_text()}")
    known_hosts.write_text(f"node-1 {server.public_key}\n")
    server.configure(f'RevokedHostKeys "{file}"')
    assert server.connect_with_ssh() == (revoked == "other")
    if revoked == "other":
        server.connect_with_kbs()
    else:
        check_refused(server)


@pytest.mark.parametrize("content", [None, b"not a key\n", b"SSHKRL\n\0truncated"])
def test_an_unreadable_revocation_file_refuses_every_key(server, content):
    file = server.directory / "revoked"
    if content:
        file.write_bytes(content)
    server.configure(f"RevokedHostKeys {file}")
    check_refused(server, error_type=KbsError)
    file.write_text("")
    server.connect_with_kbs()


def test_known_hosts_command_gets_the_arguments_that_ssh_gives_it(server, other_key, monkeypatch):
    monkeypatch.setenv("SPACED", "a b")
    command, log, keys = (server.directory / name for name in ("print keys", "arguments", "keys"))
    command.write_text(f'printf "%s|" "$@" >>{log}; cat {keys}')
    keys.write_text(f"node-1 {server.public_key}\n")
    line = f"""KnownHostsCommand /bin/sh "{command}" %H %I %t %f %K '%h %p' %C ${{SPACED}}"""
    server.configure(line, "StrictHostKeyChecking yes")
    assert server.connect_with_ssh()
    expected = log.read_text()
    log.unlink()
    server.connect_with_kbs()
    assert log.read_text() == expected

    server.configure(line)
    keys.write_text(f"node-1 {other_key}\n")
    assert not server.connect_with_ssh()
    check_refused(server)
    keys.unlink()
    assert not server.connect_with_ssh()
    check_refused(server, error_type=KbsError)


def test_check_host_ip(server, known_hosts, other_key):
    known_hosts.write_text(f"node-1 {server.public_key}\n192.0.2.1 {other_key}\n")
    server.configure("CheckHostIP no")
    verify_key(server, server.host_key, "192.0.2.1")
    server.configure("CheckHostIP yes")
    with pytest.raises(HostKeyRejectedError):
        verify_key(server, server.host_key, "192.0.2.1")


def test_a_host_under_a_ca_needs_a_certificate_or_its_own_entry(server, known_hosts, other_key):
    known_hosts.write_text(f"@cert-authority node-* {other_key}\n")
    run_suggested_command(check_refused(server))
    server.connect_with_kbs()


@pytest.mark.parametrize(
    ("signer", "options", "revoked", "is_trusted"),
    [
        ("ca", ["-h", "-n", "node-1"], None, True),
        ("ca", ["-h", "-n", "x,node-*"], None, True),
        ("other", ["-h", "-n", "node-1"], None, False),
        ("ca", ["-h", "-n", "node-2"], None, False),
        ("ca", ["-h"], None, False),
        ("ca", ["-n", "node-1"], None, False),
        ("ca", ["-h", "-n", "node-1", "-V", "-2d:-1d"], None, False),
        ("ca", ["-h", "-n", "node-1", "-V", "+1d:+2d"], None, False),
        ("ca", ["-h", "-n", "node-1"], "ca.pub", False),
        ("ca", ["-h", "-n", "node-1", "-z", "7"], "host_key-cert.pub", False),
    ],
)
def test_host_certificates(server, known_hosts, other_key, signer, options, revoked, is_trusted):
    directory = server.directory
    known_hosts.write_text(f"@cert-authority node-* {generate_key(directory / 'ca')}\n")
    run_keygen("-s", directory / signer, "-I", "host", *options, directory / "host_key.pub")
    run_keygen("-k", "-f", directory / "krl", *([directory / revoked] if revoked else []))
    server.configure(f"RevokedHostKeys {directory}/krl")
    key = paramiko.PKey.from_path(directory / "host_key")
    if is_trusted:
        verify_key(server, key)
        key.public_blob.key_blob = key.public_blob.key_blob.replace(b"\4host", b"\4fake")
    with pytest.raises(HostKeyRejectedError):
        verify_key(server, key)
