"""With --output json, stdout is one JSON document on every error."""

import errno
import json
import os
import signal
from pathlib import Path

import pytest
from typer.main import get_command

from bootstrap.cli.commands import app
from bootstrap.cli.json_output import is_json_requested
from bootstrap.errors import KbsError
from bootstrap.workflows import certs

HOSTS = "MASTERS=127.0.0.2\nNODES=127.0.0.3\n"


def find_json_verbs(command, words=()):
    if any("--output" in parameter.opts for parameter in command.params):
        arguments = ["x" for p in command.params if p.param_type_name == "argument" and p.required]
        yield " ".join([*words, *arguments])
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from find_json_verbs(subcommand, (*words, name))


def get_failure(kbs, command):
    status, out, err = kbs(*command.split())
    document = json.loads(out)
    assert (status, document["ok"]) == (1, False) and err
    assert document["problems"]
    assert all(problem.keys() == {"where", "what", "details", "next"} for problem in document["problems"])
    return document


@pytest.mark.parametrize("verb", list(find_json_verbs(get_command(app))))
def test_config_and_usage_errors_of_every_verb(kbs, verb):
    Path("config.env").write_text(HOSTS + "NETWORK_PLUGIN=calico\nDNS_DOMAIN=a..b")
    problems = get_failure(kbs, f"{verb} --output json")["problems"]
    assert [problem["where"] for problem in problems] == ["config.env:3", "config.env:4"]
    (problem,) = get_failure(kbs, f"{verb} --nope -o json")["problems"]
    assert "--nope" in problem["what"]


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (OSError(errno.ENOSPC, "No space left on device", "certs/ca.key"), "certs/ca.key"),
        (BrokenPipeError(errno.EPIPE, "Broken pipe"), "broken pipe"),
        (KeyboardInterrupt(), "interrupted"),
        (EOFError(), "interrupted"),
        (ZeroDivisionError(), "internal error: ZeroDivisionError"),
    ],
)
def test_other_exceptions(kbs, monkeypatch, error, expected):
    def raise_error(run):
        print("not JSON")
        raise error

    monkeypatch.setattr(certs, "listing", raise_error)
    Path("config.env").write_text(HOSTS)
    (problem,) = get_failure(kbs, "certs list -o json")["problems"]
    assert expected in problem.values()


def test_sigterm(kbs, monkeypatch):
    monkeypatch.setattr(certs, "listing", lambda run: os.kill(os.getpid(), signal.SIGTERM))
    Path("config.env").write_text(HOSTS)
    assert get_failure(kbs, "certs list -ojson")["problems"][0]["what"] == "interrupted"


def test_a_partial_result_is_kept(kbs, monkeypatch):
    monkeypatch.setattr(certs, "listing", lambda run: ([], [KbsError("timed out", where="127.0.0.3", fix="boot it")]))
    Path("config.env").write_text(HOSTS)
    problem = {"where": "127.0.0.3", "what": "timed out", "details": [], "next": "boot it"}
    assert get_failure(kbs, "certs list --output=json") == {"result": [], "ok": False, "problems": [problem]}


def test_a_document_that_reports_the_error_is_not_repeated(kbs, monkeypatch):
    def raise_error(run):
        raise KbsError("too little memory", where="127.0.0.3")

    monkeypatch.setattr("bootstrap.workflows.preflight.preflight", raise_error)
    Path("config.env").write_text(HOSTS)
    assert len(get_failure(kbs, "preflight -o json")["problems"]) == 1


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("upgrade -yo json", True),
        ("up -o text -o json", True),
        ("up -o json --output text", False),
        ("up -o", False),
        ("backup json", False),
        ("redeploy -- -o json", False),
        ("lab run kubectl get nodes -o json", False),
    ],
)
def test_is_json_requested(arguments, expected):
    assert is_json_requested(arguments.split()) is expected
