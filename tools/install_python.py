"""Installs conda-forge's Python. Runs under the system's Python 3.11, so it cannot import bootstrap."""

import asyncio
import sys
from pathlib import Path

import rattler


async def install_python(version: str, prefix: Path, cache_directory: Path) -> None:
    # The cp* build string excludes the free-threaded build, for which few libraries have wheels.
    specs = [f"python {version}.* *_cp{version.replace('.', '')}"]
    gateway = rattler.Gateway(cache_dir=cache_directory / "index")
    virtual_packages = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, gateway=gateway, virtual_packages=virtual_packages)
    await rattler.install(records, prefix, cache_dir=cache_directory, execute_link_scripts=False, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install_python(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])))
