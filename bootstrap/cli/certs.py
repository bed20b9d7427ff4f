"""`kbs certs`."""

from typing import Annotated

import typer

from bootstrap.cli import results
from bootstrap.cli.options import Format, Options, Output, Yes, with_options
from bootstrap.config.load import Purpose
from bootstrap.errors import raise_all
lazy from bootstrap.cli.plan_view import format_changes
lazy from bootstrap.workflows import certs
lazy from bootstrap.workflows.prepare import Intent
lazy from bootstrap.workflows.rotate_ca import rotate_ca as run_rotate_ca
lazy from bootstrap.workflows.up import up as run_up

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)


@app.callback(epilog="Example: kbs certs list")
@with_options
def group(options: Options) -> None:
    """List, renew, rotate and fetch certificates."""


@app.command("list", epilog="Example: kbs certs list --output json")
@with_options
def listing(options: Options, output: Output = Format.text) -> None:
    """Show each certificate that the hosts have, and when it expires."""
    with options.run(Purpose.INSPECT) as run:
        listed, missed = certs.listing(run)
    width = max((len(each.where) for each in listed), default=0)

    def line(each: certs.Listed) -> str:
        name, expires = each.file.rpartition("/")[2], str(each.expires or "")[:16]
        return f"{each.where:<{width}}  {name:<28} {expires:<16}  {each.state:<8}  {each.subject}"

    results.show(output, list(map(vars, listed)), map(line, listed))
    raise_all(missed)


@app.command(epilog="Example: kbs certs renew")
@with_options
def renew(options: Options, output: Output = Format.text) -> None:
    """Issue every certificate anew, expired ones too, and roll them out."""
    with options.run(Purpose.CHANGE) as run:
        outcome = run_up(run, Intent(renew=True, admit=False), "certs renew", format_changes)
    results.show_outcome(output, outcome)


@app.command("rotate-ca", epilog="Example: kbs certs rotate-ca --restart-pods")
@with_options
def rotate_ca(
    options: Options,
    restart_pods: Annotated[
        bool, typer.Option("--restart-pods", help="Roll the workloads that know only the old CA.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Replace the authorities with no downtime. Run it again to carry on."""
    with options.run(Purpose.CHANGE, yes) as run:
        outcome = run_rotate_ca(run, restart_pods)
    print(f"The cluster has new authorities. Replace each copy of {outcome.kubeconfig}, and take a new backup.")


@app.command(epilog="Example: kbs certs pull")
@with_options
def pull(options: Options) -> None:
    """Rebuild CERT_DIR from a master."""
    with options.run(Purpose.INSPECT) as run:
        changed = certs.pull(run)
    print(f"{run.settings.cert_dir} {'now holds' if changed else 'already held'} the cluster's keys and a kubeconfig.")
