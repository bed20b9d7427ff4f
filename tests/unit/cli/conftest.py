import os
import signal
import sys
from typing import NamedTuple

import pytest

from bootstrap.cli.main import main
from bootstrap.config.schema import BY_NAME


class Ending(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def kbs(tmp_path, tmp_path_factory, monkeypatch, capsys):
    """Runs the entry point in an empty folder. What would be a traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    for name in [name for name in os.environ if name.upper() in BY_NAME or name.startswith("KBS_")]:
        monkeypatch.delenv(name)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["kbs", *words])
        with pytest.raises(SystemExit) as end:
            main()
        return Ending(end.value.code, *capsys.readouterr())

    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)
