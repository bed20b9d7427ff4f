"""The options that all commands share, and what a command needs to run."""

import functools
import getpass
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import platformdirs
import typer

from bootstrap.cli.progress import reporting
from bootstrap.config.load import Config, Purpose, load
from bootstrap.errors import KbsError
lazy from bootstrap.remote.operator import Operator
lazy from bootstrap.workflows.survey import Run


class Format(StrEnum):
    text = "text"
    json = "json"


Output = Annotated[Format, typer.Option("--output", "-o", help="How to print the result.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
AllowRevert = Annotated[
    bool, typer.Option("--allow-revert", help="Apply a config that is older than the cluster's last change.")
]
NewFile = Annotated[Path, typer.Argument(metavar="FILE", help="The file to write.")]
TARGETS = typer.Argument(metavar="TARGET", help="masters, nodes, or a host as the config names it.", show_default=False)


class Status(Exception):
    """Ends the command with an exit status of its own, apart from the 2 that Typer gives to usage errors."""


@dataclass
class Options:
    config: Annotated[Path | None, typer.Option("--config", "-c", help="Default: $KBS_CONFIG or ./config.env.")] = None
    no_config: Annotated[bool, typer.Option("--no-config", help="Read the environment alone.")] = False
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Override a setting for this run.")
    ] = None
    accept_new_host_keys: Annotated[
        bool, typer.Option("--accept-new-host-keys", help="Trust and remember unknown SSH host keys.")
    ] = False
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show each command that runs on a host.")] = False
    timings: Annotated[bool, typer.Option("--timings", help="Show the critical path of the run at its end.")] = False

    @property
    def path(self) -> Path | None:
        named = "" if self.no_config else os.environ.get("KBS_CONFIG", "")
        return self.config or (Path(named) if named else None)

    def load(self, purpose: Purpose) -> Config:
        history_file = platformdirs.user_state_path("kbs") / "config-history.json"
        overrides = self.overrides or ()
        config = load(self.path, os.environ, overrides, purpose, no_config=self.no_config, history_file=history_file)
        for caution in config.cautions:
            print(f"warning: {caution}", file=sys.stderr)
        return config

    @contextmanager
    def run(self, purpose: Purpose, yes: bool = True) -> Iterator[Run]:
        """`yes` answers the workflow's question beforehand."""
        settings = self.load(purpose).settings
        if not (yes or sys.stdin.isatty()):
            raise KbsError("this command asks first, and there is no terminal to ask on", fix="add --yes")
        with reporting(self.verbose, self.timings) as display:

            def ask_secret(question: str) -> str | None:
                with display.paused():
                    return getpass.getpass(f"{question}: ") if sys.stdin.isatty() else None

            def trust(keys: Sequence[str]) -> bool:
                with display.paused():
                    if self.accept_new_host_keys:
                        print(*(f"trusting the new host key of {key}" for key in keys), sep="\n", file=sys.stderr)
                        return True
                    return sys.stdin.isatty() and _agrees("\n  ".join(["Unknown host keys:", *keys]) + "\nTrust them?")

            def confirm(question: str) -> None:
                with display.paused():
                    if not (yes or _agrees(question)):
                        raise KbsError("cancelled; nothing was changed")

            yield Run(settings, Operator(ask_secret, trust), display, confirm)


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command, whose first parameter is an `Options`, the shared options before or after its name."""
    shared = inspect.signature(Options).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    @functools.wraps(command)
    def wrapper(context: typer.Context, **values: Any) -> None:
        options = context.ensure_object(Options)
        for name in shared:
            value, earlier = values.pop(name), getattr(options, name)
            setattr(options, name, earlier + value if isinstance(earlier, list) and value else value or earlier)
        command(options, **values)

    context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context)
    signature = inspect.Signature([context, *own, *shared.values()])
    wrapper.__signature__ = signature  # type: ignore[attr-defined]
    wrapper.__annotations__ = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    return wrapper


def _agrees(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
