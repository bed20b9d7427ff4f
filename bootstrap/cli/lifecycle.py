"""The commands that shrink, upgrade, save, recover and end a cluster."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from bootstrap.cli import results
from bootstrap.cli.options import TARGETS, AllowRevert, Format, NewFile, Options, Output, Yes, with_options
from bootstrap.config.load import Purpose
from bootstrap.errors import abridged, raise_all
lazy from bootstrap.pki.key_order import KeyLocation
lazy from bootstrap.rollout.drain import Losses
lazy from bootstrap.workflows.backup import backup as run_backup
lazy from bootstrap.workflows.down import remove_cluster
lazy from bootstrap.workflows.reboot import reboot as run_reboot
lazy from bootstrap.workflows.remove import remove as run_remove
lazy from bootstrap.workflows.report import report as run_report
lazy from bootstrap.workflows.restore import restore as run_restore
lazy from bootstrap.workflows.up import select as select_hosts
lazy from bootstrap.workflows.upgrade import upgrade as run_upgrade

app = typer.Typer(rich_markup_mode=None)

EmptyDir = Annotated[bool, typer.Option("--delete-emptydir-data", help="Drain pods that have emptyDir volumes too.")]
Unmanaged = Annotated[bool, typer.Option("--delete-unmanaged-pods", help="Drain pods that nothing will start again.")]


@app.command(epilog="Example: kbs remove 10.0.0.13")
@with_options
def remove(
    options: Options,
    hosts: Annotated[list[str], typer.Argument(metavar="HOST", help="An address or a node name.", show_default=False)],
    emptydir: EmptyDir = False,
    unmanaged: Unmanaged = False,
    yes: Yes = False,
) -> None:
    """Drain and clean hosts that have left the config. They may be dead."""
    with options.run(Purpose.CHANGE, yes) as run:
        leavers, missed = run_remove(run, hosts, Losses(emptydir, unmanaged))
    for leaver in leavers:
        print(f"{leaver.host} is out of the cluster, and {'clean' if leaver.shell else 'was not touched'}.")
    raise_all(missed)


@app.command(epilog="Example: kbs upgrade --set K8S_VERSION=1.35")
@with_options
def upgrade(
    options: Options,
    emptydir: EmptyDir = False,
    unmanaged: Unmanaged = False,
    yes: Yes = False,
    allow_revert: AllowRevert = False,
    output: Output = Format.text,
) -> None:
    """Bring the cluster to the versions that the config names."""
    with options.run(Purpose.CHANGE, yes) as run:
        outcome = run_upgrade(run, Losses(emptydir, unmanaged), allow_revert)
    if outcome:
        results.show_outcome(output, outcome)
    else:
        results.show(output, {"idle": True}, ["The cluster runs what the config names. To upgrade, set K8S_VERSION."])


@app.command(epilog="Example: kbs reboot nodes")
@with_options
def reboot(
    options: Options,
    targets: Annotated[list[str] | None, TARGETS] = None,
    emptydir: EmptyDir = False,
    unmanaged: Unmanaged = False,
    yes: Yes = False,
) -> None:
    """Reboot hosts in turn, each drained first. By default, all."""
    with options.run(Purpose.CHANGE, yes) as run:
        hosts = set(select_hosts(run.settings, targets) if targets else run.settings.hosts)
        run_reboot(run, hosts, Losses(emptydir, unmanaged))
    print(f"Rebooted {len(hosts)} of {len(run.settings.hosts)} hosts; each passed its gate.")


@app.command(epilog="Example: kbs backup cluster.backup")
@with_options
def backup(options: Options, file: NewFile) -> None:
    """Save etcd's data and the cluster's keys in one file."""
    with options.run(Purpose.INSPECT) as run:
        run_backup(run, file)
    print(f"Wrote {file} ({file.stat().st_size / 1e6:.1f} MB). It holds every key and Secret, so keep it private.")


@app.command(epilog="Example: kbs restore cluster.backup")
@with_options
def restore(
    options: Options,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A backup, a snapshot, or HOST:PATH on a master.")],
    keys: Annotated[
        Literal["cert-dir", "hosts", "backup"] | None,
        typer.Option("--keys", help="The copy with the newest CAs, where kbs cannot tell."),
    ] = None,
    yes: Yes = False,
    output: Output = Format.text,
) -> None:
    """Put the cluster back to a backup. Its hosts may be blank."""
    with options.run(Purpose.CHANGE, yes) as run:
        outcome = run_restore(run, file, KeyLocation(keys) if keys else None)
    results.show_outcome(output, outcome)


@app.command(epilog="Example: kbs report report.zip")
@with_options
def report(options: Options, file: NewFile) -> None:
    """Gather facts, logs and configs for a bug report. It holds no secrets."""
    entries = options.load(Purpose.SHOW).entries
    with options.run(Purpose.INSPECT) as run:
        run_report(run, entries, file)
    print(f"Wrote {file}, a zip file. It names your hosts and pods, so look through it before you share it.")


@app.command(epilog="Example: kbs down --yes")
@with_options
def down(
    options: Options,
    yes: Yes = False,
    no_backup: Annotated[bool, typer.Option("--no-backup", help="Do not save a backup in CERT_DIR first.")] = False,
) -> None:
    """Remove the cluster and all its data from the hosts. CERT_DIR stays."""
    with options.run(Purpose.CHANGE, yes) as run:
        hosts = run.settings.hosts
        run.confirm(f"Remove Kubernetes and all its data from {', '.join(abridged(hosts))}?")
        result = remove_cluster(run, with_backup=not no_backup)
    summary = f"Cleaned {len(result.cleaned)} of {len(hosts)} hosts"
    if result.remaining:
        print(f"{summary}. The cluster may still run on {', '.join(abridged(result.remaining))}.")
        print("To clean those, list them in the config and run kbs down again.")
    else:
        print(f"{summary}; the others had no cluster." if len(result.cleaned) < len(hosts) else "The cluster is gone.")
    if run.settings.cert_dir.exists():
        advice = f" To bring it back: kbs restore {shlex.quote(str(result.backup))}" if result.backup else ""
        print(f"Its keys stay in {run.settings.cert_dir}.{advice}")
    raise_all(result.errors)
