"""Fetches from conda-forge. rattler checks each package against the channel's index."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

lazy import rattler

from bootstrap.errors import KbsError


def install(specs: Sequence[str], prefix: Path, downloads: Path) -> None:
    async def solve_and_install() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads, execute_link_scripts=False, show_progress=False)

    try:
        asyncio.run(solve_and_install())
    except Exception as error:  # rattler's errors share no narrower root
        raise KbsError(
            f"could not fetch {', '.join(specs)} from conda-forge",
            where="lab",
            details=str(error).splitlines(),
            fix="see that the disk has room and that conda-forge can be reached, then try again",
        ) from error
