"""Flink and Tarn take turns on tables whose key lacks the partition column."""

import pytest

from .cluster import with_options


@pytest.mark.parametrize(
    "options",
    [
        {"dynamic-bucket.target-row-num": "2"},
        {"deletion-vectors.enabled": "true"},
        {"merge-engine": "partial-update"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_rows_move_whoever_writes_them(flink, tarn, tmp_path, options):
    sql, table, rows = flink.batch({"warehouse": tmp_path}).sql, "default.db/t", {}
    sql(f"""CREATE TABLE t (id INT, d STRING, v STRING, PRIMARY KEY (id) NOT ENFORCED)
            PARTITIONED BY (d) {with_options({"bucket": "-1", **options})}""")

    def expect(written):
        for key, day, value in written:
            stays = "merge-engine" in options and key in rows
            rows[key] = (key, rows[key][1] if stays else day, value)
        expected = sorted(rows.values())
        assert sorted(tuple(row.values()) for row in tarn.rows("scan", table)) == expected
        assert [tuple(row.values()) for row in tarn.rows("get", table, *sorted(rows))] == expected
        tarn("check", table)

    def by_flink(*written):
        sql(f"INSERT INTO t VALUES {', '.join(map(str, written))}")
        expect(written)

    def by_tarn(*written):
        lines = "".join(f"{key},{day},{value}\n" for key, day, value in written)
        tarn("import", table, "-", stdin=f"id,d,v\n{lines}")
        expect(written)
        assert sorted(sql("SELECT * FROM t")) == sorted(rows.values())

    by_flink((1, "mon", "a"), (2, "mon", "a"), (3, "mon", "a"), (4, "tue", "a"))
    by_flink((1, "tue", "b"), (4, "mon", "b"))
    by_tarn((1, "mon", "c"), (2, "wed", "c"), (3, "mon", "c"), (5, "tue", "c"))
    by_flink((2, "mon", "d"), (5, "tue", "d"), (1, "wed", "d"))
    tarn("compact", table)
    tarn("maintain", table, "--full")
    by_flink((3, "tue", "e"))
    by_tarn((3, "wed", "f"))

    copy = {}
    for change in tarn.rows("follow", table, "--from", "earliest", "--until-end"):
        row = (change["id"], change["d"], change["v"])
        if change["_op"] == "-D":
            copy.pop(row[0], None)
        else:
            copy[row[0]] = row
    assert copy == rows


def test_flink_takes_a_table_that_an_import_made(flink, tarn, tmp_path):
    flags = ["--key", "id", "--partition-by", "d"]
    tarn("import", "default.db/t", "-", *flags, stdin="id,d\n1,mon\n2,mon\n1,tue\n")
    sql = flink.batch({"warehouse": tmp_path}).sql
    sql("INSERT INTO t VALUES (2, 'wed')")
    assert sorted(sql("SELECT * FROM t")) == [(1, "tue"), (2, "wed")]
    assert tarn.rows("get", "default.db/t", 2) == [{"id": 2, "d": "wed"}]
