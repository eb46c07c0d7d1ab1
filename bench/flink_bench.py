"""Flink lookup joins through Tarn's connector, beside Paimon's on the same table and cluster."""

import os
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import duckdb

import dist
import rig
import servers
import tarn
from delaying_proxy import delaying_proxy
from peers import ROOT

sys.path.append(str(ROOT / "tests" / "interop" / "flink"))
from cluster import Cluster, Flink, with_options  # type: ignore[import-not-found]

ROWS = rig.rows(1_000_000)
WARM_UP_SECONDS, SECONDS = 7, 6
WAREHOUSE = rig.fresh("flink-warehouse")
ASYNC = {"lookup.async": "true"}


def make_table(path: str | Path, buckets: int) -> None:
    columns, options = {"id": "BIGINT", "v": "STRING"}, {"bucket": buckets}
    table = tarn.create(path, columns, key="id", options=options)
    value = "left(repeat(md5(range::TEXT), 4), 100)"
    table.upsert(duckdb.sql(f"SELECT range AS id, {value} AS v FROM range({ROWS})"))
    table.compact()


def processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(flink: Any, case: str, system: str, table: Any, options: dict[str, str]) -> None:
    """An endless inner join of random keys that all match. Counts the rows that come out."""
    settings = {"pipeline.object-reuse": "true", "restart-strategy.type": "none"}
    if "unordered" in system:
        settings["table.exec.async-lookup.output-mode"] = "ALLOW_UNORDERED"
    session = flink.streaming({"warehouse": WAREHOUSE}, settings, checkpoint_every="1 h")

    def declare(name: str, columns: str, given: dict[str, Any]) -> None:
        session.sql(f"CREATE TEMPORARY TABLE {name} ({columns}) {with_options(given)}")

    keys = {"rows-per-second": 10**9, "fields.k.min": 0, "fields.k.max": ROWS - 1}
    declare("f", "k BIGINT, now AS PROCTIME()", {"connector": "datagen", **keys})
    declare("nowhere", "k BIGINT, v STRING", {"connector": "blackhole"})
    if system.startswith("tarn"):
        declare("dim", "id BIGINT, v STRING", {"connector": "tarn", "path": table, **options})
        source = "dim"
    else:
        source = f"`{table.name}` /*+ OPTIONS{with_options(options).removeprefix('WITH')} */"
    join = f"p.v FROM f JOIN {source} FOR SYSTEM_TIME AS OF f.now AS p ON f.k = p.id"
    job = session.start("INSERT INTO nowhere SELECT k, " + (join if options else "'' FROM f"))
    job.wait_until_running()

    def count() -> int:
        return sum(job.metric("Writer.numRecordsIn"))

    def reading() -> tuple[float, float, float]:
        # Flink answers with what it last fetched, however old, and only then fetches again.
        stale = count()
        rows = servers.wait_until(lambda: (fresh := count()) != stale and fresh)
        return rows, time.monotonic(), processor_seconds(flink.cluster.process.pid)

    servers.wait_until(lambda: time.sleep(1) or count() > 0, 120)  # type: ignore[func-returns-value]
    time.sleep(WARM_UP_SECONDS)
    first = reading()
    time.sleep(SECONDS)
    rows, seconds, used = (new - old for new, old in zip(reading(), first, strict=True))
    rig.expect(job.status()["failure"], None)
    job.cancel()
    rig.report(case, system, int(rows), seconds, 1, processor_ns_a_row=used / rows * 1e9)


def on_disk(flink: Any) -> None:
    fixed, dynamic = (WAREHOUSE / "default.db" / name for name in ("fixed", "moving"))
    make_table(fixed, 1)
    make_table(dynamic, -1)
    sync = {"lookup.async": "false"}
    # Paimon goes first, while the JVM's compiled code has seen no other connector.
    measure(flink, "warm", "no join", fixed, {})
    measure(flink, "warm", "paimon partial", fixed, {"lookup.cache": "AUTO"})
    measure(flink, "warm", "paimon full", fixed, {"lookup.cache": "FULL"})
    measure(flink, "warm-dynamic", "paimon", dynamic, {"lookup.cache": "AUTO"})
    measure(flink, "warm", "tarn", fixed, sync)
    measure(flink, "warm-dynamic", "tarn", dynamic, sync)
    measure(flink, "warm", "tarn async", fixed, ASYNC)


def on_s3(flink: Any) -> None:
    never_warm = {"lookup.cache-max-disk-size": "0", "lookup.cache-max-memory-size": "0"}
    measure(flink, "cold-s3", "tarn", "s3://bench/t", never_warm)
    measure(flink, "cold-s3", "tarn async", "s3://bench/t", never_warm | ASYNC)
    measure(flink, "cold-s3", "tarn async unordered", "s3://bench/t", never_warm | ASYNC)


with servers.minio(rig.fresh("minio")) as minio, delaying_proxy(minio.port, 0.02) as proxy:
    os.environ.update(minio.env)
    env = minio.env | {
        "AWS_ENDPOINT_URL": proxy.endpoint,
        "TARN_CACHE_DIR": str(rig.fresh("cache")),
    }
    env["TARN_S3_CACHE_SIZE"] = "0"
    (folder := rig.fresh("flink")).mkdir()
    with closing(Cluster(folder, [dist.stage_connector()], env, run_long=True)) as cluster:
        if rig.wants("warm"):
            on_disk(Flink(cluster, folder))
        if rig.wants("cold-s3"):
            minio.filesystem().create_dir("bench")
            make_table("s3://bench/t", 4)
            on_s3(Flink(cluster, folder / "s3"))
