"""What tests and benchmarks run beside Tarn and .env/ lacks, put in .cache/ on first need."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
CACHE = (ROOT / ".cache").resolve()  # Checkouts may share one through a link.

# A zone-dependent value would otherwise be spelt differently on each machine.
ENV = {k: v for k, v in os.environ.items() if not k.startswith("AWS_")}
ENV |= {"LC_ALL": "C.UTF-8", "AWS_EC2_METADATA_DISABLED": "true"}
ENV["TZ"] = os.environ.get("TARN_PEER_ZONE", "UTC")

_PIP = ["-m", "pip", "install", "--quiet", "--no-compile", "--disable-pip-version-check"]
_PIP.append("--root-user-action=ignore")


def install(
    folder: Path, recipe: str, *commands: Sequence[str | Path], env: Mapping[str, str] | None = None
) -> Path:
    """Runs the commands in `folder`, unless that was already made, in this place, from `recipe`."""
    stamp, wanted = folder / ".made-from", f"{folder}\n{recipe}"
    if not stamp.exists() or stamp.read_text() != wanted:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for command in commands:
            subprocess.run(command, env=env, cwd=folder, stdout=sys.__stderr__, check=True)
        stamp.write_text(wanted)
    return folder


def conda_environment(description: Path, prefix: Path) -> Path:
    """Makes `prefix` match a file like environment.yml, and returns it."""
    subprocess.run(["sh", ROOT / "tools/environment.sh", description, prefix], check=True)
    return prefix


@cache
def java_env() -> dict[str, str]:
    """An environment with Maven and a JDK of version 17 or later on its PATH."""
    if shutil.which("mvn") and shutil.which("javac"):
        probe = ["javac", "--release", "17", "-version"]
        if subprocess.run(probe, capture_output=True, check=False).returncode == 0:
            return ENV
    prefix = conda_environment(ROOT / "tools/java.yml", CACHE / "java")
    return ENV | {"PATH": f"{prefix}/bin:{ENV['PATH']}", "JAVA_HOME": str(prefix / "lib/jvm")}


def schemathesis() -> Path:
    """The program that tests an HTTP API from its OpenAPI description."""
    venv, wanted = CACHE / "schemathesis", "schemathesis==4.32.5"
    install(
        venv, wanted, [sys.executable, "-m", "venv", venv], [venv / "bin/python", *_PIP, wanted]
    )
    return venv / "bin" / "schemathesis"


def maven_jars(name: str, pom: Path) -> Path:
    """A folder with the jars that `pom` depends on."""
    jars = CACHE / name
    fetch = ["mvn", "-B", "-q", "-f", str(pom), "dependency:copy-dependencies"]
    return install(jars, pom.read_text(), [*fetch, f"-DoutputDirectory={jars}"], env=java_env())


def paimon_spark_jars() -> Path:
    """The folder with Paimon's connector for Spark."""
    jars, connector = CACHE / "paimon-spark", "org.apache.paimon:paimon-spark-4.0_2.13:2.1.0"
    fetch = ["mvn", "-B", "-q", "dependency:copy", f"-Dartifact={connector}"]
    install(jars, connector, [*fetch, f"-DoutputDirectory={jars}"], env=java_env())
    return jars


def pypaimon_python() -> Path:
    """An interpreter with pypaimon, which needs a pyarrow of its own."""
    venv, wanted = CACHE / "pypaimon", "pypaimon==2.0.0"
    python = venv / "bin" / "python"
    install(venv, wanted, [sys.executable, "-m", "venv", venv], [python, *_PIP, wanted])
    return python


def iceberg_python() -> Path:
    """An interpreter with Iceberg's readers. DuckDB's extensions fit one version of it alone."""
    venv = CACHE / "iceberg"
    python = venv / "bin" / "python"
    wanted = ["pyiceberg==0.12.0", "polars==2.2.0", "duckdb==1.5.5", "pytz"]
    wanted += [f"duckdb-extension-{name}==1.5.5" for name in ("avro", "httpfs", "iceberg", "tpch")]
    create = [sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", str(venv)]
    install(venv, " ".join(wanted), create, [python, *_PIP, *wanted])
    return python


def offline_duckdb(*extensions: str) -> Any:
    """A connection with these extensions, which downloads no others. For iceberg_python()."""
    import duckdb

    db = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )
    for name in extensions:
        (file,) = Path(str(files(f"duckdb_extension_{name}"))).rglob("*.duckdb_extension")
        db.load_extension(str(file))
    return db


def use_packages(name: str, *wanted: str) -> Path:
    """Makes packages from PyPI importable. They take their dependencies from .env/."""
    folder = CACHE / name
    install(folder, " ".join(wanted), [sys.executable, *_PIP, "--no-deps", "-t", folder, *wanted])
    sys.path.append(str(folder))
    return folder


def use_deltalake() -> None:
    """Makes delta-rs importable."""
    use_packages("deltalake", "deltalake==1.2.1", "arro3-core==0.6.5", "deprecated", "wrapt")


def node_exporter() -> Path | None:
    """The installed program, or Debian's, unpacked and not installed: that would start it."""
    package = "prometheus-node-exporter"
    if found := shutil.which(package) or shutil.which("node_exporter"):
        return Path(found)
    unpack = ["sh", "-c", f"apt-get -qq download {package} && dpkg -x {package}_*.deb ."]
    try:
        return install(CACHE / package, package, unpack) / "usr/bin" / package
    except subprocess.CalledProcessError:
        return None
