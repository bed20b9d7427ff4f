"""Parses what `roles/host/probe-filesystems.sh` prints."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath


@dataclass(frozen=True)
class Filesystem:
    mount_point: str
    type: str
    options: frozenset[str]
    total_bytes: int
    free_bytes: int
    total_inodes: int
    """0 if the file system has no fixed number, like btrfs."""
    free_inodes: int


def parse_filesystems(sections: Mapping[str, list[str]]) -> dict[str, Filesystem]:
    """Returns the file system of each probed directory, omitting those with incomplete data."""
    # Of several mounts on one mount point, the last is visible.
    mounts = {
        re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), fields[0]): fields[1:3]
        for fields in map(str.split, sections["mounts"])
        if len(fields) >= 3
    }
    usage = {
        match[6]: tuple(map(int, match.groups()[:5]))
        for line in sections["usage"]
        if (match := re.fullmatch(r"(\d+) (\d+) (\d+) (\d+) (\d+) (/.*)", line))
    }
    filesystems = {}
    for directory, _, existing_path in (line.partition("\t") for line in sections["directories"]):
        ancestors = map(str, (PurePosixPath(existing_path), *PurePosixPath(existing_path).parents))
        mount_point = next((ancestor for ancestor in ancestors if ancestor in mounts), None)
        if mount_point and existing_path in usage:
            filesystem_type, options = mounts[mount_point]
            block_size, total_blocks, free_blocks, total_inodes, free_inodes = usage[existing_path]
            filesystems[directory] = Filesystem(
                mount_point=mount_point,
                type=filesystem_type,
                # Options with a value are of no interest, and can name a network share's user.
                options=frozenset(option for option in options.split(",") if "=" not in option),
                total_bytes=block_size * total_blocks,
                free_bytes=block_size * free_blocks,
                total_inodes=total_inodes,
                free_inodes=free_inodes,
            )
    return filesystems
