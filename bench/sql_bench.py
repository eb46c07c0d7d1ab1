"""TPC-H through dataset(), to_polars() and Iceberg, beside the same engine on plain Parquet."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import peers

if sys.prefix != str((python := peers.iceberg_python()).parent.parent):
    os.execv(python, [str(python), *sys.argv])

import polars as pl

import rig
import tarn
import tpch

SCALE = rig.rows(6_000_000) / 6_000_000  # By the rows of lineitem.
QUERIES = {f"q{number}": tpch.queries()[number] for number in (1, 3, 6, 17)}
ONE_KEY = {"order": ("orders", "o_orderkey"), "order-lines": ("lineitem", "l_orderkey")}


def compare(case: str, ways: Mapping[str, Callable[[int], Any]], repeats: int) -> None:
    """The first way is the peer. They take turns, and the first turn is not timed."""
    if not rig.wants(case):
        return
    times: dict[str, list[float]] = {way: [] for way in ways}
    for turn in range(repeats + 1):
        answers = []
        for way, ask in ways.items():
            started = time.perf_counter()
            answers.append(ask(turn))
            times[way].append(time.perf_counter() - started)
            tpch.check_same(f"{case} through {way}", answers[-1], answers[0])
        rig.expect(len(answers[0]) > 0, True)
    medians = [statistics.median(seconds[1:]) for seconds in times.values()]
    for way, seconds in zip(ways, medians, strict=True):
        rig.report(case, way, 1, seconds, ratio=seconds / medians[0])


def order_key(turn: int) -> int:
    """One that exists: of each 32 numbers, the first 8 are keys."""
    return (turn + 1) * 7919 % int(180_000 * SCALE) * 32 + 1


def ask_sql(db: Any, query: str, turn: int) -> Any:
    return db.sql(query.replace("$KEY", str(order_key(turn)))).fetchall()


def ask_polars(frame: pl.LazyFrame, column: str, turn: int) -> Any:
    return frame.filter(pl.col(column) == order_key(turn)).collect().rows()


def compare_sql(prefix: str, way: str, queries: Mapping[str, str], repeats: int) -> None:
    engines = {name: tpch.connect(FOLDER, name) for name in ("parquet", way)}
    for case, query in queries.items():
        ways = {name: partial(ask_sql, db, query) for name, db in engines.items()}
        compare(f"{prefix}-{case}", ways, repeats)


FOLDER = rig.fresh("tpch")
FOLDER.mkdir()
tpch.generate(FOLDER, SCALE)
by_key = {case: f"FROM {name} WHERE {key} = $KEY" for case, (name, key) in ONE_KEY.items()}
compare_sql("duckdb", "dataset", by_key, 21)
for case, (name, key) in ONE_KEY.items():
    frames = {
        "parquet": pl.scan_parquet(FOLDER / f"{name}.parquet"),
        "to_polars": tarn.open(FOLDER / name).to_polars(),
    }
    compare(f"polars-{case}", {way: partial(ask_polars, it, key) for way, it in frames.items()}, 21)
compare_sql("duckdb", "dataset", QUERIES, 5)
tpch.update(FOLDER)
compare_sql("updated", "iceberg", QUERIES, 5)
