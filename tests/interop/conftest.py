"""Java Paimon and pypaimon, installed under .cache/ when a test first needs them."""

from pathlib import Path

import pytest

from peers import ENV, java_env, maven_jars, pypaimon_python

from .engines import Driver, JavaEngine, PythonEngine, TarnEngine
from .rows import Lines

HERE = Path(__file__).resolve().parent


def pytest_assertrepr_compare(op, left, right):
    if op == "==" and isinstance(left, Lines) and isinstance(right, Lines):
        return list(left.explain(right))
    return None


def _java(jars, tmp_path_factory, zone=ENV["TZ"]):
    flags = ["-Xmx2g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    flags.append(f"-Djava.io.tmpdir={tmp_path_factory.mktemp('java')}")
    env = java_env() | {"TZ": zone}
    driver = Driver(["java", *flags, "-cp", f"{jars}/*", HERE / "PaimonDriver.java"], env)
    yield JavaEngine(driver)
    driver.close()


@pytest.fixture(scope="session")
def java(tmp_path_factory):
    yield from _java(maven_jars("paimon-2.1-jars", HERE / "pom.xml"), tmp_path_factory)


@pytest.fixture(scope="module")
def java_in_shanghai(tmp_path_factory):
    jars = maven_jars("paimon-2.1-jars", HERE / "pom.xml")
    yield from _java(jars, tmp_path_factory, "Asia/Shanghai")


@pytest.fixture(scope="module")
def java_2_0(tmp_path_factory):
    """The release before, which Flink's connector has inside."""
    yield from _java(maven_jars("flink-jars", HERE / "flink/pom.xml"), tmp_path_factory)


@pytest.fixture(scope="session")
def pypaimon(tmp_path_factory):
    driver = Driver([pypaimon_python(), "-I", HERE / "pypaimon_driver.py"], ENV)
    yield PythonEngine(driver, tmp_path_factory.mktemp("pypaimon"))
    driver.close()


@pytest.fixture
def ours(tarn):
    return TarnEngine(tarn)
