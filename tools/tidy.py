#!/usr/bin/env python3
"""Runs clang-tidy in parallel, on the files named or on all that the build compiles.

Most of its time goes on library headers, so the sources of a folder are checked together, as one
file that includes them. Their private names must therefore differ. A pass is remembered under a
hash of all that could change it: the sources, the project's headers that they include, the flags,
the checks and the environment's packages.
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
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
ENVIRONMENT = (ROOT / ".env").resolve()
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tarn-tidy"
INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)

# What names one source, its products or the precompiled header.
PER_FILE = re.compile(r" -(o|c|MT|MF) \S+| -MD| -Winvalid-pch| -Xclang \S+")


@cache
def content(path: Path) -> bytes:
    return path.read_bytes()


@cache
def setup_fingerprint() -> bytes:
    packages = sorted(path.name for path in (ENVIRONMENT / "conda-meta").glob("*.json"))
    return content(ROOT / ".clang-tidy") + content(Path(__file__)) + " ".join(packages).encode()


@dataclass(frozen=True)
class Unit:
    """Source files and the flags that they share."""

    paths: tuple[Path, ...]
    flags: tuple[str, ...]

    def inputs(self) -> list[Path]:
        """The files, and the headers outside system folders that they include at any depth."""
        folders = [Path(word[2:]) for word in self.flags if word.startswith("-I")]
        found = list(self.paths)
        for path in found:  # Grows as it is walked.
            for name in INCLUDE.findall(content(path)):
                places = (folder / name.decode() for folder in [path.parent, *folders])
                header = next((place.resolve() for place in places if place.is_file()), None)
                if header and header not in found:
                    found.append(header)
        return found

    def record(self) -> Path:
        """The file whose existence says that this unit has passed, in any checkout."""
        flags = " ".join(self.flags).replace(str(ENVIRONMENT), "").replace(str(ROOT), "")
        digest = hashlib.sha256(setup_fingerprint() + flags.encode())
        for path in self.inputs():
            digest.update(hashlib.sha256(content(path)).digest())
        return PASSES / digest.hexdigest()


def compiled_units(wanted: set[Path]) -> list[Unit]:
    database = BUILD / "compile_commands.json"
    if not database.exists():
        sys.exit(f"{database} is missing; run make first")
    groups = defaultdict(set)
    for entry in json.loads(database.read_text()):
        path = Path(entry["file"]).resolve()
        ours = path.exists() and BUILD not in path.parents and ENVIRONMENT not in path.parents
        if ours and (not wanted or path in wanted):
            flags = shlex.split(PER_FILE.sub("", entry["command"]))[1:]
            groups[path.parent, tuple(flags)].add(path)
    return [Unit(tuple(sorted(paths)), flags) for (_, flags), paths in groups.items()]


def check(unit: Unit) -> bool:
    record = unit.record()
    program = [ENVIRONMENT / "bin" / "clang-tidy", "--quiet", f"--config-file={ROOT}/.clang-tidy"]
    with tempfile.NamedTemporaryFile("w", suffix=".cc") as whole:
        whole.writelines(f'#include "{path}"  // NOLINT\n' for path in unit.paths)
        whole.flush()
        flags = [*unit.flags, f"-isystem{ENVIRONMENT / 'include'}"]
        command = [*map(str, program), whole.name, "--", *flags]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        record.touch()
    else:
        print(result.stdout or result.stderr, end="", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE.cc")
    parser.add_argument("--jobs", "-j", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()

    wanted = {path.resolve() for path in arguments.files}
    units = compiled_units(wanted)
    if missing := wanted - {path for unit in units for path in unit.paths}:
        sys.exit(f"the build does not compile {missing.pop()}; if it is new, build once first")
    PASSES.mkdir(parents=True, exist_ok=True)
    pending = [unit for unit in units if not unit.record().exists()]
    pending.sort(key=lambda unit: -len(unit.paths))  # So that no long one comes last.
    with ThreadPoolExecutor(arguments.jobs) as pool:
        failed = list(pool.map(check, pending)).count(False)
    unchanged = len(units) - len(pending)
    print(f"clang-tidy: {len(units)} groups, {unchanged} unchanged, {failed} with findings")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
