"""`tarn serve` beside Redis and Prometheus. The clients share the machine with the server."""

import csv
import json
import os
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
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

ROWS = rig.rows(1_000_000)
METRICS = 10_000
SERIES_PER_REQUEST = 10_000
SENDERS = 8
ROUNDS = 5


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def drive(port: int, pid: int, keys: int, pipeline: int, requests: int) -> tuple[float, float]:
    """The seconds that redis-benchmark takes with GET or MGET, and those that the server works."""
    before = cpu_seconds(pid)
    load = ["-p", port, "-c", 16, "-P", pipeline, "-n", requests, "-r", ROWS, "--csv"]
    words = ["GET" if keys == 1 else "MGET", *["t:__rand_int__"] * keys]
    output = subprocess.check_output(
        [servers.BIN / "redis-benchmark", *map(str, load), *words],
        stderr=subprocess.DEVNULL,
        text=True,
    )
    rate = float(list(csv.reader(output.splitlines()))[-1][1])
    return requests / rate, cpu_seconds(pid) - before


def flight_lookups(port: int) -> None:
    keys = pa.array(np.random.default_rng(1).integers(0, ROWS, 4096 * 1024))
    batches = [pa.record_batch({"id": keys.slice(at, 1024)}) for at in range(0, len(keys), 1024)]
    client = flight.connect(f"grpc://127.0.0.1:{port}")

    def exchange() -> None:
        writer, reader = client.do_exchange(flight.FlightDescriptor.for_path("t"))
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
    port = servers.free_port()
    peer: servers.Words = [
        servers.BIN / "redis-server",
        "--bind",
        "127.0.0.1",
        "--port",
        str(port),
        "--save",
        "",
    ]
    with (
        servers.running(peer, stdout=subprocess.DEVNULL) as real,
        closing(servers.TarnServer(rig.TARN, rig.DATA / "warehouse")) as server,
    ):
        ours, theirs = redis.Redis("127.0.0.1", server.redis), redis.Redis("127.0.0.1", port)
        servers.wait_until(theirs.ping)  # The client retries a refused connection.
        for start in range(0, ROWS, 10_000):  # redis-benchmark pads its numbers with zeros.
            keys = [f"t:{key:012}" for key in range(start, min(start + 10_000, ROWS))]
            values: Any = ours.mget(keys)
            rig.expect(json.loads(values[0])["note"], rows["note"][start].as_py())
            theirs.mset(dict(zip(keys, values, strict=True)))
        for case, load in {
            "mget-100": (100, 1, 30_000),
            "get-pipeline-32": (1, 32, 2_000_000),
            "get": (1, 1, 100_000),
        }.items():
            if rig.wants(case):
                doors = [(server.redis, server.process.pid), (port, real.pid)]
                runs = [[drive(*door, *load) for door in doors] for _ in range(5)]
                for system, times in zip(("tarn", "redis"), zip(*runs, strict=True), strict=True):
                    count = load[0] * load[2]
                    seconds, busy = sorted(times)[2]
                    rig.report(case, system, count, seconds, 1, server_cpu_seconds=busy)
        rig.expect(
            b'tarn_lookup_misses_total{table="t"} 0\n'
            in servers.request(server.http, "/metrics")[1],
            True,
        )
        if rig.wants("flight-1024"):
            flight_lookups(server.flight)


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


if any(map(rig.wants, ["mget-100", "get-pipeline-32", "flight-1024"])):
    lookups()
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
