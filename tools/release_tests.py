"""Runs release 0.1's own tests and examples, from git's history, against today's build.

Each accounted difference is an edit to one of those tests, so the rest of that test still runs.
Any failure is then a broken promise. Arguments go to pytest, in place of the default tests.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from peers import ROOT

RELEASE = "b1525ec"
TESTS = ["tests/cli", "tests/python", "tests/server", "tests/test_install.py"]


class Difference(NamedTuple):
    why: str
    file: str
    released: str
    today: str


DIFFERENCES = [
    Difference(
        "a key without its partition column was refused, and now makes a table",
        "tests/cli/test_commands.py",
        '        (["--key", "id", "--partition-by", "day"], "day"),\n',
        "",
    ),
    Difference(
        "completion offers the new command `copy`",
        "tests/cli/test_usage.py",
        '["compact", "completion", "consumer"]',
        '["compact", "completion", "consumer", "copy"]',
    ),
    Difference(
        "only today's manual can name the new commands and flags",
        "tests/cli/test_usage.py",
        '(root / "docs")',
        '(tarn.command.resolve().parents[2] / "docs")',
    ),
]


def unpack(folder: Path) -> Path:
    """The release's checkout, with today's build, environment and reference data."""
    checkout = folder / "tarn"
    checkout.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=checkout, check=True)
    (folder / "shared").symlink_to(ROOT.parent / "shared")
    for name in ("build", ".env", "tools/peers.py"):  # The last finds today's .cache/.
        (checkout / name).unlink(missing_ok=True)
        (checkout / name).symlink_to(ROOT / name)
    return checkout


def account_for(difference: Difference, checkout: Path) -> None:
    file = checkout / difference.file
    text = file.read_text()
    if text.count(difference.released) != 1:
        sys.exit(f"{difference.file} does not have this exactly once: {difference.released}")
    file.write_text(text.replace(difference.released, difference.today))
    print(f"{difference.file}: {difference.why}", flush=True)


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="tarn-release-") as folder:
        checkout = unpack(Path(folder))
        for difference in DIFFERENCES:
            account_for(difference, checkout)
        command = [sys.executable, "-m", "pytest", *(sys.argv[1:] or TESTS)]
        env = os.environ | {"PYTHONPATH": str(ROOT / "build" / "python")}
        return subprocess.run(command, cwd=checkout, env=env, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
