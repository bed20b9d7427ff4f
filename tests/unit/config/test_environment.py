"""Sourcing, editing and overriding a config in one bash shell."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bootstrap.config import history
from bootstrap.config.load import Purpose, as_env, load
from bootstrap.errors import KbsError

HOSTS = "export MASTERS=m\nexport NODES=n\n"
STAGING = "export MASTERS=staging-m\nexport NODES=staging-n\n"
FORMS = [
    "export EXTRA_SANS=%s",
    'export EXTRA_SANS="${EXTRA_SANS:-%s}"',
    'export EXTRA_SANS="$EXTRA_SANS %s"',
    'export EXTRA_SANS="%s $EXTRA_SANS"',
    "export EXTRA_SANS+=' %s'",
    "export SAN=${SAN:-%s}\nexport EXTRA_SANS=${EXTRA_SANS:-$SAN}",
    "EXTRA_SANS=${EXTRA_SANS:-%s}\nexport EXTRA_SANS",
    "set -a\nEXTRA_SANS=${EXTRA_SANS:-%s}\nset +a",
]


class Shell:
    """A bash process. `load` gets the environment that a command started from it would."""

    def __init__(self, process, history_file):
        self.process, self.history_file = process, history_file

    def run(self, command):
        self.process.stdin.write(f"{command}\nprintf '\\nstatus %s\\n' $?\n")
        self.process.stdin.flush()
        lines = []
        while not (line := self.process.stdout.readline()).startswith("status "):
            assert line
            lines.append(line)
        assert line == "status 0\n", lines
        return "".join(lines)

    def load(self, path="config.env", prefix="", overrides=(), purpose=Purpose.CHANGE):
        environ = dict(item.split("=", 1) for item in self.run(f"{prefix} env -0").split("\0")[:-1])
        return load(Path(path), environ, overrides, purpose, history_file=self.history_file)

    def get_text(self, name, *arguments, **options):
        return self.load(*arguments, **options).settings.texts[name]

    def get_error(self, *arguments, **options):
        with pytest.raises(KbsError) as caught:
            self.load(*arguments, **options)
        return caught.value.causes()[0]

    def follow_advice(self, error):
        self.run(re.search("`(.*?)`", error.fix)[1])


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    environment = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["bash", "--norc"], env=environment, text=True, **pipes) as process:
        yield Shell(process, tmp_path / "state/history.json")


def write_config(text, name="config.env"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text + "\n")


@pytest.mark.parametrize("sourcing_count", [1, 2])
@pytest.mark.parametrize("form", FORMS)
def test_edits_and_the_deletion_of_a_line_take_effect(shell, form, sourcing_count):
    write_config(HOSTS + form % "old")
    shell.run("source config.env;" * sourcing_count)
    assert shell.load(purpose=Purpose.INSPECT).cautions == ()
    for value in ("new", "newer"):
        write_config(HOSTS + form % value)
        settings = shell.load().settings
        assert (settings.extra_sans, settings.overridden) == ((value,), set())
    shell.run("source config.env")
    assert shell.get_text("EXTRA_SANS") == "newer"
    write_config(HOSTS)
    assert shell.get_text("EXTRA_SANS") == ""


def test_a_file_sourced_under_set_a(shell):
    write_config("MASTERS=m\nNODES=${NODES:-a}\nEXTRA_SANS=old\nDNS_DOMAIN=k8s.lan")
    shell.load()
    shell.run("set -a; source config.env; set +a; unset DNS_DOMAIN")
    write_config("MASTERS='m m2 m3'\nNODES=${NODES:-b}")
    assert [shell.get_text(name) for name in ("MASTERS", "NODES", "EXTRA_SANS")] == ["m m2 m3", "b", ""]


@pytest.mark.parametrize("hosts", [HOSTS, "MASTERS=m\nNODES=n\n"])
def test_a_plain_edit_needs_no_earlier_run(shell, hosts):
    write_config(hosts + "export EXTRA_SANS=old")
    shell.run("source config.env")
    write_config(hosts.replace("=m", "=m2").replace("=n", "=n2") + "export EXTRA_SANS=new")
    for _ in range(2):
        assert [shell.get_text(name) for name in ("MASTERS", "EXTRA_SANS")] == ["m2", "new"]


def test_an_override_in_a_sourced_shell_needs_no_earlier_run_and_is_listed(shell):
    write_config(HOSTS)
    shell.run("source config.env")
    config = shell.load(prefix="EXTRA_SANS=chosen")
    assert config.settings.extra_sans == ("chosen",)
    assert any("EXTRA_SANS" in warning for warning in config.cautions)


@pytest.mark.parametrize(
    ("edited", "expected", "has_history"),
    [*((form % "new", "new", has_history) for form in FORMS[1:] for has_history in (True, False)), ("", "", True)],
)
def test_a_value_from_a_version_that_kbs_never_read_is_refused(shell, edited, expected, has_history):
    form = edited.replace("new", "%s") or FORMS[0]
    if has_history:
        write_config(HOSTS + form % "first")
        shell.load()
    write_config(HOSTS + form % "old")
    shell.run("source config.env")
    write_config(HOSTS + edited)
    warnings = shell.load(purpose=Purpose.INSPECT).cautions
    error = shell.get_error()
    assert str(error) in warnings
    assert f"{expected!r} by the file" in error.details[0] and "old" in error.details[0]
    assert shell.get_text("EXTRA_SANS", overrides=["EXTRA_SANS=chosen"]) == "chosen"
    shell.follow_advice(error)
    assert shell.get_text("EXTRA_SANS") == expected


@pytest.mark.parametrize("is_sourced", [True, False])
@pytest.mark.parametrize("line", ["", FORMS[1] % "default"])
def test_an_override_in_the_environment_works(shell, line, is_sourced):
    write_config(HOSTS + line)
    if is_sourced:
        shell.run("source config.env")
        shell.load()
        write_config(f"{HOSTS}{line}\nexport DNS_DOMAIN=edited")
    settings = shell.load(prefix="EXTRA_SANS=chosen").settings
    assert (settings.extra_sans, settings.overridden) == (("chosen",), {"EXTRA_SANS"})


def test_an_override_may_equal_the_value_of_a_file_that_was_not_sourced(shell):
    write_config(HOSTS + "export EXTRA_SANS=shared")
    write_config(STAGING, "staging.env")
    shell.load()
    assert shell.get_text("EXTRA_SANS", "staging.env", prefix="EXTRA_SANS=shared") == "shared"
    write_config(HOSTS)
    assert shell.get_text("EXTRA_SANS", prefix="EXTRA_SANS=shared") == "shared"


def test_masters_can_be_overridden_in_a_sourced_shell(shell):
    write_config("export MASTERS=${MASTERS:-m}\nexport NODES=${NODES:-n}")
    shell.run("source config.env")
    shell.load()
    assert shell.get_text("MASTERS", prefix="MASTERS=chosen") == "chosen"


@pytest.mark.parametrize("prefix", ["NODES=other", "MASTERS=other-m NODES=other"])
def test_an_override_that_the_file_would_discard_is_refused(shell, prefix):
    write_config(HOSTS)
    shell.load()
    assert "--set" in shell.get_error(prefix=prefix).fix
    assert shell.get_text("NODES", prefix=prefix, overrides=prefix.split()) == "other"


def test_a_login_profiles_proxy_and_password_are_never_ambiguous(shell):
    write_config(HOSTS)
    shell.run("export HTTPS_PROXY=http://localhost:3128 SUDO_PASSWORD=hunter2; source config.env")
    settings = shell.load().settings
    assert (settings.proxies["HTTPS_PROXY"], settings.sudo_password) == ("http://localhost:3128", "hunter2")


@pytest.mark.parametrize("staging_text", [STAGING, "export MASTER=${MASTER:-staging-m}\nexport NODES=${NODES:-s}"])
@pytest.mark.parametrize("next_command", [":", "source staging.env", "unset MASTER"])
@pytest.mark.parametrize(("production_path", "has_history"), [("prod.env", False), ("prod/config.env", True)])
def test_one_clusters_values_never_reach_another(shell, production_path, has_history, next_command, staging_text):
    write_config(staging_text, "staging.env")
    expected = shell.load("staging.env").settings
    shell.history_file.unlink()
    lines = "export CERT_DIR=prod-certs\nexport SUDO_PASSWORD=hunter2\nexport APISERVER_EXTRA_ARGS=--v=4"
    write_config(HOSTS + lines, production_path)
    shell.run(f"source {production_path}")
    if has_history:
        shell.load(production_path)
    shell.run(next_command)
    assert shell.load("staging.env").settings == expected
    assert shell.get_text("EXTRA_SANS", "staging.env", prefix="EXTRA_SANS=chosen") == "chosen"
    assert shell.get_text("CERT_DIR", production_path).endswith("prod-certs")
    assert "hunter2" not in shell.history_file.read_text()


def test_the_previous_directorys_config_is_recognized(shell):
    write_config(HOSTS + "export DNS_DOMAIN=prod", "prod/config.env")
    write_config(STAGING)
    shell.run("cd prod; source config.env; cd ..")
    assert shell.get_text("DNS_DOMAIN") == "cluster.local"


@pytest.mark.parametrize("kind", ["unknown file", "exported settings", "partly unset"])
def test_values_that_may_be_another_clusters_are_refused(shell, kind):
    write_config(STAGING, "staging.env")
    shell.load("staging.env")
    write_config(HOSTS + "export DNS_DOMAIN=prod\nexport SUDO_PASSWORD=hunter2", "prod/config.env")
    if kind != "unknown file":
        write_config(as_env(shell.load("prod/config.env").entries), "prod/exported")
    shell.run("source prod/exported" if kind == "exported settings" else "source prod/config.env")
    if kind == "partly unset":
        shell.run("unset MASTERS NODES")
    else:
        assert shell.get_text("DNS_DOMAIN", "staging.env", purpose=Purpose.INSPECT) == "cluster.local"
    error = shell.get_error("staging.env")
    assert "hunter2" not in str(error)
    shell.follow_advice(error)
    assert shell.load("staging.env").settings == load(Path("staging.env"), {}, [], Purpose.CHANGE).settings


@pytest.mark.parametrize("form", ["export NODES=$(echo %s)", 'N=%s\nexport NODES="${NODES:-$(echo $N)}"'])
def test_a_command_substitution_is_trusted_until_its_line_changes(shell, form):
    write_config(f"export MASTERS=m\n{form % 'old'}\nexport EXTRA_SANS=$NODES.a")
    shell.run("source config.env")
    shell.load()
    write_config(f"export MASTERS=m2\n{form % 'old'}\nexport EXTRA_SANS=$NODES.b")
    assert shell.get_text("EXTRA_SANS") == "old.b"
    write_config(f"export MASTERS=m2\n{form % 'new'}")
    shell.get_error()
    shell.follow_advice(shell.get_error())
    assert [shell.get_text(name) for name in ("NODES", "EXTRA_SANS")] == ["new", ""]


def test_an_edited_command_with_the_same_output_is_confirmed_once(shell):
    write_config("export MASTERS=m\nexport NODES=$(echo n)")
    shell.run("source config.env")
    shell.load()
    write_config("export MASTERS=m\nexport NODES=$(printf n)")
    assert '--set NODES="$NODES"' in shell.get_error().fix
    shell.load(overrides=["NODES=n"])
    assert shell.get_text("NODES") == "n"


@pytest.mark.parametrize("has_history", [True, False])
def test_another_clusters_command_output_is_never_used(shell, has_history):
    for name in ("prod", "staging"):
        write_config(f"export MASTERS=$(echo {name})\nexport NODES=\nexport CERT_DIR={name}", f"{name}.env")
    shell.run("source prod.env")
    if has_history:
        shell.load("prod.env")
    shell.follow_advice(shell.get_error("staging.env", purpose=Purpose.INSPECT))
    assert shell.get_text("MASTERS", "staging.env") == "staging"
    shell.get_error("prod.env")


@pytest.mark.parametrize(
    "content",
    ["", '{"format": 1, "key', "[]", '{"format": 2}', '{"format": 1, "key": "", "versions": [{"path": "a"}]}'],
)
def test_a_damaged_history_is_named_and_replaced(shell, content):
    write_config(HOSTS)
    write_config(content, shell.history_file)
    (warning,) = shell.load().cautions
    assert str(shell.history_file) in warning
    assert shell.load().cautions == ()


def test_the_history_is_private_bounded_and_written_only_on_a_change(shell, monkeypatch):
    monkeypatch.setattr(history, "MAX_VERSIONS", 3)
    for index in range(5):
        write_config(f"{HOSTS}EXTRA_SANS=a{index}")
        shell.load()
    before = shell.history_file.stat()
    shell.load()
    assert (shell.history_file.stat().st_ino, before.st_mode & 0o777) == (before.st_ino, 0o600)
    assert len(json.loads(shell.history_file.read_text())["versions"]) == 3


def test_an_unwritable_history_stops_nothing(shell):
    write_config(HOSTS)
    shell.history_file.parent.touch()
    assert shell.load().cautions == ()


def test_the_command_line_keeps_its_history_in_the_users_state_directory(shell):
    kbs = f"{sys.executable} -m bootstrap config --output json"
    write_config(HOSTS + FORMS[1] % "old")
    output = shell.run(f"source config.env && {kbs} >/dev/null && sed -i s/old/new/ config.env && {kbs}")
    assert json.loads(output)["EXTRA_SANS"] == "new"
    assert Path(".local/state/kbs/config-history.json").is_file()


def test_an_unread_version_is_suspected_after_another_file_was_sourced(shell):
    write_config(STAGING, "staging.env")
    write_config(HOSTS + FORMS[1] % "old")
    shell.run("source config.env; source staging.env")
    write_config(HOSTS + FORMS[1] % "new")
    shell.follow_advice(shell.get_error())
    assert shell.get_text("EXTRA_SANS") == "new"
