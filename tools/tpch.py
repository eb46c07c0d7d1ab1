"""TPC-H's tables as plain Parquet and as Tarn's, and DuckDB over each. For peers.iceberg_python().

`tpch.py FOLDER SCALE` checks that all 22 queries give the same rows in every way.
"""

import math
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import tarn
from peers import offline_duckdb

KEYS = {
    "region": ["r_regionkey"],
    "nation": ["n_nationkey"],
    "supplier": ["s_suppkey"],
    "customer": ["c_custkey"],
    "part": ["p_partkey"],
    "partsupp": ["ps_partkey", "ps_suppkey"],
    "orders": ["o_orderkey"],
    "lineitem": ["l_orderkey", "l_linenumber"],
}
# What an update adds 1 to.
AMOUNTS = {
    "supplier": "s_acctbal",
    "customer": "c_acctbal",
    "part": "p_retailprice",
    "partsupp": "ps_supplycost",
    "orders": "o_totalprice",
    "lineitem": "l_extendedprice",
}


def queries() -> dict[int, str]:
    return dict(offline_duckdb("tpch").sql("FROM tpch_queries()").fetchall())


def generate(folder: Path, scale: float) -> None:
    """NAME.parquet, and the compacted table NAME."""
    db = offline_duckdb("tpch")
    db.execute(f"CALL dbgen(sf = {scale})")
    for name, key in KEYS.items():
        db.execute(f"COPY {name} TO '{folder}/{name}.parquet'")
        file = folder / f"{name}.parquet"
        tarn.import_files(folder / name, file, key, options={"tarn.iceberg": True})
        tarn.open(folder / name).compact()


def update(folder: Path) -> None:
    """Changes a scattered 1 % of the rows in both, and compacts nothing."""
    db = offline_duckdb()
    for name, amount in AMOUNTS.items():
        file, chosen = folder / f"{name}.parquet", f"hash({', '.join(KEYS[name])}) % 100 = 0"
        changed = f"(CASE WHEN {chosen} THEN {amount} + 1 ELSE {amount} END)::DECIMAL(15, 2)"
        db.execute(f"COPY (SELECT * REPLACE ({changed} AS {amount}) FROM '{file}') TO '{file}'")
        table = tarn.open(folder / name)
        table.upsert(db.sql(f"FROM '{file}' WHERE {chosen}"))
        table.wait_for_upkeep()


def connect(folder: Path, way: str) -> Any:
    """A DuckDB that has the tables by their names, as `parquet`, `dataset` or `iceberg`."""
    db = offline_duckdb("avro", "iceberg")
    for name in KEYS:
        if way == "dataset":
            db.register(name, tarn.open(folder / name).dataset())
        elif way == "iceberg":
            db.execute(f"CREATE VIEW {name} AS FROM iceberg_scan('{folder / name}')")
        else:
            db.execute(f"CREATE VIEW {name} AS FROM '{folder / name}.parquet'")
    return db


def check_same(what: str, found: Sequence[Iterable[Any]], wanted: Sequence[Iterable[Any]]) -> None:
    """Averages may differ in their last digits."""

    def close(one: Any, other: Any) -> bool:
        return bool(one == other) or (isinstance(one, float) and math.isclose(one, other))

    if len(found) != len(wanted) or not all(
        all(map(close, one, other)) for one, other in zip(found, wanted, strict=True)
    ):
        raise AssertionError(f"{what} gives {found[:3]}, and not {wanted[:3]}")


def main(folder: Path, scale: float) -> None:
    generate(folder, scale)
    update(folder)
    plain = connect(folder, "parquet")
    others = {way: connect(folder, way) for way in ("dataset", "iceberg")}
    for number, query in queries().items():
        wanted = plain.sql(query).fetchall()
        for way, db in others.items():
            check_same(f"query {number} through {way}", db.sql(query).fetchall(), wanted)
        print(f"query {number} matches: {len(wanted)} rows")


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
