"""The command as a whole process, start included."""

import subprocess
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

import rig

ROWS = rig.rows(10_000_000)
FACTS = 100_000

table = rig.compacted_table(ROWS)
keys = rig.random_keys(FACTS, ROWS)


def tarn(*words: str | Path) -> bytes:
    return subprocess.check_output([rig.TARN, *words], stderr=subprocess.DEVNULL)


if rig.wants("get"):
    get = ["get", table.uri, str(keys[0])]
    rig.report("version", "tarn", 1, rig.median_time(lambda: tarn("--version"), 31))
    rig.report(
        "get-cold",
        "tarn",
        1,
        rig.median_time(lambda: tarn(*get), 31, lambda: tarn("cache", "clear", table.uri)),
    )
    tarn("cache", "warm", table.uri)
    rig.report("get-warm", "tarn", 1, rig.median_time(lambda: tarn(*get), 31))

if rig.wants("join"):
    facts = rig.DATA / "facts.parquet"
    pq.write_table(pa.table({"id": keys, "n": range(FACTS)}), facts)
    tarn("cache", "warm", table.uri)
    join = ["join", table.uri, str(facts), "--output", "arrow"]
    columns = ", ".join(table.schema.names[1:])
    # Without the start of a process, which favours DuckDB.
    dimension = f"read_parquet({rig.paths_of(table)})"
    query = f"SELECT f.*, {columns} FROM '{facts}' f LEFT JOIN {dimension} USING (id)"
    ours = pa.ipc.open_stream(tarn(*join)).read_all()
    rig.expect(ours.to_pydict(), pa.table(duckdb.sql(query)).sort_by("n").to_pydict())
    rig.report("join", "tarn", FACTS, rig.median_time(lambda: tarn(*join), 11))
    rig.report("join", "duckdb", FACTS, rig.median_time(lambda: pa.table(duckdb.sql(query)), 5))
