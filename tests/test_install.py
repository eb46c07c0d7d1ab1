"""The installed package serves a program outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest


def test_find_package(tarn, root, tmp_path):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=tarn.env, text=True)

    cmake = Path(sys.prefix) / "bin" / "cmake"
    prefix = tmp_path / "prefix"
    run(cmake, "--install", root / "build", "--prefix", prefix)
    toolchain = root / "cmake" / "Environment.cmake"
    run(
        cmake,
        "-GNinja",
        "-Bout",
        f"-S{root}/examples",
        f"--toolchain={toolchain}",
        f"-Dtarn_ROOT={prefix}",
    )
    run(cmake, "--build", "out")

    assert run("out/lookup_join", "planes") == "N2 has 182 seats\n2 matched, 1 unmatched\n"
    tarn.command = prefix / "bin" / "tarn"
    assert tarn.count("planes") == 2

    compiler = next(Path(sys.prefix).glob("bin/clang-[0-9]*"))
    (library,) = prefix.glob("lib*/libtarn_c.so")
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", f"-Wl,-rpath,{library.parent}"]
    folders = [f"-I{prefix}/include", f"-isystem{sys.prefix}/include"]
    folders.append(f"-Wl,-rpath-link,{sys.prefix}/lib")
    run(compiler, *flags, *folders, root / "examples" / "lookup.c", library, "-o", "lookup")
    assert run("./lookup", "planes", "N2") == "tailnum: N2\nseats: 182\n"


@pytest.mark.parametrize("name", ["lookup_join.py", "follow.py"])
def test_python_example(tarn, root, name):
    command = [sys.executable, root / "examples" / name]
    printed = subprocess.check_output(command, cwd=tarn.folder, env=tarn.env, text=True)
    assert printed in (root / "examples" / name).read_text().replace("\n    ", "\n")
    assert printed
