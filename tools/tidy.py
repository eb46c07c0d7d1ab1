#!/usr/bin/env python3
"""Runs clang-tidy in parallel, on the files named or on all that the build compiles.

A pass is remembered under a hash of everything that could change it: the file, the project's
headers that it includes, its flags, the checks and the environment's packages.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
ENVIRONMENT = (ROOT / ".env").resolve()
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tarn-tidy"
INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


@cache
def content(path: Path) -> bytes:
    return path.read_bytes()


@cache
def setup_fingerprint() -> bytes:
    packages = sorted(path.name for path in (ENVIRONMENT / "conda-meta").glob("*.json"))
    return content(ROOT / ".clang-tidy") + content(Path(__file__)) + " ".join(packages).encode()


@dataclass(frozen=True)
class Unit:
    """One source file and how it is compiled."""

    path: Path
    command: str

    def inputs(self) -> list[Path]:
        """The file, and the headers outside system folders that it includes at any depth."""
        folders = [Path(word[2:]) for word in shlex.split(self.command) if word.startswith("-I")]
        found = [self.path]
        for path in found:  # Grows as it is walked.
            for name in INCLUDE.findall(content(path)):
                places = (folder / name.decode() for folder in [path.parent, *folders])
                header = next((place.resolve() for place in places if place.is_file()), None)
                if header and header not in found:
                    found.append(header)
        return found

    def record(self) -> Path:
        """The file whose existence says that this unit has passed, in any checkout."""
        flags = self.command.replace(str(ENVIRONMENT), "").replace(str(ROOT), "")
        digest = hashlib.sha256(setup_fingerprint() + flags.encode())
        for path in self.inputs():
            digest.update(hashlib.sha256(content(path)).digest())
        return PASSES / digest.hexdigest()


def compiled_units() -> list[Unit]:
    database = BUILD / "compile_commands.json"
    if not database.exists():
        sys.exit(f"{database} is missing; run make first")
    units = {}
    for entry in json.loads(database.read_text()):
        path = Path(entry["file"]).resolve()
        if path.exists() and BUILD not in path.parents and ENVIRONMENT not in path.parents:
            units[path] = Unit(path, entry["command"])
    return list(units.values())


def unit_for(path: Path, units: list[Unit]) -> Unit:
    """A source's own unit; for a header, one that includes it."""
    nearest_first = sorted(units, key=lambda unit: unit.path != path.with_suffix(".cc"))
    for unit in nearest_first:
        if path in unit.inputs():
            return unit
    sys.exit(f"the build does not compile {path}; if the file is new, build once first")


def check(unit: Unit) -> bool:
    record = unit.record()
    program = ENVIRONMENT / "bin" / "clang-tidy"
    headers = f"--extra-arg=-isystem{ENVIRONMENT / 'include'}"
    result = subprocess.run(
        [str(program), "--quiet", f"-p={BUILD}", headers, str(unit.path)],
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode == 0:
        record.touch()
    else:
        print(result.stdout or result.stderr, end="", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE")
    parser.add_argument("--jobs", "-j", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()

    units = compiled_units()
    if arguments.files:
        units = list({unit_for(path.resolve(), units) for path in arguments.files})
    PASSES.mkdir(parents=True, exist_ok=True)
    pending = [unit for unit in units if not unit.record().exists()]
    pending.sort(key=lambda unit: -len(content(unit.path)))  # So that no long one comes last.
    with ThreadPoolExecutor(arguments.jobs) as pool:
        failed = list(pool.map(check, pending)).count(False)
    unchanged = len(units) - len(pending)
    print(f"clang-tidy: {len(units)} files, {unchanged} unchanged, {failed} with findings")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
