"""A failed local write leaves the old content, no temporary file, and an error that names the file."""

import errno
import os
import resource
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from bootstrap import atomic, own_zip
from bootstrap.config.example import example
from bootstrap.errors import KbsError
from bootstrap.pki import store
from bootstrap.pki.kubeconfig import admin_kubeconfig
from bootstrap.pki.vault import Vault
from bootstrap.workflows import local
from tests.unit import builder

KEY = b"-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"


def run_python(directory, *arguments, size_limit=resource.RLIM_INFINITY, stdout=subprocess.PIPE):
    return subprocess.run(
        [sys.executable, "-B", *arguments],
        cwd=directory,
        env={"HOME": str(directory), "XDG_STATE_HOME": os.devnull},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit)),
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.fixture
def kubeconfig_path(tmp_path):
    vault = builder.live().vault
    vault = Vault({**vault.files, "admin.crt": b"certificate", "admin.key": KEY})
    (path := tmp_path / "certs" / store.KUBECONFIG).parent.mkdir()
    path.write_bytes(admin_kubeconfig(vault, "kbs-1", "https://127.0.0.2:6443", {}))
    return path


def test_a_failed_init_leaves_nothing_and_can_be_repeated(tmp_path):
    result = run_python(tmp_path, "-m", "bootstrap", "init", size_limit=100)
    assert result.returncode == 1 and result.stderr.startswith("error: config.env: ")
    assert list(tmp_path.iterdir()) == []
    assert run_python(tmp_path, "-m", "bootstrap", "init").returncode == 0
    assert (tmp_path / "config.env").read_text() == example()


@pytest.mark.parametrize("size", [0, 300])
def test_init_completes_a_truncated_example(tmp_path, size):
    (path := tmp_path / "config.env").write_text(example()[:size])
    local.init(path)
    assert path.read_text() == example()


def test_a_failed_merge_keeps_the_users_kubeconfig(tmp_path, kubeconfig_path):
    (path := tmp_path / ".kube/config").parent.mkdir()
    path.write_text("current-context: mine\n")
    result = run_python(tmp_path, "-m", "bootstrap", "kubeconfig", "--merge", size_limit=100)
    assert result.returncode == 1 and result.stderr.startswith(f"error: {path}: ")
    assert (list(path.parent.iterdir()), path.read_text()) == ([path], "current-context: mine\n")


@pytest.mark.parametrize("command", ["kubeconfig", "config -o json"])
def test_a_failed_write_to_stdout_is_an_error(tmp_path, kubeconfig_path, command):
    with Path("/dev/full").open("w") as full:
        result = run_python(tmp_path, "-m", "bootstrap", *command.split(), stdout=full)
    assert result.returncode == 1 and "error: stdout: No space" in result.stderr
    assert "Exception" not in result.stderr


def test_every_truncation_of_the_kubeconfig_is_named(kubeconfig_path):
    settings, content = builder.settings(CERT_DIR=kubeconfig_path.parent), kubeconfig_path.read_bytes()
    assert local.kubeconfig(settings) == content
    for size in [*range(0, len(content), 97), *range(len(content) - 100, len(content) - 10)]:
        kubeconfig_path.write_bytes(content[:size])
        with pytest.raises(KbsError) as caught:
            local.kubeconfig(settings)
        assert caught.value.where == str(kubeconfig_path)


def test_a_failed_zip_keeps_the_previous_one(tmp_path):
    with own_zip.writing(path := tmp_path / "cluster.backup") as archive:
        archive.writestr("header", "old")
    expected = path.read_bytes()
    script = "import os, pathlib\nfrom bootstrap import own_zip\n"
    script += "with own_zip.writing(pathlib.Path('cluster.backup')) as file: file.writestr('x', os.urandom(1 << 20))"
    assert run_python(tmp_path, "-c", script, size_limit=1000).stderr.endswith(f"File too large: '{path}'\n")
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], expected)


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_create_never_replaces_a_file(tmp_path, monkeypatch, has_hard_links):
    def refuse_link(*arguments):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not has_hard_links:
        monkeypatch.setattr(os, "link", refuse_link)
    atomic.create(path := tmp_path / ("n" * 255), b"first")
    with pytest.raises(FileExistsError):
        atomic.create(path, b"second")
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"first")


def test_the_file_is_synced_before_the_rename_and_its_directory_after(tmp_path, monkeypatch):
    path, calls = tmp_path / "ca.key", []
    monkeypatch.setattr(os, "fsync", lambda fd: calls.append((stat.S_ISDIR(os.fstat(fd).st_mode), path.exists())))
    atomic.write(path, b"key")
    assert calls == [(False, False), (True, True)]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
