"""Starting servers on loopback, for tests and benchmarks."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, TypeVar

import peers

T = TypeVar("T")
Words = Sequence[str | Path]

BIN = Path(sys.prefix) / "bin"
SPARK_VERSION = "4.3.0"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def wait_until(condition: Callable[[], T], seconds: float = 60) -> T:
    """Polls until `condition` gives a true value. A refused connection counts as false."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(ConnectionError):
            if value := condition():
                return value
        if time.monotonic() > deadline:
            raise TimeoutError(f"still not true after {seconds} s")
        time.sleep(0.05)


def request(
    port: int,
    path: str,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    method: str = "",
) -> tuple[int, bytes]:
    """One HTTP request, by default a POST if it has a body. Gives the status and the reply."""
    connection = HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        connection.request(
            method or ("GET" if body is None else "POST"), path, body, dict(headers or {})
        )
        reply = connection.getresponse()
        return reply.status, reply.read()
    finally:
        connection.close()


def resident_mb(pid: int) -> float:
    """A process's memory, without the files that it has mapped."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"RssAnon:\s*(\d+)", status)[0]) / 1024


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def running(command: Words, **options: Any) -> Iterator["subprocess.Popen[Any]"]:
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class TarnServer:
    """`tarn serve` with every door on a free port, until it is closed."""

    def __init__(
        self,
        command: Path,
        warehouse: str | Path,
        *flags: str | Path,
        http: int = 0,
        **options: Any,
    ):
        doors = ["--flight=127.0.0.1:0", "--redis=127.0.0.1:0", f"--http=127.0.0.1:{http}"]
        words: Words = [command, "serve", warehouse, *doors, *flags]
        self.process = subprocess.Popen(words, stderr=subprocess.PIPE, text=True, **options)
        assert self.process.stderr
        greeting = ""
        while "Ready" not in greeting:
            if not (line := self.process.stderr.readline()):
                raise RuntimeError(f"the server did not start: {greeting}")
            greeting += line
        ports = re.findall(r"(?:grpc|redis|http)[a-z+]*://127\.0\.0\.1:(\d+)", greeting)
        self.flight, self.redis, self.http = map(int, ports)
        self.log = greeting.splitlines()
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def _read_log(self) -> None:
        assert self.process.stderr
        with self.process.stderr as lines:
            for line in lines:
                self.log.append(line.removesuffix("\n"))

    def logged(self, text: str) -> str:
        """Waits for a line of the log that has `text`."""
        return wait_until(lambda: next((line for line in self.log if text in line), ""), 30)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._reader.join()


@dataclass
class Minio:
    endpoint: str
    access_key: str = "tarn-test"
    secret_key: str = "tarn-test-secret"

    @property
    def port(self) -> int:
        return int(self.endpoint.rpartition(":")[2])

    @property
    def env(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def filesystem(self) -> Any:
        from pyarrow.fs import S3FileSystem

        return S3FileSystem(
            endpoint_override=self.endpoint,
            access_key=self.access_key,
            secret_key=self.secret_key,
            region="us-east-1",
            allow_bucket_creation=True,
        )

    def objects(self, url: str) -> list[str]:
        """The keys under an s3:// URL."""
        from pyarrow.fs import FileSelector

        selector = FileSelector(url.removeprefix("s3://"), recursive=True, allow_not_found=True)
        return sorted(i.path for i in self.filesystem().get_file_info(selector) if i.is_file)


@contextmanager
def minio(folder: Path) -> Iterator[Minio]:
    """A real S3 server with its data in `folder`."""
    address = f"127.0.0.1:{free_port()}"
    server = Minio(f"http://{address}")
    folder.mkdir(exist_ok=True)
    env = {
        "HOME": str(folder),
        "PATH": os.environ["PATH"],
        "MINIO_ROOT_USER": server.access_key,
        "MINIO_ROOT_PASSWORD": server.secret_key,
        "MINIO_DOMAIN": "localhost",  # Takes BUCKET.localhost too.
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    command: Words = [BIN / "minio", "server", "--quiet", "--address", address, folder / "data"]
    with running(command, env=env) as process:
        health = "/minio/health/cluster"
        wait_until(lambda: process.poll() is not None or request(server.port, health)[0] == 200)
        if process.poll() is not None:
            raise RuntimeError("MinIO did not start")
        yield server


@contextmanager
def prometheus(
    folder: Path, config: Mapping[str, object], *flags: str
) -> Iterator[tuple[int, "subprocess.Popen[Any]"]]:
    """A Prometheus with its storage in `folder`. Gives its port and its process."""
    port = free_port()
    folder.mkdir()
    (folder / "config.yml").write_text(json.dumps(config))
    listen = f"--web.listen-address=127.0.0.1:{port}"
    command: Words = [BIN / "prometheus", "--config.file=config.yml", "--log.level=error", listen]
    with running([*command, *flags], cwd=folder, env={}) as process:
        wait_until(lambda: request(port, "/-/ready")[0] == 200)
        yield port, process


@contextmanager
def spark_session(
    master: str,
    folder: Path,
    env: Mapping[str, str],
    version: str = SPARK_VERSION,
    /,
    **settings: str,
) -> Iterator[Any]:
    """Real PySpark. Its executors get `env`, and can import what this process can."""
    packages = peers.use_packages(f"pyspark-{version}", f"pyspark=={version}", "py4j==0.10.9.9")
    before = dict(os.environ)
    os.environ.update(peers.java_env() | dict(env))
    os.environ.update(
        SPARK_LOCAL_IP="127.0.0.1", SPARK_SCALA_VERSION="2.13", PYSPARK_PYTHON=sys.executable
    )
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [before.get("PYTHONPATH"), str(packages)])
    )
    from pyspark.sql import SparkSession

    defaults = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
        "spark.driver.host": "127.0.0.1",
        "spark.local.dir": str(folder / "local"),
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.sql.session.timeZone": "UTC",
    }
    session = SparkSession.builder.master(master).config(map=defaults | settings).getOrCreate()
    try:
        yield session
    finally:
        session.stop()
        os.environ.clear()
        os.environ.update(before)
