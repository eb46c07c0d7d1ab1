"""What a small commit costs, and whether large work finishes beside a steady small writer."""

import hmac
import json
import os
import statistics
import subprocess
import sys
import time
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from email.utils import formatdate
from functools import partial
from http.client import HTTPConnection

import duckdb
import pyarrow as pa

import peers
import rig
import servers
import tarn
from delaying_proxy import DelayingProxy, delaying_proxy
from servers import Minio, Words

ROWS = rig.rows(20_000_000)  # What the table grows to. The other sizes follow from it.
BULK_ROWS = ROWS * 3 // 20
UPSERTS = max(ROWS // 500_000, 5)
RACE_SECONDS = max(ROWS / 500_000, 3)
PATIENCE_SECONDS = max(ROWS / 200_000, 20)
DELAY_SECONDS = 0.02
WRITERS = 8
SCHEMA = pa.schema({"id": pa.int64(), "quantity": pa.int32()})

# Upserts one key from its first line of input to its second. Prints when each began and ended.
WRITER = """
import json, select, sys, time
import tarn
table, key, pause = tarn.open(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
table.upsert({"id": [key], "quantity": [0]})
table.wait_for_upkeep()
print(flush=True)
input()
spans = []
while not select.select([sys.stdin], [], [], pause)[0]:
    began = time.monotonic()
    table.upsert({"id": [key], "quantity": [len(spans) + 1]})
    spans.append((began, time.monotonic()))
print(json.dumps(spans))
"""

Spans = list[tuple[float, float]]


def one_row(number: int) -> pa.Table:
    return pa.table({"id": [-1 - number], "quantity": [number]}, SCHEMA)


def timed(work: Callable[[], object]) -> float:
    return rig.median_time(work, repeats=1)


def latencies(seconds: list[float]) -> dict[str, float]:
    ordered = sorted(1000 * one for one in seconds)
    p99 = ordered[len(ordered) * 99 // 100]
    return {"median_ms": statistics.median(ordered), "p99_ms": p99, "max_ms": ordered[-1]}


@contextmanager
def writing(
    table: tarn.Table, keys: list[int], pause_seconds: float, on_ready: Callable[[], object]
) -> Iterator[list[Spans]]:
    """A process upserts each key while the block runs. Afterwards the list has their commits."""
    spans: list[Spans] = []
    with ExitStack() as stack:
        processes = []
        for key in keys:
            command = [sys.executable, "-c", WRITER, table.uri, str(key), str(pause_seconds)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            processes.append(process := stack.enter_context(servers.running(command, **pipes)))
            assert process.stdout
            process.stdout.readline()
        on_ready()
        tell_all(processes)
        yield spans
        tell_all(processes)
        spans += [json.loads(process.communicate()[0]) for process in processes]
    found = table.new_lookup().lookup(keys)["quantity"].to_pylist()
    rig.expect(found, [len(commits) for commits in spans])


def tell_all(processes: list["subprocess.Popen[bytes]"]) -> None:
    for process in processes:
        assert process.stdin
        process.stdin.write(b"\n")


class DistantS3:
    """The cases on a MinIO that is 20 ms away."""

    def __init__(self, server: Minio, proxy: DelayingProxy) -> None:
        self._server = replace(server, endpoint=proxy.endpoint)
        self._proxy = proxy
        server.filesystem().create_dir("lake")
        os.environ.update(self._server.env)

    def _measure(
        self, write: Callable[[int], object], settle: Callable[[], object] = lambda: None
    ) -> tuple[list[float], float]:
        """The time of each of UPSERTS writes in a row, and the requests for one."""
        self._proxy.requests.clear()
        seconds = [timed(partial(write, number)) for number in range(UPSERTS)]
        settle()
        return seconds, len(self._proxy.requests) / UPSERTS

    def _warm_up(self, write: Callable[[int], object]) -> None:
        """Makes more commits than a table retains at the least."""
        self._proxy.delay_seconds = 0
        for number in range(12):
            write(number % UPSERTS)
        self._proxy.delay_seconds = DELAY_SECONDS

    def bare_put(self, case: str) -> float:
        """Gives the time of one round trip. Arrow's client would make two, for `100 Continue`."""
        server = self._server

        def put(number: int) -> None:
            path, date = f"/lake/bare/{number}", formatdate(usegmt=True)
            signed = f"PUT\n\n\n{date}\n{path}".encode()  # Version 2 of AWS's signatures.
            signature = b64encode(hmac.digest(server.secret_key.encode(), signed, "sha1")).decode()
            headers = {"Date": date, "Authorization": f"AWS {server.access_key}:{signature}"}
            connection.request("PUT", path, bytes(1000), headers)
            reply = connection.getresponse()
            rig.expect((reply.status, reply.read()), (200, b""))

        with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
            self._warm_up(put)
            seconds, requests = self._measure(put)
        rig.expect(requests, 1)
        rig.report(case, "bare-put", UPSERTS, sum(seconds), 1, **latencies(seconds), requests=1)
        return statistics.median(seconds)

    def upserts(self, case: str, options: Mapping[str, str]) -> None:
        round_trip = self.bare_put(case)
        table = tarn.create(f"s3://lake/{case}", SCHEMA, key="id", options=options)

        def upsert_and_wait(number: int) -> None:
            table.upsert(one_row(number))
            table.wait_for_upkeep()

        def upsert_and_idle(number: int) -> None:
            table.upsert(one_row(number))
            seen = -1
            while seen < (seen := len(self._proxy.requests)):
                time.sleep(10 * DELAY_SECONDS)

        self._warm_up(upsert_and_wait)
        seconds, requests = self._measure(lambda n: table.upsert(one_row(n)), table.wait_for_upkeep)
        # Writes in a row share rounds of upkeep. Spaced ones do so less, and a process that ends
        # after each write not at all.
        _, requests_if_spaced = self._measure(upsert_and_idle, table.wait_for_upkeep)
        _, requests_if_awaited = self._measure(upsert_and_wait)
        rig.expect(table.count(), UPSERTS)
        figures = latencies(seconds) | {
            "round_trips": statistics.median(seconds) / round_trip,
            "requests": requests,
            "requests_if_spaced": requests_if_spaced,
            "requests_if_awaited": requests_if_awaited,
        }
        rig.report(case, "tarn", UPSERTS, sum(seconds), 1, **figures)

    def delta_merges(self, case: str) -> None:
        peers.use_deltalake()
        import deltalake

        uri, options = "s3://lake/delta", self._server.env | {"AWS_ALLOW_HTTP": "true"}
        deltalake.write_deltalake(uri, one_row(0), storage_options=options)
        table = deltalake.DeltaTable(uri, storage_options=options)

        def merge(number: int) -> None:
            merger = table.merge(one_row(number), "t.id = s.id", source_alias="s", target_alias="t")
            done = merger.when_matched_update_all().when_not_matched_insert_all().execute()
            rig.expect(done["num_target_rows_updated"] + done["num_target_rows_inserted"], 1)

        self._warm_up(merge)
        seconds, requests = self._measure(merge)
        figures = latencies(seconds) | {"requests": requests}
        rig.report(case, "delta-rs", UPSERTS, sum(seconds), 1, **figures)

    def racing_writers(self, case: str) -> None:
        self.bare_put(case)
        table = tarn.create(f"s3://lake/{case}", SCHEMA, key="id")
        with writing(table, list(range(WRITERS)), 0, self._proxy.requests.clear) as spans:
            end = time.monotonic() + RACE_SECONDS
            time.sleep(RACE_SECONDS)
        in_time = sorted(sum(ended <= end for _, ended in commits) for commits in spans)
        seconds = [ended - began for commits in spans for began, ended in commits]
        figures = latencies(seconds) | {"requests": len(self._proxy.requests) / len(seconds)}
        figures |= {
            f"share_{rank}": count / max(sum(in_time), 1) for rank, count in enumerate(in_time, 1)
        }
        rig.report(case, "tarn", sum(in_time), RACE_SECONDS, WRITERS, **figures)


def growing(case: str) -> None:
    """One-row upserts between the batches that fill a table, beside a synced write of a file."""
    batches, between = min(max(ROWS // 100_000, 10), ROWS), 10
    table = tarn.create(rig.fresh("growing"), rig.generated(1), key="id")

    def write_and_sync() -> None:
        with (rig.DATA / "synced").open("wb", buffering=0) as file:
            file.write(bytes(1000))
            os.fsync(file.fileno())

    upserts: list[float] = []
    syncs, batch_seconds = [], []
    for batch in range(batches):
        rows = rig.generated(ROWS * (batch + 1) // batches, start=ROWS * batch // batches)
        batch_seconds.append(timed(partial(table.upsert, rows)))
        for _ in range(between):
            upserts.append(timed(partial(table.upsert, one_row(len(upserts)))))
            syncs.append(timed(write_and_sync))
    table.wait_for_upkeep()
    rig.expect(table.count(), ROWS + len(upserts))
    figures = latencies(upserts) | {"batches_seconds": sum(batch_seconds)}
    rig.report(case, "tarn", len(upserts), sum(upserts), 1, **figures)
    rig.report(case, "write-and-sync", len(syncs), sum(syncs), 1, **latencies(syncs))


def alone_and_beside_writer(
    case: str, make: Callable[[], tarn.Table], command: Words, is_done: Callable[[tarn.Table], bool]
) -> None:
    """Times a command on a table of BULK_ROWS. One that fails or starves gets a rate of 0."""

    def run() -> None:
        with servers.running([rig.TARN, *command], stdout=subprocess.DEVNULL) as process:
            servers.wait_until(lambda: process.poll() is not None, PATIENCE_SECONDS)

    table = make()
    seconds = timed(run)
    rig.expect(is_done(table), True)
    rig.report(case, "tarn-alone", BULK_ROWS, seconds)

    table = make()
    with writing(table, [-1], 0.02, lambda: None) as spans:
        time.sleep(0.5)
        try:
            seconds = timed(run)
        except TimeoutError:
            seconds = PATIENCE_SECONDS
    writer = latencies([ended - began for began, ended in spans[0]])
    figures = {f"writer_{name}": value for name, value in writer.items()}
    figures["writer_commits"] = len(spans[0])
    rig.report(case, "tarn", BULK_ROWS if is_done(table) else 0, seconds, rig.THREADS, **figures)


def importing(case: str) -> None:
    alone_and_beside_writer(
        case,
        lambda: tarn.create(rig.fresh("bulk"), rig.generated(1), key="id", buckets=-1),
        ["import", rig.DATA / "bulk", rig.shuffled_parquet(BULK_ROWS), "--quiet"],
        lambda table: table.count("id >= 0") == BULK_ROWS,
    )


def compacting(case: str) -> None:
    largest: set[str] = set()

    def make() -> tarn.Table:
        options = {"deletion-vectors.enabled": True}
        table = tarn.create(rig.fresh("bulk"), rig.generated(1), key="id", options=options)
        # The writer's key is in the large file too, so the writer changes its deletion vector.
        table.upsert(duckdb.sql(f"{rig.select(BULK_ROWS)} UNION ALL BY NAME SELECT -1 AS id"))
        table.upsert(duckdb.sql(rig.select(BULK_ROWS, version=1, step=4)))
        table.wait_for_upkeep()
        largest.add(max(table.files(), key=lambda file: file["rows"])["path"])
        return table

    alone_and_beside_writer(
        case,
        make,
        ["compact", rig.DATA / "bulk"],
        lambda table: largest.isdisjoint(rig.paths_of(table)),
    )


if any(map(rig.wants, ["s3-upsert-young", "s3-upsert-expiring", "s3-eight-writers"])):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    with (
        servers.minio(rig.fresh("minio")) as minio,
        delaying_proxy(minio.port, DELAY_SECONDS) as delaying,
    ):
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        s3 = DistantS3(minio, delaying)
        if rig.wants("s3-upsert-young"):
            s3.upserts("s3-upsert-young", {})
            s3.delta_merges("s3-upsert-young")
        if rig.wants("s3-upsert-expiring"):
            s3.upserts("s3-upsert-expiring", {"snapshot.time-retained": "1 ms"})
        if rig.wants("s3-eight-writers"):
            s3.racing_writers("s3-eight-writers")
if rig.wants("disk-upsert-growing"):
    growing("disk-upsert-growing")
if rig.wants("import-beside-writer"):
    importing("import-beside-writer")
if rig.wants("compact-beside-writer"):
    compacting("compact-beside-writer")
