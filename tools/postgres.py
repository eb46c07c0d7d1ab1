"""A real PostgreSQL on loopback, for tests and benchmarks."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import servers

BIN = Path(os.environ.get("TARN_POSTGRES_BIN", servers.BIN))
ENV = {"LC_ALL": "C.UTF-8", "PGTZ": "UTC"}


@dataclass
class Database:
    port: int
    name: str = "postgres"

    @property
    def url(self) -> str:
        return f"postgresql://postgres@127.0.0.1:{self.port}/{self.name}"

    def command(self, program: str, *flags: str) -> list[str]:
        """The words that run one of PostgreSQL's clients on this database."""
        quiet = ["-XAtq", "-vON_ERROR_STOP=1"] if program == "psql" else []
        return [str(BIN / program), *quiet, *flags, self.url]

    def sql(self, statements: str) -> str:
        """Runs each statement by itself, and gives what they print."""
        done = subprocess.run(
            self.command("psql"),
            input=statements,
            env=ENV,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            raise ConnectionError(done.stderr)
        return done.stdout.strip()

    def rows(self, table: str) -> list[dict[str, Any]]:
        lines = self.sql(f"SELECT to_jsonb(whole_row) FROM {table} whole_row").split("\n")
        return [json.loads(line) for line in lines if line]


class Server:
    def __init__(self, folder: str, settings: dict[str, str]):
        self.port = servers.free_port()
        self.settings = {"wal_level": "logical", "fsync": "off"} | settings
        self.settings |= {"listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        self.data = Path(folder) / "data"
        self.how: dict[str, Any] = {"env": ENV, "cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, "nobody")
            self.how["user"] = "nobody"
        flags = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-sync"]
        subprocess.run([BIN / "initdb", *flags, self.data], check=True, **self.how)
        self.start()

    def start(self) -> None:
        flags = [f"--{name}={value}" for name, value in self.settings.items()]
        words: servers.Words = [BIN / "postgres", "-D", self.data, f"--port={self.port}", *flags]
        with open(self.data.parent / "log", "a") as log:
            self.process = subprocess.Popen(words, stderr=log, **self.how)
        servers.wait_until(lambda: Database(self.port).sql("SELECT 1"))

    def stop(self, crash: bool = False) -> None:
        self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self.process.wait(60)

    def create(self, name: str) -> Database:
        Database(self.port).sql(f"CREATE DATABASE {name}")
        return Database(self.port, name)


@contextmanager
def running(**settings: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="tarn-postgres-") as folder:
        server = Server(folder, settings)
        try:
            yield server
        finally:
            server.stop(crash=True)
