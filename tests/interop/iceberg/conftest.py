"""Iceberg's readers, installed under .cache/ when a test first needs them."""

import json
import sys
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path

import pytest
from pyarrow import feather

from peers import CACHE, ENV, ROOT, iceberg_python, install, java_env
from servers import TarnServer

from ..engines import Driver

JARS = [
    f"org.apache.iceberg:iceberg-{name}:1.12.0" for name in ("spark-runtime-4.1_2.13", "aws-bundle")
]


@dataclass
class Warehouse:
    path: str
    uri: str  # Of its Iceberg catalog.

    def new_table(self):
        """A path in the warehouse, and its address in the catalog."""
        name = f"t{uuid.uuid4().hex[:8]}"
        return f"{self.path}/shop.db/{name}", f"{self.uri}#shop.{name}"


class Readers:
    """Each is started when it is first asked."""

    def __init__(self, minio, folders):
        self.minio, self.folders, self.drivers = minio, folders, {}
        self.file = str(folders.mktemp("rows") / "rows.arrow")

    def __getitem__(self, name):
        if name not in self.drivers:
            arguments = [name, json.dumps(asdict(self.minio)), self.folders.mktemp(name)]
            python = iceberg_python()
            if name == "spark":
                fetch = ["mvn", "-B", "-q", "dependency:copy", "-DoutputDirectory=."]
                commands = [[*fetch, f"-Dartifact={jar}"] for jar in JARS]
                jars = install(CACHE / "iceberg-jars", " ".join(JARS), *commands, env=java_env())
                python, arguments = sys.executable, [*arguments, f"{jars}/*"]
            env = ENV | {"PYTHONPATH": str(ROOT / "tools")}
            self.drivers[name] = Driver(
                [python, Path(__file__).with_name("driver.py"), *arguments], env
            )
        return self.drivers[name]

    def read(self, name, table, **query):
        self[name]("read", table, into=self.file, **query)
        return feather.read_table(self.file, memory_map=False)


@pytest.fixture(scope="session")
def readers(minio, tmp_path_factory):
    started = Readers(minio, tmp_path_factory)
    yield started
    for driver in started.drivers.values():
        driver.close()


@pytest.fixture(scope="module")
def warehouses(minio, module_tarn):
    """One on disk and one on MinIO. Their servers only read, so they publish nothing."""
    bucket = f"iceberg-{uuid.uuid4().hex}"
    minio.filesystem().create_dir(bucket)
    (module_tarn.folder / "lake").mkdir()
    module_tarn.env |= minio.env
    paths = {"disk": str(module_tarn.folder / "lake"), "s3": f"s3://{bucket}/lake"}
    servers = {
        where: TarnServer(module_tarn.command, path, "--read-only", env=module_tarn.env)
        for where, path in paths.items()
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (
            minio.env | {"TARN_CACHE_DIR": module_tarn.env["TARN_CACHE_DIR"]}
        ).items():
            patch.setenv(name, value)
        yield {
            where: Warehouse(paths[where], f"http://127.0.0.1:{server.http}/iceberg")
            for where, server in servers.items()
        }
    for server in servers.values():
        server.close()


@pytest.fixture
def disk(warehouses):
    return warehouses["disk"]
