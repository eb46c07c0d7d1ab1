"""Compiles, checks and formats the Java code: the Flink connector and the tests' drivers.

Usage: java_code.py lint|format
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from peers import ROOT, java_env, maven_jars

CONNECTOR = ROOT / "flink"
INTEROP = ROOT / "tests" / "interop"


def sources_in(folder: Path) -> list[Path]:
    return sorted(folder.rglob("*.java"))


def link_jdk() -> None:
    """Makes build/jdk lead to a JDK, whose headers the connector's native part needs."""
    command = ["java", "-XshowSettings:properties", "-version"]
    settings = subprocess.run(command, env=java_env(), capture_output=True, text=True, check=True)
    link, home = ROOT / "build" / "jdk", re.findall(r"java\.home = (.+)", settings.stderr)[0]
    link.unlink(missing_ok=True)
    link.symlink_to(home)


def javac(sources: Sequence[Path], jars: Path, output: Path, release: int) -> None:
    # Those left out are about other projects' jars.
    flags = [
        "-Xlint:all,-path,-classfile,-try",
        "-Werror",
        "-proc:none",
        "-encoding",
        "UTF-8",
        "-g",
    ]
    flags += ["-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", f"--release={release}"]
    paths = ["-cp", os.pathsep.join(map(str, sorted(jars.glob("*.jar")))), "-d", str(output)]
    subprocess.run(["javac", *flags, *paths, *sources], env=java_env(), check=True)


def compile_connector(output: Path) -> None:
    """For Java 11, the oldest that Flink 2.2 runs on."""
    javac(sources_in(CONNECTOR), maven_jars("connector-jars", CONNECTOR / "pom.xml"), output, 11)


def run_formatter(*flags: str) -> None:
    jars = maven_jars("connector-jars", CONNECTOR / "pom.xml")
    command = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", f"{jars}/*"]
    for part in ("api", "code", "file", "main", "parser", "tree", "util"):
        command.append(f"--add-exports=jdk.compiler/com.sun.tools.javac.{part}=ALL-UNNAMED")
    command += ["com.google.googlejavaformat.java.Main", *flags]
    files = [*sources_in(CONNECTOR), *sources_in(ROOT / "tests")]
    if subprocess.run([*command, *files], env=java_env(), check=False).returncode != 0:
        sys.exit("The Java files above are not formatted; run make format.")


def lint() -> None:
    link_jdk()  # For clang-tidy.
    run_formatter("--dry-run", "--set-exit-if-changed")
    with tempfile.TemporaryDirectory() as scratch:
        compile_connector(Path(scratch))
        for name, folder in (("paimon-2.1-jars", INTEROP), ("flink-jars", INTEROP / "flink")):
            jars = maven_jars(name, folder / "pom.xml")
            javac(sorted(folder.glob("*.java")), jars, Path(scratch), 17)


if __name__ == "__main__":
    if sys.argv[1:] == ["lint"]:
        lint()
    elif sys.argv[1:] == ["format"]:
        run_formatter("--replace")
    else:
        sys.exit(__doc__)
