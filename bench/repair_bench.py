"""Deleting and updating 0.1 % of the rows by key range, and dropping a partition."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
import pyarrow.parquet as pq

import peers
import rig
import tarn

peers.use_deltalake()
import deltalake  # noqa: E402

ROWS = rig.rows(10_000_000)
FIRST = 1 << 62  # The keys are spread evenly below twice that.
RANGE = f"id BETWEEN {FIRST} AND {FIRST + FIRST // 500}"
PARTITION = "part = 3"


def count(where: str) -> int:
    query = f"SELECT count(*) FROM {with_partitions()} WHERE {where}"
    return int(duckdb.sql(query).fetchall()[0][0])


def with_partitions() -> str:
    return f"(SELECT *, (id % 10)::INT AS part FROM '{rig.shuffled_parquet(ROWS)}')"


def made_once(name: str, make: Callable[[Path], object]) -> Path:
    path = rig.DATA / f"{name}-{ROWS}"
    if not path.exists():
        make(rig.fresh("new"))
        (rig.DATA / "new").rename(path)
    return path


def measure(
    case: str,
    system: str,
    source: str | Path,
    where: str,
    change: Callable[[Path], int],
    *words: str,
) -> None:
    """Times `change` on fresh copies, from opening on. `words` are the same as a command."""
    copy, wanted = rig.DATA / "repaired", count(where)

    def copy_afresh() -> None:
        shutil.copytree(source, rig.fresh(copy.name))

    seconds = rig.median_time(lambda: rig.expect(change(copy), wanted), before=copy_afresh)
    extra: dict[str, Any] = {}
    if words:
        copy_afresh()
        extra["peak_mb"] = rig.run(
            rig.TARN, words[0], copy, *words[1:], "--where", where, "--quiet"
        )
    rig.report(case, system, wanted, seconds, **extra)


def delta_tables() -> dict[str, Path]:
    """As the rows arrive, and sorted by key, which lets delta-rs skip files as Tarn does."""

    def write(path: Path, in_order: bool) -> None:
        rows = pq.read_table(rig.shuffled_parquet(ROWS))
        deltalake.write_deltalake(path, rows.sort_by("id") if in_order else rows)

    return {
        "delta-rs": made_once("delta", lambda path: write(path, False)),
        "delta-rs-sorted": made_once("delta-sorted", lambda path: write(path, True)),
    }


def deleting(case: str, where: str, ours: str | Path, theirs: dict[str, Path]) -> None:
    def by_tarn(path: Path) -> int:
        return int(tarn.open(path).delete(where=where)["deleted"])

    def by_delta(path: Path) -> int:
        table = deltalake.DeltaTable(path)
        table.delete(where)
        return ROWS - int(table.count())

    measure(case, "tarn", ours, where, by_tarn, "delete")
    for system, source in theirs.items():
        measure(case, system, source, where, by_delta)


def updating(case: str, where: str, theirs: dict[str, Path]) -> None:
    def by_tarn(path: Path) -> int:
        return int(tarn.open(path).update({"quantity": -1}, where)["updated"])

    def by_delta(path: Path) -> int:
        done = deltalake.DeltaTable(path).update({"quantity": "-1"}, predicate=where)
        return int(done["num_updated_rows"])

    source = rig.compacted_table(ROWS).uri
    measure(case, "tarn", source, where, by_tarn, "update", "--set", "quantity=-1")
    for system, path in theirs.items():
        measure(case, system, path, where, by_delta)


def dropping() -> None:
    def rows() -> Any:
        return duckdb.sql(f"FROM {with_partitions()}")

    def write_ours(path: Path) -> None:
        tarn.create(path, rows().limit(1), ["part", "id"], partition_by="part").upsert(rows())

    theirs = made_once(
        "delta-parts", lambda path: deltalake.write_deltalake(path, rows(), partition_by=["part"])
    )
    deleting("drop-partition", PARTITION, made_once("parts", write_ours), {"delta-rs": theirs})


if rig.wants("delete-key-range"):
    deleting("delete-key-range", RANGE, rig.compacted_table(ROWS).uri, delta_tables())
if rig.wants("update-key-range"):
    updating("update-key-range", RANGE, delta_tables())
if rig.wants("update-every-row"):  # For its peak memory.
    updating("update-every-row", "quantity >= 0", {})
if rig.wants("drop-partition"):
    dropping()
