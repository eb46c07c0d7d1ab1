"""Installs an environment.yml with py-rattler, for machines without a conda client.

Usage: rattler_install.py ENVIRONMENT_YML PREFIX
"""

import asyncio
import subprocess
import sys
from pathlib import Path

import rattler
import yaml


async def install(description: Path, prefix: Path) -> None:
    environment = yaml.safe_load(description.read_text())
    dependencies = environment["dependencies"]
    records = await rattler.solve(
        environment["channels"],
        [entry for entry in dependencies if isinstance(entry, str)],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, prefix, execute_link_scripts=True, show_progress=sys.stderr.isatty()
    )
    (prefix / "conda-meta" / "history").touch()  # How conda's clients know an environment.

    for entry in dependencies:
        if isinstance(entry, dict):
            pip = [str(prefix / "bin" / "python"), "-m", "pip"]
            subprocess.run([*pip, "install", "--quiet", *entry["pip"]], check=True)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2])))
