"""The commands that connect to nothing, and the errors that come before any connection."""

import json
from pathlib import Path

import pytest

from bootstrap.lab import images
from bootstrap.redact import redact
from bootstrap.release.catalog import COMPONENT_OF

HOSTS = "MASTERS=127.0.0.2\nNODES=127.0.0.3\n"


def shown(kbs, *words):
    status, out, err = kbs(*words, "--output", "json")
    assert (status, err) == (0, "")
    return json.loads(out)


def test_init_writes_a_file_that_keeps_every_default(kbs):
    defaults = shown(kbs, "config")
    assert kbs("init").status == 0
    assert "MASTERS=" in Path("config.env").read_text()
    assert shown(kbs, "config") == defaults


def test_init_overwrites_nothing(kbs):
    Path("mine.env").write_text(HOSTS)
    status, _, err = kbs("init", "--config", "mine.env")
    assert (status, Path("mine.env").read_text()) == (1, HOSTS)
    assert err.startswith("error: mine.env: exists already")


def test_config_says_where_each_value_came_from(kbs, monkeypatch):
    Path("config.env").write_text(HOSTS)
    monkeypatch.setenv("DNS_DOMAIN", "k8s.lan")
    lines = {" ".join(line.split()) for line in kbs("config", "--set", "NODE_BATCH_SIZE=3").out.splitlines()}
    assert lines >= {
        "NODES=127.0.0.3 # config.env:2",
        "NUM_NODES=1 # derived",
        "DNS_DOMAIN=k8s.lan # environment",
        "NODE_BATCH_SIZE=3 # --set",
        "NETWORK_PLUGIN=flannel # default",
    }


def test_config_as_env_gives_the_same_settings_again(kbs):
    Path("config.env").write_text(HOSTS + "KUBELET_EXTRA_ARGS='--x=\"$a b\"'")
    Path("again.env").write_text(kbs("config", "--output", "env").out)
    first = shown(kbs, "config")
    assert shown(kbs, "config", "--config", "again.env") == first
    assert all(isinstance(value, str) for value in first.values())


@pytest.mark.parametrize("output", ["text", "json", "env"])
def test_config_shows_no_secret(kbs, output):
    Path("config.env").write_text(HOSTS + "SUDO_PASSWORD=hunter2\nHTTPS_PROXY=http://me:hunter2@localhost")
    status, out, err = kbs("config", "--output", output)
    assert status == 0
    assert "SUDO_PASSWORD" in out
    assert "hunter2" not in out + err


def test_options_go_before_or_after_the_command(kbs):
    Path("other.env").write_text(HOSTS)
    found = shown(kbs, "-c", "other.env", "--set", "DNS_DOMAIN=a.lan", "config", "--set", "NODE_BATCH_SIZE=3")
    assert (found["NODES"], found["DNS_DOMAIN"], found["NODE_BATCH_SIZE"]) == ("127.0.0.3", "a.lan", "3")


def test_every_config_error_is_reported_at_once(kbs):
    Path("config.env").write_text(HOSTS + "NETWORK_PLUGIN=calico\nDNS_DOMAIN=a..b")
    status, out, err = kbs("config")
    assert (status, out) == (1, "")
    assert [line.split()[0] for line in err.splitlines()] == ["error:", "next:"] * 2


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("", "Usage: kbs"),
        ("upp", "No such command"),
        ("config --nope", "No such option"),
        ("config --output xml", "'xml' is not one of"),
        ("redeploy", "Missing argument"),
        ("redeploy mastres", "mastres is in neither MASTERS nor NODES"),
        ("config --set NODES", "--set NAME=VALUE"),
        ("config --config absent.env", "absent.env: cannot be read"),
        ("config --config config.env --no-config", "contradict each other"),
        ("init --config absent/config.env", "No such file or directory"),
        ("kubeconfig", "holds no kubeconfig"),
        ("down", "add --yes"),
    ],
)
def test_a_mistake_exits_1_with_a_message(kbs, words, complaint):
    Path("config.env").write_text(HOSTS)
    status, out, err = kbs(*words.split())
    assert (status, out) == (1, "")
    assert complaint in err


@pytest.mark.parametrize(
    "line",
    [
        "REGISTRY_MIRRORS=docker.io=https://me:hunter2@mirror.local",
        "REGISTRY_MIRRORS=https://me:hunter2@mirror.local",
        "DOCKER_OPTS=--http-proxy=http://me:hunter2@proxy:3128",
        f"DOCKER_OPTS=--http-proxy=http://me:hunter2{'x' * 90}@proxy:3128",
    ],
)
def test_an_error_shows_no_login(kbs, line):
    Path("config.env").write_text(HOSTS + line)
    status, _, err = kbs("config")
    assert status == 1 and line.partition("=")[0] in err and "hunter2" not in err


def test_a_flag_with_its_value_apart_is_shown_in_the_form_that_reports_hide(kbs):
    Path("config.env").write_text(HOSTS + "FLANNELD_EXTRA_ARGS='--etcd-password hunter2'")
    assert redact(shown(kbs, "config")["FLANNELD_EXTRA_ARGS"]) == "--etcd-password=(hidden)"


def test_init_writes_the_file_that_other_commands_would_read(kbs, monkeypatch):
    monkeypatch.setenv("KBS_CONFIG", "other.env")
    kbs("init")
    assert [path.name for path in Path().iterdir()] == ["other.env"]


def test_a_bundle_does_not_go_without_the_clusters_own_images(kbs, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("binaries/images").mkdir(parents=True)
    for name in COMPONENT_OF:
        Path("binaries", name).symlink_to("/bin/true")
    Path("config.env").write_text(
        HOSTS + "BINARIES_DIR=binaries\nENABLE_CLUSTER_UI=no\nPAUSE_IMAGE=127.0.0.1:1/pause:1"
    )
    images.pack(Path("binaries/images/dns.tar"), "docker.io/library/dns:1", [], {})
    asked = []
    monkeypatch.setattr("bootstrap.workflows.bundle._pulled", lambda _, names, *rest: asked.extend(names) or [])
    assert kbs("bundle", "cluster.bundle", "--set", "DNS_IMAGE=dns:1").status == 0
    assert asked == ["127.0.0.1:1/pause:1"]
