"""The installed package serves a program outside the checkout."""

import subprocess
import sys
from pathlib import Path

PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(user CXX)
find_package(tarn 0.1 REQUIRED)
add_executable(count count.cc)
target_link_libraries(count PRIVATE tarn::tarn)
"""

PROGRAM = """
#include <cstdio>

int main(int, char** arguments) {
  const auto table = tarn::Table::Open(arguments[1]).ValueOrDie();
  std::printf("%ld", table->Count({}).ValueOrDie());
}
"""


def test_find_package(tarn, root, tmp_path):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=tarn.env, text=True)

    cmake = Path(sys.prefix) / "bin" / "cmake"
    prefix = tmp_path / "prefix"
    run(cmake, "--install", root / "build", "--prefix", prefix)
    headers = sorted(path.name for path in (prefix / "include" / "tarn").iterdir())
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "count.cc").write_text("".join(f"#include <tarn/{h}>\n" for h in headers) + PROGRAM)
    toolchain = root / "cmake" / "Environment.cmake"
    run(cmake, "-GNinja", "-Bout", f"--toolchain={toolchain}", f"-Dtarn_ROOT={prefix}")
    run(cmake, "--build", "out")

    tarn.command = prefix / "bin" / "tarn"
    tarn("import", "t", "-", stdin="id\n1\n2\n")
    assert run("out/count", "t") == "2"
