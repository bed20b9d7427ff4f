"""Writes the cluster's record to masters."""

from collections.abc import Iterable

from bootstrap.cluster import layout
from bootstrap.cluster.record import Record
from bootstrap.remote.fleet import Fleet
from bootstrap.remote.shell import Shell
from bootstrap.templates import script


def save_record(shell: Shell, record: Record) -> None:
    save = script("host/digests.sh", "host/save.sh", RECORD=record.dumps().decode()) + f'save {layout.RECORD} "$RECORD"'
    shell.run(save, doing="save the cluster's record")


def publish(record: Record, fleet: Fleet, masters: Iterable[Shell]) -> None:
    fleet.each(lambda shell: save_record(shell, record), masters)
