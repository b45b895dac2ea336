"""A script that installs conda packages. Arguments: INDEX_CACHE STAGING FINAL SPEC..."""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

import rattler

# Solving downloads the channel's index, so it needs far longer than a connection timeout.
_SOLVE_SECONDS = 180


async def install(index: Path, staging: Path, final: Path, specs: list[str]) -> None:
    with tempfile.TemporaryDirectory(dir=staging) as scratch:
        client = rattler.Client.default_client(max_retries=1)
        gateway = rattler.Gateway(cache_dir=index, client=client)
        solving = rattler.solve(
            ["conda-forge"],
            specs,
            gateway=gateway,
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            await asyncio.wait_for(solving, _SOLVE_SECONDS),
            staging,
            cache_dir=Path(scratch),
            client=client,
            show_progress=False,
            alternative_target_prefix=final,
        )


if __name__ == "__main__":
    status = 0
    try:
        index, staging, final = map(Path, sys.argv[1:4])
        asyncio.run(install(index, staging, final, sys.argv[4:]))
    except Exception as error:
        print(str(error) or type(error).__name__, file=sys.stderr, flush=True)
        status = 1
    os._exit(status)  # Rattler's threads can crash an orderly shutdown of the interpreter.
