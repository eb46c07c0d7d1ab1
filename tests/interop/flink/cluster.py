"""A real Flink with Paimon's connector, in one JVM on loopback, driven by SQL."""

import csv
import itertools
import json
import subprocess
from pathlib import Path
from urllib.parse import quote

from peers import java_env, maven_jars
from servers import request, wait_until

HERE = Path(__file__).resolve().parent
ENDED = ("FINISHED", "CANCELED", "FAILED")


def quoted(text):
    """`text` as a string of SQL."""
    return "'" + str(text).replace("'", "''") + "'"


def with_options(options):
    return "WITH (" + ", ".join(f"{quoted(k)} = {quoted(v)}" for k, v in options.items()) + ")"


class Cluster:
    """FlinkDriver.java. Its warnings go to `folder`/flink.log.

    `jars` are as if in Flink's lib/. Unless it is to `run_long`, the JVM compiles little.
    """

    def __init__(self, folder, jars=(), env=None, run_long=False, java=("java",)):
        jars = [maven_jars("flink-jars", HERE / "pom.xml") / "*", *jars]
        flags = ["-Xmx2g", "-XX:MaxDirectMemorySize=2g", "-XX:+UseSerialGC"]
        flags += [f"-XX:TieredStopAtLevel={4 if run_long else 1}", f"-Djava.io.tmpdir={folder}"]
        flags += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        flags += [f"-Dorg.slf4j.simpleLogger.logFile={folder}/flink.log"]
        flags += [f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in ("lang", "util")]
        self.process = subprocess.Popen(
            [*java, *flags, "-cp", ":".join(map(str, jars)), HERE / "FlinkDriver.java"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=java_env() | (env or {}),
            encoding="utf-8",
        )

    def __call__(self, action, name, **request):
        line = json.dumps({"action": action, "name": name, **request})
        print(line, file=self.process.stdin, flush=True)
        reply = json.loads(self.process.stdout.readline() or '{"error": "Flink has ended"}')
        if "error" in reply:
            raise RuntimeError(f"{action} {request}: {reply['error']}")
        return reply["result"]

    def close(self):
        self.process.kill()
        self.process.communicate()


class Flink:
    """One test's use of the cluster. Its jobs are cancelled when the test ends."""

    def __init__(self, cluster, folder):
        self.cluster = cluster
        self.folder = folder
        self.sessions = []
        self.jobs = []

    def batch(self, catalog, settings=None):
        """A session in the Paimon catalog with the options `catalog`, such as its `warehouse`."""
        return self._open(catalog, {"execution.runtime-mode": "batch", **(settings or {})})

    def streaming(self, catalog, settings=None, checkpoint_every="100 ms"):
        """A session whose jobs run until stopped. A job that fails restarts."""
        defaults = {
            "execution.checkpointing.interval": checkpoint_every,
            "execution.checkpointing.dir": (self.folder / "checkpoints").as_uri(),
            "execution.checkpointing.externalized-checkpoint-retention": "RETAIN_ON_CANCELLATION",
            "restart-strategy.type": "fixed-delay",
            "restart-strategy.fixed-delay.attempts": "1000",
            "restart-strategy.fixed-delay.delay": "100 ms",
            "table.exec.sink.upsert-materialize": "NONE",
        }
        return self._open(catalog, defaults | (settings or {}))

    def close(self):
        for job in self.jobs:
            job.cancel()
        for name in self.sessions:
            self.cluster("close", name)

    def _open(self, catalog, settings):
        name = f"{self.folder}#{len(self.sessions)}"
        self.cluster("open", name, settings={"parallelism.default": "1", **settings})
        self.sessions.append(name)
        session = Session(self, name)
        session.sql(f"CREATE CATALOG paimon {with_options({'type': 'paimon', **catalog})}")
        session.sql("USE CATALOG paimon")
        return session


class Session:
    def __init__(self, flink, name):
        self.flink = flink
        self.name = name

    def sql(self, statement):
        """Runs a statement to its end, and returns its rows as tuples."""
        return [tuple(row) for row in self.flink.cluster("sql", self.name, statement=statement)]

    def start(self, insert):
        """Submits an INSERT, and returns its job at once."""
        job = Job(self.flink, self.flink.cluster("start", self.name, statement=insert))
        self.flink.jobs.append(job)
        return job

    def feed(self, name, columns):
        """A temporary table that never ends. A later session's feed of that name is the same."""
        folder = self.flink.folder / "feeds" / name
        folder.mkdir(parents=True, exist_ok=True)
        options = {"connector": "filesystem", "path": folder.as_uri(), "format": "csv"}
        options["source.monitor-interval"] = "20 ms"
        self.sql(f"CREATE TEMPORARY TABLE {name} ({columns}) {with_options(options)}")
        return Feed(folder)


class Feed:
    numbers = itertools.count()

    def __init__(self, folder):
        self.folder = folder

    def send(self, rows):
        """Flink reads the rows of one call in order. Calls close in time may change places."""
        hidden = self.folder / ".unfinished"
        with hidden.open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)
        hidden.rename(self.folder / f"{next(self.numbers)}.csv")


class Job:
    def __init__(self, flink, name):
        self.flink = flink
        self.name = name

    def status(self):
        """Its `state`, its `failure`, and how many `restarts` and `checkpoints` it has had."""
        return self.flink.cluster("status", self.name)

    def metric(self, name):
        """The value in each task of the metric whose name ends so, once Flink has fetched it."""
        port = self.flink.cluster("port", "")

        def get(path):
            return json.loads(request(port, f"/jobs/{self.name}{path}")[1])

        values = []
        for vertex in get("")["vertices"]:
            path = f"/vertices/{vertex['id']}/metrics"
            for known in sorted(metric["id"] for metric in get(path)):
                if known.endswith(name):
                    values += [int(m["value"]) for m in get(f"{path}?get={quote(known)}")]
        return values

    def wait_until_running(self):
        wait_until(lambda: self.status()["state"] in ("RUNNING", *ENDED))
        assert self.status()["state"] == "RUNNING", self.status()["failure"]

    def checkpoint(self):
        """Takes a checkpoint now, and returns its path. The commit follows a moment later."""
        return self.flink.cluster("checkpoint", self.name)

    def stop(self):
        """Stops with a savepoint, whose path is for the setting `execution.state-recovery.path`."""
        folder = (self.flink.folder / "savepoints").as_uri()
        return self.flink.cluster("stop", self.name, folder=folder)

    def cancel(self):
        if self.status()["state"] not in ENDED:
            self.flink.cluster("cancel", self.name)
            wait_until(lambda: self.status()["state"] in ENDED)
