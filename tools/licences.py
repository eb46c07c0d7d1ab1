"""Collects the licences of the environment's packages that went into a build."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from bundle import ENVIRONMENT
from peers import ROOT

# Headers of the host's own glibc and kernel, and of libstdcxx, which is listed under that name.
NOT_SHIPPED = ("sysroot_", "kernel-headers_", "libstdcxx-devel_")

NOTICE = """\
Tarn is under the Apache License 2.0, in LICENSE.

This package also holds code of the projects below, as conda-forge builds them. Each one's licence
is in the folder of its name, and the recipe of each build, which names its source, is kept in the
conda-forge package of that name and version. The shared libraries were stripped, and their file
names, symbol names and built-in paths were changed by Tarn's tools/bundle.py, which can also put
a build of your own in the place of any.

"""


def headers_of(targets: Sequence[str]) -> set[Path]:
    """What the compiler read for these targets. Some libraries are only headers."""

    def ninja(*words: str) -> list[str]:
        command = [ENVIRONMENT / "bin" / "ninja", "-C", ROOT / "build", "-t", *words]
        return subprocess.check_output(list(map(str, command)), text=True).splitlines()

    objects = [name for name in ninja("inputs", *targets) if name.endswith((".o", ".pch"))]
    names = {line.strip() for line in ninja("deps", *objects) if line.startswith(" ")}
    return {(ROOT / "build" / name).resolve() for name in names}


def packages_of(files: Iterable[Path]) -> list[dict[str, Any]]:
    wanted = {os.path.relpath(file, ENVIRONMENT) for file in files}
    records = (json.loads(path.read_text()) for path in (ENVIRONMENT / "conda-meta").glob("*.json"))
    owners = (record for record in records if not wanted.isdisjoint(record["files"]))
    shipped = (record for record in owners if not record["name"].startswith(NOT_SHIPPED))
    return sorted(shipped, key=lambda record: record["name"])


def texts_of(package: dict[str, Any]) -> dict[str, Path]:
    """Its licence files by their names: from the downloaded package, or else as installed."""
    folder = Path(package["extracted_package_dir"]) / "info" / "licenses"
    texts = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    installed = (name for name in package["files"] if name.startswith("share/licenses/"))
    return texts or {Path(name).name: ENVIRONMENT / name for name in installed}


def write_licences(files: Iterable[Path], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    lines = []
    for package in packages_of(files):
        name = package["name"]
        if not (texts := texts_of(package)):
            raise SystemExit(
                f"found no licence of {name}. If conda's cache of packages was cleaned, "
                "remove .env and run make again."
            )
        for relative, text in texts.items():
            (folder / name / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(text, folder / name / relative)
        lines.append(f"{name} {package['version']} ({package['build']}): {package['license']}\n")
    shutil.copyfile(ROOT / "LICENSE", folder / "LICENSE")
    (folder / "NOTICE").write_text(NOTICE + "".join(lines))
