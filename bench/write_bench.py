"""Import, upsert and full compaction, each beside the best that a Python user has."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pyarrow.parquet as pq

import peers
import rig
import tarn
from servers import Words

ROWS = rig.rows(10_000_000)

PYPAIMON = """
import sqlite3, sys, time
import pyarrow.parquet as pq
from pypaimon import CatalogFactory, Schema
catalog = CatalogFactory.create({"warehouse": sys.argv[1]})
catalog.create_database("db", True)
started = time.perf_counter()
rows = pq.read_table(sys.argv[2])
schema = Schema.from_pyarrow_schema(rows.schema, primary_keys=["id"], options={"bucket": "1"})
catalog.create_table("db.t", schema, False)
builder = catalog.get_table("db.t").new_batch_write_builder()
write = builder.new_write()
write.write_arrow(rows.cast(rows.schema.set(0, rows.schema[0].with_nullable(False))))
builder.new_commit().commit(write.prepare_commit())
print(time.perf_counter() - started)
"""


def importing(case: str, count: int, *flags: str) -> None:
    file, peak = rig.shuffled_parquet(count), []
    command: Words = [rig.TARN, "import", rig.DATA / "imported", file, "--key", "id", "--quiet"]
    seconds = rig.median_time(
        lambda: peak.append(rig.run(*command, *flags)), before=lambda: rig.fresh("imported")
    )
    rig.expect(tarn.open(rig.DATA / "imported").count(), count)
    rig.report(case, "tarn", count, seconds, peak_mb=max(peak))
    form = "COMPRESSION zstd, COMPRESSION_LEVEL 1"
    sort = f"COPY (FROM '{file}' ORDER BY id) TO '{rig.DATA}/sorted.parquet' ({form})"
    rig.report(case, "duckdb", count, rig.median_time(lambda: duckdb.sql(sort)))


def importing_by_pypaimon(case: str, count: int) -> None:
    command: Words = [
        peers.pypaimon_python(),
        "-I",
        "-c",
        PYPAIMON,
        rig.fresh("pypaimon"),
        rig.shuffled_parquet(count),
    ]
    rig.report(case, "pypaimon", count, float(subprocess.check_output(command)))
    rig.expect(tarn.open(rig.DATA / "pypaimon/db.db/t").count(), count)


def upserting() -> None:
    peers.use_deltalake()
    import deltalake

    changes = rig.generated(ROWS, version=1, step=100)
    table = tarn.open(shutil.copytree(rig.compacted_table(ROWS).uri, rig.fresh("upserted")))
    rig.report(
        "upsert-1-percent", "tarn", len(changes), rig.median_time(lambda: table.upsert(changes))
    )
    rig.expect(table.lookup(changes["id"])["note"], changes["note"])

    deltalake.write_deltalake(rig.fresh("delta"), pq.read_table(rig.shuffled_parquet(ROWS)))

    def merge() -> None:
        merger = deltalake.DeltaTable(rig.DATA / "delta").merge(
            changes, "t.id = s.id", source_alias="s", target_alias="t"
        )
        done = merger.when_matched_update_all().when_not_matched_insert_all().execute()
        rig.expect(done["num_target_rows_updated"], len(changes))

    rig.report("upsert-1-percent", "delta-rs", len(changes), rig.median_time(merge))


def compacting() -> None:
    source, copy = rig.overlapping_table(ROWS), rig.DATA / "compacted"
    seconds = rig.median_time(
        lambda: tarn.open(copy).compact(),
        before=lambda: shutil.copytree(source.uri, rig.fresh("compacted")),
    )
    rig.expect(tarn.open(copy).info()["stored_rows"], ROWS // 2)
    rig.report("full-compaction", "tarn", ROWS, seconds)

    def rewrite(number: int, path: str) -> None:
        file = pq.ParquetFile(path)
        options = {
            "compression": "zstd",
            "compression_level": 1,
            "use_dictionary": ["category", "day"],
        }
        with pq.ParquetWriter(
            rig.DATA / f"rewritten-{number}", file.schema_arrow, **options
        ) as out:
            for batch in file.iter_batches(1 << 18, use_threads=False):
                out.write_batch(batch)

    paths = rig.paths_of(source)
    with ThreadPoolExecutor(rig.THREADS) as pool:
        seconds = rig.median_time(lambda: list(pool.map(rewrite, range(len(paths)), paths)))
    rig.report("full-compaction", "read-and-rewrite", ROWS, seconds)


if rig.wants("import-shuffled"):
    importing("import-shuffled", ROWS)
if rig.wants("import-unspilled"):
    importing("import-unspilled", ROWS, "-owrite-buffer-size=4gb")
if rig.wants("import-tenth"):
    importing("import-tenth", ROWS // 10)
    importing_by_pypaimon("import-tenth", ROWS // 10)
if rig.wants("upsert-1-percent"):
    upserting()
if rig.wants("full-compaction"):
    compacting()
