"""What Iceberg's readers see of pruning, history, moved tables and other engines' commits."""

import json
import shutil
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow as pa
import pytest

import tarn
from servers import TarnServer, request

from ..engines import Layout
from .test_readers import ICEBERG, READERS, assert_same

SALES = {"day": "STRING", "id": "BIGINT", "price": "DOUBLE", "note": "STRING"}


def sales(path, **options):
    """Two partitions, each with a file of low ids and one of high ids."""
    table = tarn.create(path, SALES, ["day", "id"], partition_by="day", options=ICEBERG | options)
    for first in (0, 100):
        ids = [first, first + 1] * 2
        prices = [1.0, float("nan") if first else 2.0, None, 4.0]
        notes = [f"{number:03} and then far more than sixteen characters" for number in ids]
        table.upsert(
            {"day": ["mon", "mon", "tue", "tue"], "id": ids, "price": prices, "note": notes}
        )
    table.wait_for_upkeep()
    return table


def current(table):
    return table.info()["iceberg_metadata"]


@pytest.mark.parametrize(
    ("where", "files"),
    [
        ("day = 'mon'", 2),
        ("id >= 100", 2),
        ("day = 'tue' AND id = 1", 1),
        ("note = '101 and then far more than sixteen characters'", 2),
        ("price IS NULL", 2),
        ("price < 1.5", 2),
    ],
)
def test_partitions_and_statistics_prune(readers, disk, where, files):
    path, address = disk.new_table()
    table = sales(path)
    assert len(readers["pyiceberg"]("plan", address)) == 4
    assert len(readers["pyiceberg"]("plan", address, where=where)) == files
    assert_same(readers, address, table.scan(where).to_arrow(), where=where)


def test_statistics_do_not_hide_nan(readers, disk):
    path, address = disk.new_table()
    rows = sales(path).scan("id = 101 AND day = 'mon'").to_arrow()
    planned = readers["pyiceberg"]("plan", address, where="price IS NAN AND day = 'mon'")
    assert len(planned) == 1
    assert_same(readers, address, rows, ["duckdb", "spark"], where="isnan(price)")


def test_time_travel_and_reading_without_a_catalog(readers, disk):
    path, address = disk.new_table()
    table = sales(path)
    then, rows = table.snapshot, table.scan().to_arrow()
    table.delete(where="id = 1")
    assert_same(readers, address, rows, at=then)
    assert_same(readers, current(table), table.scan().to_arrow(), READERS[:3])
    assert_same(readers, path, table.scan().to_arrow(), READERS[:3])


def test_a_copy_and_a_renamed_table_stand_alone(readers, disk):
    (path, _), (copy, copy_address), (moved, moved_address) = (disk.new_table() for _ in range(3))
    table = sales(path)
    table.delete([("mon", 0)])
    table.wait_for_upkeep()
    rows = table.scan().to_arrow()
    tarn.copy(path, copy)
    tarn.rename(path, moved)
    assert_same(readers, moved_address, rows, ["duckdb"])
    tarn.drop(moved)
    assert not Path(moved).exists()
    assert_same(readers, copy_address, rows, ["duckdb"])


def test_a_purge_erases_values_from_the_metadata(readers, disk):
    import fastavro

    path, address = disk.new_table()
    table = sales(path)

    def metadata():
        found = []
        for file in Path(path, "metadata").glob("*.avro"):
            with file.open("rb") as stream:
                found += fastavro.reader(stream)
        return repr(found)

    table.delete(where="id = 101")
    assert "101 and then" in metadata()
    table.purge()
    assert "101 and then" not in metadata()
    assert_same(readers, address, table.scan().to_arrow(), ["duckdb"])


def test_switching_off_removes_the_metadata_and_spares_a_users_folder(disk):
    path, _ = disk.new_table()
    sales(path).alter(options={"tarn.iceberg": False})
    assert not Path(path, "metadata").exists()

    path, _ = disk.new_table()
    tarn.create(path, SALES, options={"tarn.iceberg": False})
    Path(path, "metadata").mkdir()
    Path(path, "metadata/mine.txt").touch()
    tarn.drop(path)
    assert Path(path, "metadata/mine.txt").exists()


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"at": "TIME"}, {}, "column 'at'"),
        ({"m": pa.map_(pa.list_(pa.int32()), pa.int32())}, {}, "column 'm'"),
        ({}, {"file.format": "orc"}, "file.format=orc"),
        ({}, {"changelog-producer": "full-compaction"}, "full-compaction"),
        ({}, {"deletion-vectors.enabled": False}, "deletion-vectors.enabled"),
    ],
)
def test_what_cannot_be_shown_is_refused_by_name(disk, columns, options, message):
    with pytest.raises(tarn.TarnError, match=message):
        tarn.create(disk.new_table()[0], {"id": "INT"} | columns, "id", options=ICEBERG | options)


def test_files_that_iceberg_would_misread_are_rewritten(readers, disk):
    path, address = disk.new_table()
    columns = {"id": "INT", "at": "TIMESTAMP(3)", "n": "INT"}
    table = tarn.create(path, columns, "id", options={"file.format": "orc"})
    table.upsert({"id": 1, "at": datetime(2024, 5, 14, 1, 2, 3, 4000), "n": 7})
    with pytest.raises(tarn.UnsupportedError, match="'at'.*precision of 6"):
        table.alter(options=ICEBERG | {"file.format": "parquet"})
    table.alter(widen={"at": "TIMESTAMP(6)"}, options=ICEBERG | {"file.format": "parquet"})
    assert_same(readers, address, table.scan().to_arrow())

    with pytest.raises(tarn.UnsupportedError, match="'n'.*tarn.iceberg=false"):
        table.alter(widen={"n": "DECIMAL(20, 2)"})
    table.alter(widen={"n": "DECIMAL(20, 2)"}, options={"tarn.iceberg": False})
    table.alter(options=ICEBERG)
    assert_same(readers, address, table.scan().to_arrow())


def test_nanoseconds(readers, disk):
    path, address = disk.new_table()
    rows = pa.table(
        {"id": [1, 2], "at": pa.array([-1, 1_715_000_000_123_456_789], "timestamp[ns]")}
    )
    tarn.create(path, rows.schema, "id", options=ICEBERG).upsert(rows)
    assert_same(readers, address, rows, READERS[:3])


def test_paimons_java_reads_the_table_and_its_commits_are_shown(readers, disk, java):
    path, address = disk.new_table()
    java.create(path, Layout({"k": "INT", "v": "STRING"}, ["k"], options={"bucket": "1"}))
    java.write(path, [{"k": k, "v": "old"} for k in range(4)])
    table = tarn.open(path)
    table.alter(options=ICEBERG)
    table.upsert({"k": 0, "v": "tarn"})
    table.wait_for_upkeep()  # It would show Java's commits.
    java.write(path, [{"k": 1, "v": "java"}])
    java.delete(path, [{"k": 2}])
    assert table.info()["iceberg_lag_snapshots"] > 0
    table.maintain()
    rows = [{"k": 0, "v": "tarn"}, {"k": 1, "v": "java"}, {"k": 3, "v": "old"}]
    assert sorted(java.read(path), key=repr) == rows
    assert_same(readers, address, pa.Table.from_pylist(rows))


def test_files_without_field_ids_outlive_changes_of_names(readers, disk, pypaimon):
    path, address = disk.new_table()
    table = tarn.create(path, {"k": "INT", "v": "STRING", "x": "INT"}, options=ICEBERG)
    pypaimon.write(path, [{"k": 1, "v": "first", "x": 1}])
    table.maintain()
    table.add_tag("then")
    then = table.scan().to_arrow()
    table.alter(rename={"v": "w"}, drop="x")
    table.alter(add={"v": "STRING"})
    assert_same(readers, address, table.scan().to_arrow())
    assert_same(readers, address, then, ["pyiceberg", "spark"], at="then")

    pypaimon.write(path, [{"k": 2, "w": "second", "v": "new"}])  # No mapping fits both files.
    table.maintain()
    assert table.info()["iceberg_lag_snapshots"] == 0
    assert_same(readers, address, table.scan().to_arrow())


def test_another_engines_slow_clock_does_not_shut_java_out(readers, disk):
    path, address = disk.new_table()
    table = tarn.create(path, {"k": "INT"}, options=ICEBERG)
    table.upsert({"k": 1})
    table.wait_for_upkeep()
    first = json.loads(Path(path, "snapshot/snapshot-1").read_text())
    # The second commit is left unpublished, as another engine's would be.
    Path(path, "metadata").rename(Path(path, "behind"))
    table.upsert({"k": 2})
    table.wait_for_upkeep()
    shutil.rmtree(Path(path, "metadata"))
    Path(path, "behind").rename(Path(path, "metadata"))
    file = Path(path, "snapshot/snapshot-2")
    late = json.loads(file.read_text()) | {"timeMillis": first["timeMillis"] - 600_000}
    file.write_text(json.dumps(late))
    tarn.open(path).maintain()
    assert_same(readers, address, pa.table({"k": pa.array([1, 2], pa.int32())}), ["spark"])


def test_writers_may_reach_a_table_by_different_paths(readers, disk, tmp_path):
    path, address = disk.new_table()
    table = sales(path)
    before = json.loads(Path(current(table)).read_text())
    (tmp_path / "link").symlink_to(path)
    linked = tarn.open(tmp_path / "link")
    assert linked.info()["iceberg_lag_snapshots"] == 0
    linked.upsert({"day": "mon", "id": 0, "price": 9.0, "note": "linked"})
    linked.maintain(full=True)
    (tmp_path / "link").unlink()

    after = json.loads(Path(current(table)).read_text())
    assert after["table-uuid"] == before["table-uuid"]
    assert after["snapshots"][0] == before["snapshots"][0]
    assert_same(readers, address, table.scan().to_arrow(), ["duckdb"])


def test_the_catalog_lists_what_it_can_show_and_only_reads(readers, module_tarn, tmp_path):
    sales(tmp_path / "top")
    sales(tmp_path / "shop.db/a b+c")
    tarn.create(tmp_path / "shop.db/plain", SALES)
    server = TarnServer(module_tarn.command, tmp_path, env=module_tarn.env)
    try:
        uri = f"http://127.0.0.1:{server.http}/iceberg"
        assert sorted(readers["pyiceberg"]("names", uri)) == ["default.top", "shop.a b+c"]
        assert len(readers.read("pyiceberg", f"{uri}#shop.a b+c")) == 8

        def refusal(path, body=None):
            status, reply = request(server.http, f"{urlsplit(uri).path}/v1/{path}", body)
            return status, json.loads(reply)["error"]["type"]

        assert refusal("namespaces/shop/tables/plain") == (404, "NoSuchTableException")
        assert refusal("namespaces/none/tables") == (404, "NoSuchNamespaceException")
        assert refusal("namespaces/shop/tables/..%2Ftop")[0] == 400
        assert refusal("namespaces?colour=red")[0] == 400
        assert refusal("namespaces/default/tables/top", b"{}") == (403, "ForbiddenException")
    finally:
        server.close()
