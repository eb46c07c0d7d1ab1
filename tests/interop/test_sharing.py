"""Tarn beside other engines' batch writers and readers. flink/ has those beside a running job."""

import json

import pyarrow as pa
from pyarrow import feather, parquet

from .engines import Layout

COLUMNS = {"k": "INT", "v": "STRING"}


def test_a_tie_with_pypaimon_has_one_winner_everywhere(tarn, ours, pypaimon, tmp_path):
    table = tmp_path / "default.db" / "t"
    ours.create(table, Layout(COLUMNS, ["k"], options={"write-only": "true"}))
    ours.write(table, [{"k": 1, "v": "first"}])
    feather.write_feather(
        pa.table({"k": pa.array([9], pa.int32()), "v": ["pypaimon"]}), pypaimon.file
    )
    pypaimon.run("buffer", table, rows=pypaimon.file)
    ours.write(table, [{"k": 9, "v": "tarn"}])
    pypaimon.run("commit", table, rows=None)
    stored = [
        row
        for file in tarn.rows("files", table)
        for row in parquet.read_table(table / "bucket-0" / file["name"]).to_pylist()
    ]
    numbers = [row["_SEQUENCE_NUMBER"] for row in stored if row["k"] == 9]
    assert numbers == [numbers[0]] * 2

    for _ in ("before compaction", "after"):
        changes = tarn.rows("follow", table, "--from", "earliest", "--until-end")
        assert [row["v"] for row in changes if row["k"] == 9] == ["tarn", "pypaimon"]
        assert tarn.rows("scan", table, "--where", "k = 9") == [{"k": 9, "v": "pypaimon"}]
        assert tarn.rows("get", table, "9") == [{"k": 9, "v": "pypaimon"}]
        ours.compact(table)


def test_javas_compacted_full_scan_passes_over_a_partial_compaction(tarn, ours, java, tmp_path):
    table = tmp_path / "t"
    options = {"write-only": "true", "full-compaction.delta-commits": "100"}
    options["num-sorted-run.compaction-trigger"] = "3"
    ours.create(table, Layout(COLUMNS, ["k"], options=options))
    for _ in range(2):
        ours.write(table, [{"k": 1, "v": "full"}])
    ours.compact(table)
    for _ in range(2):
        ours.write(table, [{"k": 1, "v": "partial"}])
    tarn("maintain", table, "--only", "compact")
    latest = (table / "snapshot" / "LATEST").read_text()
    assert (
        json.loads((table / f"snapshot/snapshot-{latest}").read_text())["commitKind"] == "COMPACT"
    )
    assert java.run("read", table, options={"scan.mode": "compacted-full"}) == [
        {"k": 1, "v": "full"}
    ]


def test_either_engine_compacts_a_table_that_is_ordered_by_snapshot(ours, java, tmp_path):
    table = tmp_path / "t"
    options = {"write-only": "true", "sequence.snapshot-ordering": "true"}
    ours.create(table, Layout(COLUMNS, ["k"], options=options))
    expected = {}
    for step, (writer, compactor) in enumerate([(java, java), (ours, java), (java, ours)] * 2):
        rows = [{"k": key, "v": f"step {step}"} for key in range(step * 10, 100)]
        writer.write(table, rows)
        expected |= {row["k"]: row for row in rows}
        if step != 3:
            compactor.compact(table)
        for reader in (ours, java):
            assert sorted(reader.read(table), key=lambda row: row["k"]) == list(expected.values())


def test_rows_that_would_lose_to_pypaimons_numbers_are_refused(tarn, ours, pypaimon, tmp_path):
    table = tmp_path / "default.db" / "t"
    options = {"write-only": "true", "sequence.snapshot-ordering": "true"}
    ours.create(table, Layout(COLUMNS, ["k"], options=options))
    for _ in range(2):
        pypaimon.write(table, [{"k": key, "v": "pypaimon"} for key in range(100)])
    refusal = tarn.error("import", table, "-", stdin="k,v\n1,tarn\n")
    assert "without regard to sequence.snapshot-ordering" in refusal
