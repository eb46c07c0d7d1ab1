"""Scans of all columns, beside DuckDB and a plain read of the same Parquet files."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

import rig
import tarn

ROWS = rig.rows(10_000_000)


def count(batches: Iterable[pa.RecordBatch]) -> int:
    return sum(map(len, batches))


def measure(case: str, system: str, read: Callable[[], int], expected: int) -> None:
    rig.report(case, system, ROWS, rig.median_time(lambda: rig.expect(read(), expected), repeats=5))


def compare(case: str, table: tarn.Table, live: int, clause: str) -> None:
    paths, columns = rig.paths_of(table), table.schema.names
    query = f"SELECT {', '.join(columns)} FROM read_parquet({paths}) {clause}"

    def read_file(path: str | Path) -> int:
        return count(pq.ParquetFile(path).iter_batches(columns=columns, use_threads=False))

    def rewritten(number: int, path: str) -> Path:
        """With pyarrow's large pages, which it reads faster than Tarn's small ones."""
        copy = rig.fresh(f"large-pages-{number}.parquet")
        rows = pq.read_table(path, columns=columns)
        pq.write_table(rows, copy, compression="zstd", use_dictionary=["category", "day"])
        return copy

    measure(case, "tarn", lambda: count(table.scan()), live)
    measure(
        case, "duckdb", lambda: count(pa.RecordBatchReader.from_stream(duckdb.sql(query))), live
    )
    with ThreadPoolExecutor(rig.THREADS) as pool:
        measure(case, "plain-read", lambda: sum(pool.map(read_file, paths)), ROWS)
        copies = [rewritten(*file) for file in enumerate(paths)]
        measure(case, "plain-read-large-pages", lambda: sum(pool.map(read_file, copies)), ROWS)


duckdb.sql("SET preserve_insertion_order = false")
if rig.wants("merged-4-runs"):
    newest = "QUALIFY row_number() OVER (PARTITION BY id ORDER BY _SEQUENCE_NUMBER DESC) = 1"
    compare("merged-4-runs", rig.overlapping_table(ROWS), ROWS // 2, newest)
if rig.wants("compacted"):
    compare("compacted", rig.compacted_table(ROWS), ROWS, "")
