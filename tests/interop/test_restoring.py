"""Java on a table that Tarn has rolled back, rescaled, purged or copied."""

import pytest

from .kinds import KINDS
from .rows import lines, only


@pytest.mark.parametrize(
    "name", ["partitions", "vectors", "vectors-orc-dynamic", "aggregates", "append-buckets"]
)
def test_java_reads_and_writes_after_each_operation(name, java, ours, tmp_path):
    kind, table = KINDS[name], tmp_path / "t"
    writes = kind.writes(1)

    def assert_java_reads(rows, where=table):
        assert lines(java.read(where)) == lines(ours.read(where)) == lines(rows)

    def both_write(where=table):
        for engine in (java, ours):
            engine.write(where, next(writes))
        rows = java.read(where)
        keys = [only(row, kind.layout.key) for row in rows]
        assert not kind.layout.key or len(set(lines(keys))) == len(rows)
        assert_java_reads(rows, where)
        return rows

    ours.create(table, kind.layout)
    good = both_write()
    snapshot = ours.run.rows("log", table)[-1]["snapshot"]
    both_write()
    ours.compact(table)
    ours.run("rollback", table, "--to", snapshot)
    assert_java_reads(good)
    java.clean(table)  # It expires the compaction that removed the restored files.
    assert_java_reads(good)
    rows = both_write()

    if kind.layout.options["bucket"] != "-1":
        ours.run("rescale", table, "--buckets", "5")
        assert_java_reads(rows)
        rows = both_write()

    ours.run("copy", table, tmp_path / "copy")
    assert_java_reads(rows, tmp_path / "copy")
    both_write(tmp_path / "copy")

    ours.run("purge", table, "--yes")
    assert_java_reads(rows)
    both_write()
    ours.run("check", table)


def test_java_moves_up_a_file_that_a_rollback_moved_down(java, ours, tmp_path):
    kind, table = KINDS["partial-update"], tmp_path / "t"
    ours.create(table, kind.layout)
    ours.write(table, next(kind.writes(1)))
    rows = ours.read(table)
    ours.compact(table)
    ours.run("rollback", table, "--to", "1")
    assert {file["level"] for file in ours.run.rows("files", table)} == {0}
    java.compact(table)
    assert lines(java.read(table)) == lines(ours.read(table)) == lines(rows)


def test_java_reads_members_that_tarn_added(java, ours, tmp_path):
    kind, table = KINDS["nested"], tmp_path / "t"
    java.create(table, kind.layout)
    java.write(table, next(kind.writes(1)))
    ours.alter(table, add={"row.extra": "INT", "map.extra": "STRING"})
    ours.run("import", table, "-", "--format", "jsonl", stdin='{"k": 0, "row": {"extra": 7}}')
    rows = java.read(table)
    assert {row["row"]["extra"] for row in rows if row["row"]} == {None, 7}
    assert lines(rows) == lines(ours.read(table))
