"""What pip calls to build Tarn from a checkout or a git URL. The work is `make wheel`'s."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    if config_settings:
        raise SystemExit(f"Tarn's build takes no settings, and was given {sorted(config_settings)}")
    if not shutil.which("make"):
        raise SystemExit("Building Tarn needs make, which then fetches the compiler and libraries.")
    # These are how pip isolates its own Python, and would mislead the one in .env/.
    env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
    with tempfile.TemporaryDirectory() as output:
        subprocess.run(["make", "wheel"], env=env | {"DIST": output}, check=True)
        (wheel,) = Path(output).glob("*.whl")
        shutil.copy(wheel, wheel_directory)
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: dict[str, str] | None = None) -> str:
    raise SystemExit("Tarn has no source package. Install it from a checkout or a git URL.")
