"""The commands that the README and the manual give."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from bootstrap.cli.commands import app

ROOT = Path(__file__).parents[3]
PAGES = "\n".join(path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
IN_BLOCKS = re.findall(
    r"(?m)^(?:\$ |\w+=\S+ |source \S+ && )?kbs (.*)", "".join(re.findall(r"(?s)```sh\n.*?```", PAGES))
)
IN_TEXT = re.findall(r"`kbs ([^`]+)`", PAGES)


@pytest.mark.parametrize("line", sorted({*IN_BLOCKS, *IN_TEXT}))
def test_each_names_a_command_and_options_that_it_has(line):
    command, words = get_command(app), shlex.split(line, comments=True)
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        command = command.commands[words.pop(0)]
    known = {name for parameter in command.params for name in parameter.opts} | {"--help"}
    assert {word for word in words if word.startswith("-")} <= known
