"""Flink and Tarn agree on what a table's options mean."""

from datetime import UTC, datetime, timedelta

import pytest

from .cluster import with_options


def test_flink_goes_on_from_tarns_automatic_tags(flink, tarn, tmp_path):
    # A zone in which it is about noon, so that no day ends during the test.
    offset = timedelta(hours=12 - datetime.now(UTC).hour)
    yesterday = f"{datetime.now(UTC) + offset - timedelta(days=1):%Y-%m-%d}"
    options = {"tag.automatic-creation": "process-time", "tag.default-time-retained": "3 d"}
    options["sink.process-time-zone"] = f"GMT{offset // timedelta(hours=1):+03}:00"
    sql = flink.batch({"warehouse": tmp_path}).sql
    for name in ("ours", "theirs"):
        sql(f"CREATE TABLE {name} (k INT) {with_options(options)}")
    tarn("import", "default.db/ours", "-", stdin="k\n1\n")
    sql("INSERT INTO theirs VALUES (1)")

    sql("INSERT INTO ours VALUES (2)")
    tarn("import", "default.db/theirs", "-", stdin="k\n2\n")
    for name in ("ours", "theirs"):
        tarn("maintain", f"default.db/{name}", "--full")
        tags = sql(f"SELECT tag_name, snapshot_id, time_retained FROM {name}$tags")
        assert tags == [(yesterday, 1, "PT72H")]


def test_both_write_and_clean_under_external_paths(flink, tarn, tmp_path):
    options = {"data-file.external-paths": (tmp_path / "data").as_uri(), "bucket": "1"}
    options |= {"data-file.external-paths.strategy": "round-robin"}
    options |= {"snapshot.num-retained.min": "1", "snapshot.num-retained.max": "1"}
    sql = flink.batch({"warehouse": tmp_path}).sql
    sql(f"CREATE TABLE t (k INT PRIMARY KEY NOT ENFORCED, v STRING) {with_options(options)}")
    sql("INSERT INTO t VALUES (1, 'flink'), (2, 'flink')")
    tarn("import", "default.db/t", "-", stdin="k,v\n2,tarn\n3,tarn\n")
    sql("INSERT INTO t VALUES (3, 'flink')")
    tarn("compact", "default.db/t")
    tarn("maintain", "default.db/t", "--full")
    assert sorted(sql("SELECT * FROM t")) == [(1, "flink"), (2, "tarn"), (3, "flink")]
    assert [file.parent for file in tmp_path.rglob("*.parquet")] == [tmp_path / "data/bucket-0"]


@pytest.mark.parametrize(
    ("key", "options"),
    [
        ("", {"row-tracking.enabled": "true"}),
        ("PRIMARY KEY NOT ENFORCED", {"bucket-function.type": "mod", "bucket": "3"}),
    ],
    ids=["row-tracking", "mod"],
)
def test_a_table_that_tarn_cannot_write_is_still_read(flink, java, tarn, tmp_path, key, options):
    sql = flink.batch({"warehouse": tmp_path}).sql
    sql(f"CREATE TABLE t (k INT {key}, v STRING) {with_options(options)}")
    sql("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    sql("INSERT INTO t VALUES (3, 'c')")
    java.compact(tmp_path / "default.db/t")
    for k, v in enumerate("abc", 1):
        assert tarn.rows("scan", "default.db/t", "--where", f"k = {k}") == [{"k": k, "v": v}]
    tarn("check", "default.db/t")
    refused = tarn("import", "default.db/t", "-", stdin="k,v\n4,d\n", status=None)
    assert refused.returncode != 0
    assert next(iter(options)) in refused.stderr
