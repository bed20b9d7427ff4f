"""The files that make units wait for the file systems that they use."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import PurePosixPath

from bootstrap.cluster import layout
from bootstrap.components.model import Component, File, Site, text_file
from bootstrap.templates import script

MOUNT_ORDER_FILE = f"{layout.UNITS}/kbs-host.service.d/10-kbs-mounts.conf"

# A file stands for the state directory, so that a mount below it, such as one for snapshots, blocks no unit.
SHARED_PATHS = (layout.BIN, layout.CFG, layout.CERTS, f"{layout.STATE}/installed")
# These start before the network, which a mount may need.
_EARLY_UNITS = ("kbs-protection",)


def build_stamp_script(site: Site) -> File:
    """Returns the script that every unit runs first. It waits for the unit's mounts and records its inputs."""
    pairs = tuple((component.name, path) for component in site.components for path in component.get_data_paths(site))
    return _render_stamp_script(pairs)


@cache
def _render_stamp_script(pairs: tuple[tuple[str, str], ...]) -> File:
    text = script(
        *("host/digests.sh", "host/mounts.sh", "host/stamp.sh"),
        SHARED_PATHS=SHARED_PATHS,
        MOUNT_UNITS=[unit for unit, _ in pairs],
        MOUNT_PATHS=[path for _, path in pairs],
        EARLY_UNITS=_EARLY_UNITS,
    )
    return text_file(f"{layout.CFG}/kbs-stamp.sh", text, live=True)


def build_mount_order(site: Site, carrier: Component) -> File:
    """Returns a drop-in for `carrier` that orders all units after their mounts, and so before them at shutdown.

    It adds no requirement: with RequiresMountsFor=, a disk that misses its timeout would leave the units stopped.
    """
    paths = [*SHARED_PATHS[:-1], layout.STATE, *[*component.get_data_paths(site) for component in site.components]]
    units = [f"{c.name}.service" for c in site.components if c is not carrier and c.name not in _EARLY_UNITS]
    text = f"# Written by kbs.\n[Unit]\nAfter={' '.join(get_mount_units(paths))}\nBefore={' '.join(units)}\n"
    return text_file(MOUNT_ORDER_FILE, text, 0o644, live=True)


def get_mount_units(paths: Iterable[str]) -> list[str]:
    """Returns the names of the mount units that could hold `paths`, escaped as systemd-escape does."""
    directories = {*(PurePosixPath(path), *PurePosixPath(path).parents) for path in paths}
    names = (
        str(directory).removeprefix("/") for directory in directories if directory.parts[1:2] not in ((), ("run",))
    )
    return sorted(
        re.sub(r"^\.|[^A-Za-z0-9:_./]", _escape_character, name).replace("/", "-") + ".mount" for name in names
    )


def _escape_character(match: re.Match[str]) -> str:
    return "".join(f"\\x{byte:02x}" for byte in match[0].encode())
