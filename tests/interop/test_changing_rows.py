"""Paimon's own Java code reads, writes and compacts a table after each way of changing its rows."""

import time

import pytest

from .engines import Layout
from .rows import lines

COLUMNS = {"day": "INT", "k": "INT", "a": "BIGINT", "b": "STRING"}
VECTORS = {"deletion-vectors.enabled": "true"}
KEYED = {
    "plain": {"bucket": "2"},
    "dynamic-lookup": {"bucket": "-1", "changelog-producer": "lookup"},
    "vectors": {"bucket": "2"} | VECTORS,
    "partial-update": {"bucket": "1", "merge-engine": "partial-update"},
    "partial-update-vectors": {"bucket": "1", "merge-engine": "partial-update"} | VECTORS,
}
APPEND = {"append": {"bucket": "-1"}, "append-buckets": {"bucket": "2", "bucket-key": "k"}}


def row(day, k, a, b):
    return {"day": day, "k": k, "a": a, "b": b}


@pytest.mark.parametrize("name", KEYED | APPEND)
def test_java_reads_the_table_after_each_change(name, java, ours, tmp_path):
    table, options = tmp_path / "t", (KEYED | APPEND)[name]
    java.create(table, Layout(COLUMNS, ["day", "k"] if name in KEYED else [], ["day"], options))
    rows = [row(day, k, k, "old") for day in (1, 2, 3) for k in range(8)]
    java.write(table, rows[::2])
    ours.write(table, rows[1::2])
    if name in KEYED:
        java.write(table, rows[::3])

    def after(command, *words, stdin=None):
        ours.run(command, table, *words, stdin=stdin)
        assert lines(java.read(table)) == lines(rows), (command, words)
        assert lines(ours.read(table)) == lines(rows), (command, words)

    rows = [r for r in rows if not 2 <= r["a"] <= 3]
    after("delete", "--where", "a BETWEEN 2 AND 3")
    rows = [r | {"b": None} if r["k"] > 5 else r for r in rows]
    after("update", "--set", "b=NULL", "--where", "k > 5")
    rows = [r for r in rows if r["day"] != 3]
    after("delete", "--where", "day = 3")
    rows = [r for r in rows if r["day"] != 2] + [row(2, 1, 10, "x"), row(2, 20, 11, "y")]
    after("import", "-", "--overwrite", stdin="day,k,a,b\n2,1,10,x\n2,20,11,y\n")
    if name in KEYED:
        rows = [r | {"a": 99} if r["k"] == 20 else r for r in rows]
        after("import", "-", "--patch", stdin="day,k,a\n2,20,99\n")
        rows = [r for r in rows if (r["day"], r["k"]) != (1, 0)]
        after("delete", "1,0")
    if name in KEYED and "merge-engine" not in options:
        rows = [r for r in rows if r["day"] != 1] + [row(1, 4, 4, "synced")]
        after("import", "-", "--sync", "--where", "day = 1", stdin="day,k,a,b\n1,4,4,synced\n")

    late = [row(2, 1, 12, "late"), row(3, 1, 13, "late")]
    java.write(table, late)
    rows = [r for r in rows if name in APPEND or (r["day"], r["k"]) != (2, 1)] + late
    if name in KEYED:
        java.compact(table)
    java.clean(table)
    after("check")


def test_both_expire_the_same_rows(java, ours, tmp_path):
    options = {"bucket": "1", "record-level.expire-time": "1 h", "record-level.time-field": "a"}
    now = int(time.time())
    times = [now - 7200, (now - 7200) * 1000, now, now * 1000, None]
    rows = [row(1, k, at, "b") for k, at in enumerate(times)]
    for name in ("java", "tarn"):
        java.create(tmp_path / name, Layout(COLUMNS, ["k"], [], options))
        ours.write(tmp_path / name, rows)
        ours.write(tmp_path / name, rows)
    java.compact(tmp_path / "java")
    ours.run("maintain", tmp_path / "tarn")
    for name in ("java", "tarn"):
        assert lines(java.read(tmp_path / name)) == lines(rows[2:]), name
