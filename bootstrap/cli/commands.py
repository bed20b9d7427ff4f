"""The everyday commands. Workflows are imported lazily, so that `--help` and `config` stay quick."""

import json
import sys
from enum import StrEnum
from typing import Annotated
lazy from importlib import metadata

import typer

from bootstrap.cli import certs, lab, lifecycle, results
from bootstrap.cli.options import TARGETS, AllowRevert, Format, NewFile, Options, Output, Status, with_options
from bootstrap.cli.progress import reporting
from bootstrap.config.load import DEFAULT_PATH, Purpose, as_env
from bootstrap.errors import raise_all
lazy from bootstrap.cli.plan_view import format_changes, show_plan
lazy from bootstrap.workflows import local
lazy from bootstrap.workflows.bundle import bundle as run_bundle
lazy from bootstrap.workflows.plan import plan as run_plan
lazy from bootstrap.workflows.preflight import preflight as run_preflight
lazy from bootstrap.workflows.prepare import Intent
lazy from bootstrap.workflows.up import select as select_hosts
lazy from bootstrap.workflows.up import up as run_up
lazy from bootstrap.workflows.validate import validate as run_validate

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 120},
)
app.add_typer(lifecycle.app)
app.add_typer(certs.app, name="certs")
app.add_typer(lab.app, name="lab")

CHANGES_FOUND = DEGRADED = 2


class ConfigFormat(StrEnum):
    text = "text"
    json = "json"
    env = "env"


class Architecture(StrEnum):
    amd64 = "amd64"
    arm64 = "arm64"


def _version(asked: bool) -> None:
    if asked:
        print(f"kbs {metadata.version('kube-bootstrap')}")
        raise typer.Exit


@app.callback(epilog="Example: kbs up")
@with_options
def kbs(
    options: Options,
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Turns hosts that you can SSH into into a Kubernetes cluster, and keeps it as config.env says."""


@app.command(epilog="Example: kbs init")
@with_options
def init(options: Options) -> None:
    """Write a commented config.env."""
    local.init(path := options.path or DEFAULT_PATH)
    print(f"Wrote {path}. Set MASTERS and NODES in it, then run kbs up.")


@app.command(epilog="Example: kbs config --output json")
@with_options
def config(
    options: Options,
    output: Annotated[ConfigFormat, typer.Option("--output", "-o", help="How to print them.")] = ConfigFormat.text,
) -> None:
    """Show each setting and where it came from. Connects to nothing."""
    entries = options.load(Purpose.SHOW).entries
    if output is ConfigFormat.json:
        print(json.dumps({entry.name: entry.value for entry in entries}, indent=2))
    elif output is ConfigFormat.env:
        print(as_env(entries), end="")
    else:
        for entry in entries:
            print(f"{f'{entry.name}={entry.value}':<60}  # {entry.origin}")


@app.command(epilog="Example: kbs preflight --set SKIP_CHECKS=memory")
@with_options
def preflight(options: Options, output: Output = Format.text) -> None:
    """Check every host, and report every problem at once."""
    with options.run(Purpose.CHANGE) as run:
        passed = run_preflight(run)
    summary = f"All {len(run.settings.hosts)} hosts pass: {', '.join(passed)}."
    results.show(output, {"ok": True, "problems": [], "checks": passed}, [summary])


@app.command(epilog="Example: kbs bundle cluster.bundle --arch amd64 --arch arm64")
@with_options
def bundle(
    options: Options,
    file: NewFile,
    arch: Annotated[list[Architecture] | None, typer.Option(help="The hosts' processor. Default: amd64.")] = None,
) -> None:
    """Gather binaries and images into one file, for offline hosts."""
    settings = options.load(Purpose.SHOW).settings
    with reporting(options.verbose, options.timings) as display:
        run_bundle(settings, file, [each.value for each in arch or [Architecture.amd64]], display)
    instead = " in place of BINARIES_DIR" if settings.binaries_dir else ""
    print(f"Wrote {file} ({file.stat().st_size / 1e6:.0f} MB). Set BUNDLE to it{instead}, and run kbs up.")


@app.command(epilog="Example: kbs plan --set ADMISSION_CONTROL=AlwaysPullImages")
@with_options
def plan(options: Options, targets: Annotated[list[str] | None, TARGETS] = None, output: Output = Format.text) -> None:
    """Show what up would change. Exits 2 if there is anything."""
    with options.run(Purpose.CHANGE) as run:
        preview = run_plan(run, select_hosts(run.settings, targets) if targets else None)
    show_plan(output, preview)
    raise_all(preview.missed)
    if not preview.plan.idle:
        raise Status(CHANGES_FOUND)


@app.command(epilog="Example: kbs up --accept-new-host-keys")
@with_options
def up(options: Options, allow_revert: AllowRevert = False, output: Output = Format.text) -> None:
    """Create the cluster, or bring it to what the config says."""
    _up(options, output, [], False, allow_revert)


@app.command(epilog="Example: kbs redeploy masters")
@with_options
def redeploy(
    options: Options,
    targets: Annotated[list[str], TARGETS],
    force: Annotated[bool, typer.Option("--force", help="Restart unchanged units too.")] = False,
    allow_revert: AllowRevert = False,
    output: Output = Format.text,
) -> None:
    """Do what up does, for some hosts only."""
    _up(options, output, targets, force, allow_revert)


def _up(options: Options, output: Format, targets: list[str], force: bool, allow_revert: bool) -> None:
    with options.run(Purpose.CHANGE) as run:
        scope = select_hosts(run.settings, targets) if targets else None
        outcome = run_up(
            run, Intent(scope, force, allow_revert=allow_revert), "redeploy" if targets else "up", format_changes
        )
    results.show_outcome(output, outcome)


@app.command(epilog="Example: kbs validate")
@with_options
def validate(options: Options, output: Output = Format.text) -> None:
    """Prove that the cluster works. Exits 2 if it is usable but degraded."""
    with options.run(Purpose.INSPECT) as run:
        report = run_validate(run)
    results.show_report(output, report)
    raise Status({"healthy": 0, "degraded": DEGRADED, "broken": 1}[report.verdict])


@app.command(epilog="Example: kbs kubeconfig --merge")
@with_options
def kubeconfig(
    options: Options,
    merge: Annotated[bool, typer.Option("--merge", help="Add it to $KUBECONFIG or ~/.kube/config.")] = False,
) -> None:
    """Print the admin kubeconfig."""
    settings = options.load(Purpose.SHOW).settings
    if merge:
        path, context = local.merge_kubeconfig(settings)
        print(f"Added to {path}. To use it: kubectl config use-context {context}")
    else:
        sys.stdout.buffer.write(local.kubeconfig(settings))
