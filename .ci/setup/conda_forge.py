"""Installs from conda-forge with no conda: conda_forge.py CACHE PREFIX SPEC [ONLY_PACKAGE...]."""

import asyncio
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def main(cache: Path, prefix: Path, spec: str, only: list[str]) -> None:
    records = await solve(
        ["conda-forge"],
        [spec],
        gateway=Gateway(cache_dir=cache / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    wanted = [record for record in records if not only or record.name.normalized in only]
    await install(wanted, prefix, cache_dir=cache / "packages", show_progress=False)


asyncio.run(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], sys.argv[4:]))
