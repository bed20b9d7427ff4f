"""kbs reads an ssh config as the real ssh does."""

import os
import pwd
import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bootstrap.errors import KbsError
from bootstrap.remote.host_keys import HostKeyRejectedError
from bootstrap.remote.ssh_config import resolve
from bootstrap.remote.ssh_syntax import split_arguments
from tests.unit.remote.ssh_server import generate_key

USER = pwd.getpwuid(os.getuid())
# Leads from the home directory to the root, so that `~` is tested with no file in the home directory.
HOME_TO_ROOT = "/.." * USER.pw_dir.count("/")
PATHS = [
    '"{dir}/a b/file"',
    "'{dir}/a  b/file '",
    r"{dir}/a\ b/file",
    '{dir}/a" "b/file # a comment',
    r'"{dir}/a\"b\\c\d/#file"',
    '"{dir}/a /file"',
    '"{dir}/ü b/file"',
    '"{dir}/%C %h %i %k %L %l %n %p %r %u/file"',
    "{dir}/%%h%%%p/file",
    "{dir}/$SPACED/file",
    "{dir}/${{SPACED}}/file",
    f'"%d{HOME_TO_ROOT}{{dir}}/a b/file"',
    f'"~{HOME_TO_ROOT}{{dir}}/a b/file"',
    f'"~{USER.pw_name}{HOME_TO_ROOT}{{dir}}/a b/file"',
]
HOST = ("HostName Real.Example", "HostKeyAlias Alias", "Port 2222")


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("SPACED", "x %h y")
    monkeypatch.setenv("HOME", "/nonexistent")


def resolve_route(server, destination="admin@node-1"):
    return resolve(destination, server.config, None)


@pytest.mark.parametrize("path", PATHS)
def test_user_known_hosts_is_the_file_that_ssh_writes(server, path):
    server.configure(*HOST, f"UserKnownHostsFile {path.format(dir=server.directory)}")
    file = resolve_route(server).host_keys.output_file
    file.parent.mkdir(parents=True)
    assert server.connect_with_ssh()
    assert file.read_text() == f"alias {server.public_key}\n"

    file.write_text(f"alias {generate_key(server.directory / 'other')}\n")
    assert not server.connect_with_ssh()
    with pytest.raises(HostKeyRejectedError):
        server.connect_with_kbs(trust=True)


@pytest.mark.parametrize("path", PATHS)
def test_identity_file_is_the_key_that_ssh_offers(server, path):
    server.configure(*HOST, f"IdentityFile {path.format(dir=server.directory)}")
    (file,) = resolve_route(server).identity_files
    expected = [generate_key(file).split()[1]]
    server.connect_with_ssh()
    assert server.offered_keys == expected
    server.connect_with_kbs()
    assert server.offered_keys == expected


@pytest.mark.parametrize("path", ['"{dir}/%p %%h"', "{dir}/${{SPACED}}", "$AGENT", "${{AGENT}}", "SSH_AUTH_SOCK"])
def test_identity_agent_is_the_agent_that_ssh_asks(server, path, tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("agent")
    monkeypatch.setenv("AGENT", f"{directory}/%h agent")
    monkeypatch.setenv("SSH_AUTH_SOCK", f"{directory}/default")
    server.configure(
        f"IdentityAgent {path.format(dir=directory)}", f"IdentityFile {directory}/key", "IdentitiesOnly yes"
    )
    expected, socket_path = [generate_key(directory / "key").split()[1]], resolve_route(server).agent
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket_path], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()
            subprocess.run(["ssh-add", directory / "key"], env=os.environ | {"SSH_AUTH_SOCK": socket_path}, check=True)
            # The .pub file alone selects the agent's key.
            (directory / "key").unlink()
            server.connect_with_ssh()
            assert server.offered_keys == expected
            server.connect_with_kbs()
            assert server.offered_keys == expected
        finally:
            agent.terminate()


@pytest.mark.parametrize("option", ["UserKnownHostsFile", "GlobalKnownHostsFile"])
def test_a_list_in_an_included_file_keeps_its_boundaries(server, option):
    first, second, included = (server.directory / name for name in ("a b", "c %% d", "ü \\included"))
    included.write_text(
        f'Host other\n{option} "${{UNSET}} x"\nHost node-1\n  {option.upper()}="{first}"\t\'{second}\'\n'
    )
    server.configure(f'Include "{server.directory}/*included"')
    # ssh expands tokens in the user's list only.
    second = second.with_name("c % d") if option == "UserKnownHostsFile" else second
    second.write_text(f"node-1 {generate_key(server.directory / 'other')}\n")
    # The first word of a path is not a file of the list.
    first.with_name("a").write_text(f"node-1 {server.public_key}\n")
    assert not server.connect_with_ssh()
    with pytest.raises(HostKeyRejectedError):
        server.connect_with_kbs(trust=True)


def test_two_lists_that_ssh_prints_alike_are_refused_until_one_is_changed(server):
    server.configure("Host other", "UserKnownHostsFile /a /b", "Host node-1", 'UserKnownHostsFile "/a /b"')
    with pytest.raises(KbsError):
        resolve_route(server)
    server.configure("Host other", 'UserKnownHostsFile "/a /b"', "Host node-1", 'UserKnownHostsFile "/a /b"')
    assert str(resolve_route(server).host_keys.output_file) == "/a /b"


def test_the_default_files_are_in_the_home_directory_of_the_user_database(server):
    server.config.write_text("")
    route = resolve_route(server)
    home = USER.pw_dir.removesuffix("/")
    assert list(map(str, route.host_keys.files[:2])) == [f"{home}/.ssh/known_hosts", f"{home}/.ssh/known_hosts2"]
    assert [path.name for path in route.host_keys.files[2:]] == ["ssh_known_hosts", "ssh_known_hosts2"]
    assert f"{home}/.ssh/id_ed25519" in map(str, route.identity_files)


def test_proxy_command_gets_the_arguments_that_ssh_gives_it(server, monkeypatch):
    monkeypatch.setenv("SHELL", "/bin/bash")
    log, proxy = server.directory / "arguments", server.directory / "proxy"
    proxy.write_text(f'printf "%s|" "$@" >{shlex.quote(str(log))}; exec {server.proxy_command}')
    server.configure(*HOST, f"""ProxyCommand sh {proxy} %h %k %n %p %r %%h "%%%p $SPACED" '${{SPACED}}' {{a,b}}""")
    assert server.connect_with_ssh()
    expected = log.read_text()
    log.unlink()
    server.connect_with_kbs()
    assert log.read_text() == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("%r@gate-%n:2200", [("admin", "gate-node-1", 2200)]),
        ("${JUMP_USER}@gate.%h", [("jump", "gate.node-1", 22)]),
        ('"me@gate"', [("me", "gate", 22)]),
        ("me@[::1]:2200,you@127.0.0.2", [("me", "::1", 2200), ("you", "127.0.0.2", 22)]),
        ("ssh://me@first:1,ssh://you@second:2", [("me", "first", 1), ("you", "second", 2)]),
        ("none", []),
    ],
)
def test_proxy_jump_tokens_addresses_and_uris(server, monkeypatch, value, expected):
    monkeypatch.setenv("JUMP_USER", "jump")
    server.configure("Host node-1", f"ProxyJump {value}")
    jumps = [resolve_route(server, jump) for jump in resolve_route(server).jumps]
    assert [(jump.user, jump.hostname, jump.port) for jump in jumps] == expected


@pytest.mark.parametrize(
    "line",
    ["IdentityFile /%z", "IdentityFile /${UNSET}", "IdentityFile ~no-such-user/key", "ProxyCommand nc %d", "Port x"],
)
def test_a_value_that_ssh_refuses_is_an_error(server, line):
    server.configure(line)
    assert not server.connect_with_ssh()
    with pytest.raises(KbsError):
        resolve_route(server)


def test_none_is_a_valid_user_and_alias_and_a_timeout_of_zero_is_the_default(server):
    server.configure("User none", "HostKeyAlias none", "ConnectTimeout 0")
    route = resolve_route(server, "node-1")
    assert (route.user, route.host_keys.name, route.connect_timeout) == ("none", "none", 10)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.text("a \t'\"\\#", max_size=9))
def test_arguments_are_split_as_ssh_splits_them(text):
    # ssh prints each SendEnv argument on its own line. The last word protects trailing whitespace.
    value = f"a{text} z"
    result = subprocess.run(
        ["ssh", "-G", "-F", "none", "-o", f"SendEnv {value}", "host"], capture_output=True, text=True
    )
    try:
        arguments = split_arguments(value, allow_comment=True)
    except ValueError:
        arguments = [""]
    printed = [line.removeprefix("sendenv ") for line in result.stdout.split("\n") if line.startswith("sendenv ")]
    # ssh refuses an empty argument, as it does an open quote.
    assert printed == ([] if "" in arguments else arguments)
