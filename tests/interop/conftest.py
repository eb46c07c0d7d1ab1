"""Java Paimon and pypaimon, installed under .cache/ when a test first needs them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from .engines import Driver, JavaEngine, PythonEngine, TarnEngine
from .rows import Lines

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
CACHE = ROOT / ".cache"

# A zone-dependent value would otherwise be spelt differently on each machine.
ENV = {k: v for k, v in os.environ.items() if not k.startswith("AWS_")}
ENV |= {"TZ": "UTC", "LC_ALL": "C.UTF-8", "AWS_EC2_METADATA_DISABLED": "true"}


def pytest_assertrepr_compare(op, left, right):
    if op == "==" and isinstance(left, Lines) and isinstance(right, Lines):
        return list(left.explain(right))
    return None


def install(folder, description, *commands, env=None):
    """Runs the commands unless `folder` was already made, in this place, from `description`."""
    stamp, wanted = folder / ".made-from", f"{folder}\n{description.read_text()}"
    if not stamp.exists() or stamp.read_text() != wanted:
        shutil.rmtree(folder, ignore_errors=True)
        for command in commands:
            subprocess.run(command, env=env, check=True)
        stamp.write_text(wanted)
    return folder


def java_env():
    """An environment with Maven and a JDK of version 17 or later on its PATH."""
    if shutil.which("mvn") and shutil.which("javac"):
        probe = subprocess.run(
            ["javac", "--release", "17", "-version"], capture_output=True, check=False
        )
        if probe.returncode == 0:
            return ENV
    prefix = CACHE / "java"
    subprocess.run(["sh", ROOT / "tools/environment.sh", HERE / "java.yml", prefix], check=True)
    return ENV | {"PATH": f"{prefix}/bin:{ENV['PATH']}", "JAVA_HOME": str(prefix / "lib/jvm")}


@pytest.fixture(scope="session")
def java(tmp_path_factory):
    env, jars, pom = java_env(), CACHE / "paimon-jars", HERE / "pom.xml"
    fetch = [
        "mvn",
        "-B",
        "-q",
        "-f",
        pom,
        "dependency:copy-dependencies",
        f"-DoutputDirectory={jars}",
    ]
    install(jars, pom, fetch, env=env)
    flags = ["-Xmx2g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    flags.append(f"-Djava.io.tmpdir={tmp_path_factory.mktemp('java')}")
    driver = Driver(["java", *flags, "-cp", f"{jars}/*", HERE / "PaimonDriver.java"], env)
    yield JavaEngine(driver)
    driver.close()


@pytest.fixture(scope="session")
def pypaimon(tmp_path_factory):
    venv, requirements = CACHE / "pypaimon", HERE / "requirements.txt"
    python = venv / "bin" / "python"
    pip = [python, "-m", "pip", "install", "--quiet", "--no-compile", "-r", requirements]
    install(venv, requirements, [sys.executable, "-m", "venv", venv], pip)
    driver = Driver([python, "-I", HERE / "pypaimon_driver.py"], ENV)
    yield PythonEngine(driver, tmp_path_factory.mktemp("pypaimon"))
    driver.close()


@pytest.fixture
def ours(tarn):
    return TarnEngine(tarn)
