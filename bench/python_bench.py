"""Lookups from Python, on the base workload of `tarn-bench lookup`."""

import json
import sqlite3
import subprocess
from collections.abc import Callable

import numpy as np
import pyarrow as pa

import rig
import tarn

ROWS = rig.rows(5_000_000)
BATCH = 4096

lookup = [f"{rig.BUILD}/bin/tarn-bench", "lookup", f"--rows={ROWS}", f"--data={rig.DATA}"]
lines = subprocess.check_output([*lookup, "--case=batch-hit$", "--output=jsonl"]).splitlines()
native = next(m for m in map(json.loads, lines) if (m["system"], m["threads"]) == ("tarn", 1))
rig.report("batch-hit", "tarn-c++", native["per_second"], 1, threads=1)

table = tarn.open(rig.DATA / f"lookup-{ROWS}" / "tarn-base")
table.new_lookup().warm()
stored = table.scan().to_arrow()
picks = np.random.default_rng(1).integers(0, ROWS, 1000 * BATCH)
keys = stored.column(0).take(picks).combine_chunks()
batches = [keys.slice(start, BATCH) for start in range(0, len(keys), BATCH)]
rig.expect(table.lookup(batches[0]).column(1), stored.column(1).take(picks[:BATCH]))


def look_up_batches() -> None:
    rig.expect(sum(table.lookup(batch).column(1).null_count for batch in batches), 0)


rig.report("batch-hit", "tarn", len(keys), rig.median_time(look_up_batches, 7), threads=1)

database = sqlite3.connect(":memory:")
database.execute("CREATE TABLE t (k INTEGER PRIMARY KEY, v TEXT)")
for batch in stored.to_batches():
    database.executemany(
        "INSERT INTO t VALUES (?, ?)", zip(*batch.to_pydict().values(), strict=True)
    )
singles = pa.array(keys[:500_000]).to_pylist()
execute, query = database.cursor().execute, "SELECT k, v FROM t WHERE k = ?"
rig.expect(tuple((table.get(singles[0]) or {}).values()), execute(query, singles[:1]).fetchone())
contenders: dict[str, Callable[[], bool]] = {
    "tarn": lambda: all(table.get(key) for key in singles),
    "sqlite3": lambda: all(execute(query, (key,)).fetchone() for key in singles),
}
for system, get_all in contenders.items():
    rig.expect(get_all(), True)
    rig.report("single-hit", system, len(singles), rig.median_time(get_all), threads=1)
