"""What `tarn.iceberg` adds to a small commit, in a table of few files and in one of many."""

import statistics
import subprocess
import time
from random import Random

import duckdb
import pyarrow as pa

import rig
import tarn

ROWS_PER_FILE = 10
COMMITS = 150  # More than the metadata lists.
SCHEMA = pa.schema({"part": pa.int64(), "id": pa.int64(), "value": pa.int64()})


def compare(files: int) -> None:
    """Each commit replaces one row of a random partition, which has one file."""
    plain, shown = rig.fresh("vectors"), rig.fresh("iceberg")
    options = {"deletion-vectors.enabled": True}
    rows = f"SELECT range // {ROWS_PER_FILE} AS part, range % {ROWS_PER_FILE} AS id, 0 AS value"
    table = tarn.create(plain, SCHEMA, ["part", "id"], partition_by="part", options=options)
    table.upsert(duckdb.sql(f"{rows} FROM range({files * ROWS_PER_FILE})"))
    table.wait_for_upkeep()
    subprocess.run(["cp", "--archive", "--link", plain, shown], check=True)
    tables = {"vectors": tarn.open(plain), "iceberg": tarn.open(shown)}
    switch = rig.median_time(lambda: tables["iceberg"].alter(options={"tarn.iceberg": True}), 1)

    random = Random(1)
    times: dict[str, list[float]] = {system: [] for system in tables}
    for value in range(COMMITS):
        row = pa.table([[random.randrange(files)], [value % ROWS_PER_FILE], [value]], SCHEMA)
        for system, table in tables.items():
            started = time.perf_counter()
            table.upsert(row)
            times[system].append(time.perf_counter() - started)
            table.wait_for_upkeep()
    rig.expect(tables["iceberg"].info()["iceberg_lag_snapshots"], 0)
    base, seconds = (statistics.median(times[system]) for system in tables)
    rig.report(f"{files}-files", "vectors", 1, base)
    rig.report(f"{files}-files", "iceberg", 1, seconds, ratio=seconds / base, switch_seconds=switch)


for count in (100, rig.rows(100_000)):
    if rig.wants(f"{count}-files"):
        compare(count)
