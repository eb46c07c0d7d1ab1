"""Builds Tarn's self-contained packages from the objects of the release build.

Usage: dist.py [--output FOLDER] wheel|archive|jar...
"""

import argparse
import base64
import hashlib
import os
import platform
import re
import shutil
import subprocess
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import tomllib

import java_code
from bundle import ENVIRONMENT, GLIBC, RELINKED, TOOLS, bundle
from licences import headers_of, write_licences
from peers import CACHE, ROOT, conda_environment

BUILD = ROOT / "build"
STAGED = BUILD / "staged"
MACHINE = platform.machine()
VERSION = re.findall(r"project\(tarn VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[0]
OLDER_PYTHONS = ("3.10", "3.11")  # Than the stable ABI; see cmake/parts/dist.cmake.
PROGRAMS = ("tarn", "tarn-server")


def plain_python(version: str) -> Path:
    """A Python with nothing installed. Returns its prefix."""
    CACHE.mkdir(exist_ok=True)
    description = CACHE / f"python{version}.yml"
    description.write_text(f"channels:\n  - conda-forge\ndependencies:\n  - python={version}\n")
    return conda_environment(description, CACHE / f"python{version}")


def stage(
    folder: Path, targets: Sequence[str], roots: dict[str, str], libraries: str, licences: str
) -> None:
    """Builds `targets`, and fills a new `folder` with `roots`, what they load and the licences."""
    conda_environment(ROOT / "packaging" / "bundling.yml", TOOLS)
    names = [f"dist-{target}" for target in targets]
    build = [str(ENVIRONMENT / "bin" / "cmake"), "--build", "--preset=release", "--target", *names]
    subprocess.run(build, cwd=ROOT, check=True)
    shutil.rmtree(folder, ignore_errors=True)
    copied = bundle({name: RELINKED / file for name, file in roots.items()}, folder, libraries)
    write_licences([*copied, *headers_of(names)], folder / licences)


def place(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def files_in(folder: Path) -> Iterator[tuple[str, Path]]:
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            yield str(path.relative_to(folder)), path


def write_zip(folder: Path, file: Path) -> None:
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, path in files_in(folder):
            archive.write(path, name)


def wheel_metadata() -> str:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = ["Metadata-Version: 2.4", f"Name: {project['name']}", f"Version: {VERSION}"]
    lines += [f"Summary: {project['description']}", f"License-Expression: {project['license']}"]
    lines += ["License-File: LICENSE", "License-File: NOTICE"]
    lines.append(f"Requires-Python: {project['requires-python']}")
    lines += [f"Requires-Dist: {wanted}" for wanted in project["dependencies"]]
    for extra, requirements in project["optional-dependencies"].items():
        lines.append(f"Provides-Extra: {extra}")
        lines += [f'Requires-Dist: {wanted}; extra == "{extra}"' for wanted in requirements]
    lines += ["Description-Content-Type: text/markdown", "", (ROOT / project["readme"]).read_text()]
    return "\n".join(lines)


def make_wheel(output: Path) -> Path:
    folder, info = STAGED / "wheel", f"tarn-{VERSION}.dist-info"
    tag = f"cp310-abi3-manylinux_{GLIBC[0]}_{GLIBC[1]}_{MACHINE}"
    targets, modules = ["tarn-cli", "tarn-server", "tarn-python"], ["_core.abi3.so"]
    for version in OLDER_PYTHONS:
        plain_python(version)
        targets.append(f"python{version}")
        modules.append(f"_core.cpython-{version.replace('.', '')}-{MACHINE}-linux-gnu.so")
    roots = {f"tarn/{name}": name for name in modules}
    roots |= {f"tarn/_bin/{name}": name for name in PROGRAMS}
    stage(folder, targets, roots, "tarn/_lib", f"{info}/licenses")
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "python" / "tarn", folder / "tarn", ignore=ignored, dirs_exist_ok=True)
    place(ROOT / "packaging" / "_tarn_command.py", folder / "_tarn_command.py")

    (folder / info / "METADATA").write_text(wheel_metadata())
    (folder / info / "entry_points.txt").write_text(
        "[console_scripts]\ntarn = _tarn_command:main\n"
    )
    (folder / info / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: tarn\nRoot-Is-Purelib: false\nTag: {tag}\n"
    )
    record = ""
    for name, path in files_in(folder):
        digest = base64.urlsafe_b64encode(hashlib.sha256(path.read_bytes()).digest())
        record += f"{name},sha256={digest.decode().rstrip('=')},{path.stat().st_size}\n"
    (folder / info / "RECORD").write_text(f"{record}{info}/RECORD,,\n")
    wheel = output / f"tarn-{VERSION}-{tag}.whl"
    write_zip(folder, wheel)
    return wheel


def stage_archive() -> Path:
    folder = STAGED / f"tarn-{VERSION}"
    library = f"libtarn_c.so.{VERSION.rpartition('.')[0]}"
    roots = {f"bin/{name}": name for name in PROGRAMS} | {f"lib/{library}": library}
    stage(folder, ["tarn-cli", "tarn-server", "tarn-c"], roots, "lib/tarn", "share/licenses")
    (folder / "lib" / "libtarn_c.so").symlink_to(library)
    place(ROOT / "include/tarn/c.h", folder / "include/tarn/c.h")
    place(ENVIRONMENT / "include/arrow/c/abi.h", folder / "include/arrow/c/abi.h")
    place(ROOT / "examples/lookup.c", folder / "share/lookup.c")
    place(ROOT / "packaging/tarn.service", folder / "share/tarn.service")
    place(ROOT / "packaging/Containerfile", folder / "Containerfile")
    return folder


def make_archive(output: Path) -> Path:
    def owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
        mode = 0o755 if member.mode & 0o100 else 0o644
        return member.replace(uid=0, gid=0, uname="root", gname="root", mode=mode, deep=False)

    folder = stage_archive()
    archive = output / f"{folder.name}-linux-{MACHINE}.tar.gz"
    with tarfile.open(archive, "w:gz", compresslevel=6) as packed:
        packed.add(folder, folder.name, filter=owned_by_root)
    return archive


def stage_connector() -> Path:
    """The jar's content, which serves as a folder on a class path too."""
    folder, native = STAGED / "flink", f"tarn/flink/native/linux-{MACHINE}"
    java_code.link_jdk()
    roots = {f"{native}/libtarn_jni.so": "libtarn_jni.so"}
    stage(folder, ["jni"], roots, native, "META-INF/licenses")
    names = sorted(os.listdir(folder / native))
    (folder / native / "files").write_text("".join(f"{name}\n" for name in names))
    java_code.compile_connector(folder)
    shutil.copytree(ROOT / "flink" / "resources", folder, dirs_exist_ok=True)
    manifest = f"Manifest-Version: 1.0\nImplementation-Version: {VERSION}\n"
    (folder / "META-INF" / "MANIFEST.MF").write_text(manifest)
    return folder


def make_jar(output: Path) -> Path:
    jar = output / f"tarn-flink-{VERSION}.jar"
    write_zip(stage_connector(), jar)
    return jar


def main() -> None:
    makers = {"wheel": make_wheel, "archive": make_archive, "jar": make_jar}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="+", choices=makers)
    parser.add_argument("--output", type=Path, default=ROOT / "dist")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    for name in arguments.packages:
        made = makers[name](arguments.output)
        print(f"Made {os.path.relpath(made)}, of {made.stat().st_size / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
