"""DuckDB, pyiceberg, Polars and Iceberg's Java reader give the rows that Tarn scans.

$TARN_ICEBERG_SEEDS is how many random histories each kind of table gets.
"""

import os
import subprocess
from random import Random

import pyarrow as pa
import pytest

import tarn
from peers import ROOT, iceberg_python

from ..engines import Layout
from ..kinds import KINDS, NESTED, PARTITIONS, PLAIN, SCALARS, Kind, keyed
from ..rows import from_arrow, lines, only, random_value, to_arrow

READERS = ["duckdb", "pyiceberg", "polars", "spark"]
SEEDS = int(os.environ.get("TARN_ICEBERG_SEEDS", "1"))
ICEBERG = {"tarn.iceberg": "true"}


def shown(columns):
    """Without the types that Iceberg lacks, or that Spark does."""
    return {k: v for k, v in columns.items() if k not in ("time", "t0", "t3", "z3", "t9", "z9")}


TYPES = shown(SCALARS) | {"z6": "TIMESTAMP(6) WITH LOCAL TIME ZONE"}
BY = shown(PARTITIONS)
TABLES = {
    "scalars": keyed({"k": "BIGINT"} | TYPES),
    "nested": keyed({"k": "INT"} | NESTED),
    "partitions": keyed(BY | PLAIN, {"bucket": "1"}, [*BY, "k"], BY),
    "append": Kind(Layout(TYPES, [], ["text", "day"], {"bucket": "-1"}), deletes=False),
} | {
    name: KINDS[name]
    for name in (
        *("dynamic-buckets", "thin", "vectors-64", "row-kinds", "first-row", "sequence-field"),
        *("partial-update", "sequence-groups", "aggregates", "aggregates-remove"),
    )
}


def create(path, layout, options):
    schema = to_arrow(layout.columns, []).schema
    settings = layout.options | options
    return tarn.create(path, schema, layout.key, partition_by=layout.partition_by, options=settings)


def assert_same(readers, address, expected, names=READERS, **query):
    for name in names:
        found = readers.read(name, address, **query)
        assert found.column_names == expected.column_names, name
        for place, column in enumerate(expected.schema):
            if pa.types.is_timestamp(column.type):  # Readers name the zone in their own ways.
                found = found.set_column(place, column.name, found[place].cast(column.type))
        # pyiceberg 0.12 gives an empty map for a null one, if its values are rows.
        kept = [it for it in found.column_names if (name, it) != ("pyiceberg", "map")]
        rows = [lines(from_arrow(table.select(kept))) for table in (found, expected)]
        assert rows[0] == rows[1], name


class History:
    """Seeded writes, deletes, schema changes and maintenance."""

    def __init__(self, path, kind, seed, options):
        self.table = create(path, kind.layout, options)
        self.kind, self.random, self.writes = kind, Random(seed), kind.writes(seed)
        self.added = {}  # The columns that it adds, widens, renames and drops.
        self.tags = {}  # With their rows.

    def run(self, steps):
        moves = [self.write] * 5 + [self.delete] * 2 + [self.alter] * 2
        moves += [self.table.compact, self.maintain, self.tag, self.roll_back, self.rescale]
        self.write()
        for _ in range(steps):
            self.random.choice(moves)()
        self.write()
        self.table.wait_for_upkeep()

    def write(self):
        rows = [
            row | {name: random_value(it, self.random, 0.2) for name, it in self.added.items()}
            for row in next(self.writes)
        ]
        self.table.upsert(to_arrow(self.kind.layout.columns | self.added, rows))

    def delete(self):
        layout = self.kind.layout
        if layout.key:
            keys = [only(row, layout.key) for row in next(self.writes)[:3]]
            self.table.delete(to_arrow(only(layout.columns, layout.key), keys))
        else:
            self.table.delete(where=f"i8 > {self.random.randrange(128)}")

    def alter(self):
        new = f"c{self.random.randrange(10**6)}"
        old = self.random.choice([None, *self.added])
        wider = {"SMALLINT": "INT", "INT": "BIGINT", "FLOAT": "DOUBLE"}
        wider["DECIMAL(9, 2)"] = "DECIMAL(18, 2)"
        if old is None:
            self.added[new] = self.random.choice(list(wider))
            self.table.alter(add={new: self.added[new]})
        elif self.added[old] in wider:
            self.added[old] = wider[self.added[old]]
            self.table.alter(widen={old: self.added[old]})
        elif self.random.random() < 0.5:
            self.added[new] = self.added.pop(old)
            self.table.alter(rename={old: new})
        else:
            del self.added[old]
            self.table.alter(drop=old)

    def maintain(self):
        self.table.maintain(full=self.random.random() < 0.5)

    def tag(self):
        name = f"tag{self.table.snapshot}"
        if name not in self.tags:
            self.table.add_tag(name)
            self.tags[name] = self.table.scan(at=name).to_arrow()

    def roll_back(self):
        if self.tags:
            self.table.rollback(self.random.choice(list(self.tags)))

    def rescale(self):
        if self.kind.layout.options["bucket"] != "-1":
            self.table.rescale(self.random.randint(1, 3))


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("name", TABLES)
def test_after_a_random_history(readers, warehouses, name, seed):
    number = list(TABLES).index(name) + seed
    warehouse = warehouses["s3" if number % 4 == 0 else "disk"]
    path, address = warehouse.new_table()
    options = {"snapshot.num-retained.min": 4, "snapshot.num-retained.max": 4}
    if number % 2 == 0:
        options |= {"tarn.offload.path": f"{warehouse.path}-cold", "tarn.offload.after": "0s"}
    history = History(path, TABLES[name], f"{name} {seed}", options | ICEBERG)
    history.run(16)
    table = history.table
    assert table.info()["iceberg_lag_snapshots"] == 0
    assert_same(readers, address, table.scan().to_arrow(), READERS[:3])  # Spark is slow.

    history.tag()
    history.run(8)
    table.maintain(full=True)
    assert_same(readers, address, table.scan().to_arrow())
    tag, rows = history.random.choice(list(history.tags.items()))
    assert_same(readers, address, rows, ["pyiceberg", "spark"], at=tag)
    assert table.check() == []

    if seed > 0 or name == "scalars":  # A purge waits two seconds for readers.
        for tag in history.tags:
            table.remove_tag(tag)
        table.purge()
        assert_same(readers, address, table.scan().to_arrow(), READERS[:2])
        assert table.check() == []


@pytest.mark.parametrize("name", ["scalars", "append", "sequence-field", "aggregates-remove"])
def test_switching_on(readers, disk, name):
    path, address = disk.new_table()
    history = History(path, TABLES[name], name, {"write-only": True})
    history.run(8)
    table = history.table
    before, snapshot = table.scan().to_arrow(), table.snapshot
    table.alter(options=ICEBERG)
    assert lines(from_arrow(table.scan().to_arrow())) == lines(from_arrow(before))
    assert_same(readers, address, before, ["duckdb", "pyiceberg"])
    history.write()
    history.delete()
    assert_same(readers, address, table.scan().to_arrow(), ["duckdb", "pyiceberg"])
    assert lines(from_arrow(table.scan(at=snapshot).to_arrow())) == lines(from_arrow(before))


def test_each_of_a_buckets_files_keeps_its_own_vector(readers, disk):
    path, address = disk.new_table()
    table = tarn.create(path, {"k": "INT"}, "k", options=ICEBERG | {"write-only": True})
    for first in range(0, 40, 10):
        table.upsert({"k": list(range(first, first + 10))})
    for place in range(4):
        table.delete([(11 * file + place) % 40 for file in range(4)])
        assert_same(readers, address, table.scan().to_arrow(), ["duckdb"])


def test_all_of_tpch(tmp_path):
    scale = os.environ.get("TARN_TPCH_SCALE", "0.01")
    command = [iceberg_python(), ROOT / "tools/tpch.py", tmp_path, scale]
    env = os.environ | {"TARN_CACHE_DIR": str(tmp_path / "cache")}
    assert subprocess.check_output(command, env=env, text=True).count("matches") == 22
