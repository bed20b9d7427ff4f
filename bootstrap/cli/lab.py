"""`kbs lab`: throwaway local hosts."""

from typing import Annotated

import typer

from bootstrap.cli.progress import reporting
lazy from bootstrap.lab.lab import Lab

app = typer.Typer(
    help="Throwaway local hosts, to try kbs or rehearse a change. Needs root.",
    epilog="Example: kbs lab up",
    no_args_is_help=True,
)

Name = Annotated[str, typer.Option("--name", help="Which lab, if you run several.")]
Host = Annotated[str, typer.Argument(help="The host's number (from 0), name or address.", show_default=False)]
# Options after the first argument belong to the command that is run.
_ENDS_IN_A_COMMAND = {"allow_interspersed_args": False}


@app.command(epilog="Example: kbs lab up --masters 3 --nodes 3")
def up(
    masters: Annotated[int, typer.Option(help="Hosts to list in MASTERS.")] = 1,
    nodes: Annotated[int, typer.Option(help="Hosts to list in NODES.")] = 2,
    name: Name = "kbs",
) -> None:
    """Start blank hosts, and write a config.env for them."""
    lab = Lab(name)
    with reporting() as events:
        lab.up(masters, nodes, events)
    typer.echo(f"config: {lab.config}\nnext: {lab.command('run')} kbs up")


@app.command(epilog="Example: kbs lab run kubectl get nodes", context_settings=_ENDS_IN_A_COMMAND)
def run(
    command: Annotated[list[str], typer.Argument(help="The command and its arguments.", show_default=False)],
    name: Name = "kbs",
) -> None:
    """Run a command where it can reach the hosts, with the lab's config, SSH key and kubectl."""
    Lab(name).run(command)


@app.command(epilog="Example: kbs lab shell 0 journalctl -u kubelet", context_settings=_ENDS_IN_A_COMMAND)
def shell(
    host: Host,
    command: Annotated[list[str] | None, typer.Argument(help="Default: a shell.", show_default=False)] = None,
    name: Name = "kbs",
) -> None:
    """Open a root console on a host, without SSH."""
    lab = Lab(name)
    lab.shell(lab.index(host), command or [])


@app.command(epilog="Example: kbs lab off 10.77.0.12")
def off(host: Host, name: Name = "kbs") -> None:
    """Cut a host's power. Its disk is kept."""
    lab = Lab(name)
    lab.power_off(lab.index(host))


@app.command(epilog="Example: kbs lab on 10.77.0.12")
def on(host: Host, name: Name = "kbs") -> None:
    """Boot a host from its disk."""
    lab = Lab(name)
    lab.power_on(lab.index(host))


@app.command(epilog="Example: kbs lab down")
def down(name: Name = "kbs") -> None:
    """Remove the hosts, their disks and the lab's certificates. Downloads are kept."""
    Lab(name).down()
