"""`tarn serve` beside Redis and Prometheus. The clients share the machine with the server."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from threading import Semaphore
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import redis
from pyarrow import flight

import remote_storage as wire
import rig
import servers
import tarn
from delaying_proxy import delaying_proxy

ROWS = rig.rows(1_000_000)
METRICS = 10_000
SERIES_PER_REQUEST = 10_000
SENDERS = 8
ROUNDS = 5
TOKEN = "bench-token"
READS = {
    "mget-100": (["MGET", *["t:#"] * 100], 1),
    "get-pipeline-32": (["GET", "t:#"], 32),
    "get": (["GET", "t:#"], 1),
}

Doors = dict[str, tuple[int, int]]  # By system, its port and its process id.


def drive(port: int, words: list[str], seconds: float, depth: int = 1, rate: int = 0) -> Any:
    """What bench/load/resp_load.cc measures on 16 connections."""
    load = [port, TOKEN, ROWS, seconds, 16, depth, rate, *words]
    return json.loads(subprocess.check_output([rig.BUILD / "bin/resp-load", *map(str, load)]))


@contextmanager
def on_a_core_each(server_pid: int) -> Iterator[None]:
    """The server gets one core and the client another. Else the kernel often puts both on one."""
    cores = sorted(os.sched_getaffinity(0))

    def pin(server: list[int], client: list[int]) -> None:
        os.sched_setaffinity(0, client)
        for thread in os.listdir(f"/proc/{server_pid}/task"):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), server)

    pin(cores[:1], cores[-1:])
    yield
    pin(cores, cores)


def compare(case: str, doors: Doors, words: list[str], depth: int, keys: int = 1) -> None:
    """Five turns each, by rotation. It reports the median."""
    runs: dict[str, list[tuple[float, int, float, float]]] = {system: [] for system in doors}
    for _ in range(5):
        for system, (port, pid) in doors.items():
            before = servers.cpu_seconds(pid)
            with on_a_core_each(pid) if case in READS else nullcontext():
                run = drive(port, words, 1.5, depth)
            count, seconds = keys * run["count"], run["seconds"]
            runs[system].append(
                (count / seconds, count, seconds, servers.cpu_seconds(pid) - before)
            )
    for system, turns in runs.items():
        _, count, seconds, busy = sorted(turns)[2]
        rig.report(case, system, count, seconds, 1, server_cpu_seconds=busy)


def latency(system: str, port: int, write: list[str]) -> None:
    """10,000 GETs a second, alone and then beside 2,000 writes a second."""
    for case, seconds in (("latency", 5), ("latency-written", 15)):
        with ThreadPoolExecutor(1) as thread:
            writes = thread.submit(drive, port, write, seconds, 1, 2000) if seconds > 5 else None
            run = drive(port, ["GET", "t:#"], seconds, 1, 10_000)
        if writes:
            run["write_p50_us"] = writes.result()["p50_us"]
        rig.report(case, system, run.pop("count"), run.pop("seconds"), 1, **run)


@contextmanager
def real_redis(*flags: str) -> Iterator[tuple[int, int]]:
    """Gives its port and its process id."""
    port, folder = servers.free_port(), rig.fresh("redis")
    folder.mkdir()
    words: servers.Words = [servers.BIN / "redis-server", "--bind", "127.0.0.1", "--save", ""]
    words = [*words, "--port", str(port), "--requirepass", TOKEN, *flags]
    with servers.running(words, cwd=folder, stdout=subprocess.DEVNULL) as process:
        servers.wait_until(redis.Redis("127.0.0.1", port, password=TOKEN).ping)  # It retries.
        yield port, process.pid


def flight_lookups(port: int) -> None:
    keys = pa.array(np.random.default_rng(1).integers(0, ROWS, 4096 * 1024))
    batches = [pa.record_batch({"id": keys.slice(at, 1024)}) for at in range(0, len(keys), 1024)]
    client = flight.connect(f"grpc://127.0.0.1:{port}")
    login = flight.FlightCallOptions(headers=[(b"authorization", f"Bearer {TOKEN}".encode())])

    def exchange() -> None:
        writer, reader = client.do_exchange(flight.FlightDescriptor.for_path("t"), login)
        writer.begin(batches[0].schema)
        window = Semaphore(16)

        def send() -> None:
            for batch in batches:
                window.acquire()
                writer.write_batch(batch)

        with writer, ThreadPoolExecutor(1) as thread:
            thread.submit(send)
            for _ in batches:
                rig.expect(reader.read_chunk().data["note"].null_count, 0)
                window.release()

    rig.report("flight-1024", "tarn", len(keys), rig.median_time(exchange))


def lookups() -> None:
    rows = pa.table(duckdb.sql(rig.select(ROWS).replace(rig.KEY, "i")))
    table = tarn.create(rig.fresh("warehouse") / "t", rows, key="id")
    table.upsert(rows)
    table.new_lookup().warm()
    config = rig.DATA / "tarn.toml"
    config.write_text(f'[users.bench]\ntoken = "{TOKEN}"\nread = ["shop.*", "t"]\nwrite = ["t"]')
    with closing(
        servers.TarnServer(rig.TARN, rig.DATA / "warehouse", "--config", config)
    ) as server:
        ours = server.redis, server.process.pid
        write = ["HSET", "t:#", "quantity", "7"]
        if any(map(rig.wants, [*READS, "latency"])):
            with real_redis() as theirs:
                copy_rows(rows, server.redis, theirs[0])
                for case, (words, depth) in READS.items():
                    if rig.wants(case):
                        compare(case, {"tarn": ours, "redis": theirs}, words, depth, len(words) - 1)
                if rig.wants("latency"):
                    latency("tarn", server.redis, write)
                    rig.expect("COMPACT" in str(table.log()), True)
                    latency("redis", theirs[0], ["SET", "t:#", "x" * 140])
        if rig.wants("flight-1024"):
            flight_lookups(server.flight)
        for depth in (100, 1000):
            if rig.wants(case := f"hset-pipeline-{depth}"):
                with real_redis("--appendonly", "yes", "--appendfsync", "always") as theirs:
                    compare(case, {"tarn": ours, "redis": theirs}, write, depth)


def copy_rows(rows: pa.Table, source: int, target: int) -> None:
    ours, theirs = (redis.Redis("127.0.0.1", port, password=TOKEN) for port in (source, target))
    for start in range(0, ROWS, 10_000):
        keys = [f"t:{key:09}" for key in range(start, min(start + 10_000, ROWS))]
        values: Any = ours.mget(keys)
        rig.expect(json.loads(values[0])["note"], rows["note"][start].as_py())
        theirs.mset(dict(zip(keys, values, strict=True)))


def idle(case: str, warehouse: str | Path, tables: int, asked: list[bytes], **options: Any) -> None:
    """Each table is read once. Then the server is left alone for a minute, and scraped."""
    with closing(servers.TarnServer(rig.TARN, warehouse, **options)) as server:
        client = redis.Redis("127.0.0.1", server.redis)
        rig.expect(sum(bool(client.get(f"t{i}:1")) for i in range(tables)), tables)
        before, requests = servers.cpu_seconds(server.process.pid), len(asked)
        time.sleep(60)
        busy, requests = servers.cpu_seconds(server.process.pid) - before, len(asked) - requests

        def scrape() -> bytes:
            return servers.request(server.http, "/metrics")[1]

        while scrape().count(b"tarn_table_snapshot{") < tables:
            time.sleep(1)
        scrape_ms = 1000 * rig.median_time(scrape, 5)
        extra = {"core_percent": busy / 0.6, "requests": requests, "scrape_ms": scrape_ms}
        rig.report(case, "tarn", tables, 60, 1, **extra)


def idle_tables() -> None:
    one = rig.fresh("one")
    tarn.create(one, {"k": "BIGINT"}, key="k").upsert({"k": [1]})
    if rig.wants("idle-disk"):
        warehouse = rig.fresh("idle")
        for i in range(10_000):
            shutil.copytree(one, warehouse / f"t{i}")
        idle("idle-disk", warehouse, 10_000, [])
    if rig.wants("idle-s3"):
        with servers.minio(rig.fresh("minio")) as minio, delaying_proxy(minio.port, 0.02) as proxy:
            minio.filesystem().create_dir("lake")
            os.environ.update(minio.env)
            for i in range(100):
                tarn.create(f"s3://lake/t{i}", {"k": "BIGINT"}, key="k").upsert({"k": [1]})
            env = os.environ | {"AWS_ENDPOINT_URL": proxy.endpoint}
            idle("idle-s3", "s3://lake", 100, proxy.requests, env=env)


def scrapes() -> Iterator[list[bytes]]:
    """For each round, requests with one new sample of every series."""
    labels = [
        b"".join(wire.field(1, wire.field(1, name) + wire.field(2, value)) for name, value in pairs)
        for host in range(ROWS // METRICS)
        for metric in range(METRICS)
        for pairs in [
            [
                ("__name__", f"service_metric_{metric}_total"),
                ("instance", f"host-{host}:9100"),
                ("job", "node"),
                ("zone", f"zone-{host % 5}"),
            ]
        ]
    ]
    now_ms = int(time.time() * 1000) - ROUNDS * 15_000
    for turn in range(ROUNDS):
        samples = [
            wire.sample_fields([(now_ms + turn * 15_000, turn * step / 4)]) for step in range(997)
        ]
        series = [wire.field(1, one + samples[i % 997]) for i, one in enumerate(labels)]
        starts = range(0, len(series), SERIES_PER_REQUEST)
        yield [wire.compress(b"".join(series[at : at + SERIES_PER_REQUEST])) for at in starts]


def remote_write(system: str, port: int, path: str, pid: int, rounds: list[list[bytes]]) -> None:
    def send(body: bytes) -> int:
        return servers.request(port, path, body, wire.HEADERS)[0]

    seconds, memory = [], []
    with ThreadPoolExecutor(SENDERS) as pool:
        for bodies in rounds:
            started = time.perf_counter()
            rig.expect(set(pool.map(send, bodies)), {204})
            seconds.append(time.perf_counter() - started)
            memory.append(servers.resident_mb(pid))
    rig.report("remote-write-new-series", system, ROWS, seconds[0])
    rig.report(
        "remote-write",
        system,
        ROWS * (ROUNDS - 1),
        sum(seconds[1:]),
        second_round_mb=memory[1],
        last_round_mb=memory[-1],
    )


if any(map(rig.wants, [*READS, "latency", "flight-1024", "hset-pipeline-1000"])):
    lookups()
if any(map(rig.wants, ["idle-disk", "idle-s3"])):
    idle_tables()
if rig.wants("remote-write"):
    rounds = list(scrapes())
    with closing(servers.TarnServer(rig.TARN, rig.fresh("warehouse"))) as server:
        remote_write("tarn", server.http, "/v1/prometheus/m/write", server.process.pid, rounds)
    rig.expect(tarn.open(rig.DATA / "warehouse/m").count(), ROWS * ROUNDS)
    with servers.prometheus(rig.fresh("prometheus"), {}, "--web.enable-remote-write-receiver") as (
        port,
        process,
    ):
        remote_write("prometheus", port, "/api/v1/write", process.pid, rounds)
