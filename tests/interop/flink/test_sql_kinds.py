"""Tables that everyday Flink SQL and Spark SQL make: Tarn takes its turn, and they take theirs.

`make test` runs Flink's cases, and `make test-sql` Spark's too.
"""

import json
import os
import sys

import pytest

from peers import ENV, ROOT, paimon_spark_jars

from ..engines import Driver
from .cluster import with_options

KEEP_ONE = ["-o", "snapshot.num-retained.min=1", "-o", "snapshot.num-retained.max=1"]


@pytest.fixture
def flink_sql(flink, tmp_path):
    """Runs a statement in a warehouse in Tarn's folder, and returns the sorted rows."""
    # A procedure runs its job in a cluster of its own, which must stay on loopback too.
    hosts = ["rest.bind-address", "jobmanager.bind-host", "jobmanager.rpc.address"]
    settings = dict.fromkeys([*hosts, "taskmanager.bind-host", "taskmanager.host"], "127.0.0.1")
    settings |= {"rest.bind-port": "0", "table.dml-sync": "true"}
    session = flink.batch({"warehouse": tmp_path}, settings)
    return lambda statement: sorted(session.sql(statement))


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    if not os.environ.get("TARN_SPARK_SQL"):
        pytest.skip("`make test-sql` runs Spark SQL")
    warehouse = tmp_path_factory.mktemp("warehouse")
    client = [sys.executable, ROOT / "tests/interop/catalog_clients.py", "spark"]
    arguments = [json.dumps({"warehouse": warehouse.as_uri()}), f"{paimon_spark_jars()}/*"]
    env = ENV | {"PYTHONPATH": str(ROOT / "tools")}
    driver = Driver([*client, *arguments, tmp_path_factory.mktemp("spark")], env)
    yield driver, warehouse
    driver.process.communicate()  # At the end of its input it stops, and its JVM with it.


@pytest.fixture
def spark_sql(spark, tmp_path):
    """The same for Spark, whose tests share a warehouse."""
    driver, warehouse = spark
    (warehouse / "default.db").mkdir(exist_ok=True)
    (tmp_path / "default.db").symlink_to(warehouse / "default.db")
    return lambda statement: sorted(map(tuple, driver("sql", statement)))


def tuples(rows):
    return sorted(tuple(row.values()) for row in rows)


def scan(tarn, table, *flags):
    return tuples(tarn.rows("scan", table, *flags))


def write(tarn, table, *rows, flags=()):
    text = "".join(json.dumps(row) + "\n" for row in rows)
    tarn("import", table, "-", "--format", "jsonl", *flags, stdin=text)


def follow(tarn, table, *flags):
    return tarn.rows("follow", table, "--until-end", *flags)


def replay(tarn, table):
    """The rows that a follower has after every change from the first snapshot on."""
    rows = []
    for change in follow(tarn, table, "--diff", "--from", "earliest"):
        row = tuple(value for name, value in change.items() if not name.startswith("_"))
        (rows.remove if change["_op"].startswith("-") else rows.append)(row)
    return sorted(rows)


def maintain(tarn, table):
    """Leaves one snapshot, and only the files that it needs."""
    tarn("alter", table, *KEEP_ONE, "-o", "tarn.orphans.grace=0s")
    tarn("compact", table)
    tarn("maintain", table, "--full")
    tarn("check", table)


def files_in(tarn, folder):
    return sorted(path for path in (tarn.folder / folder).rglob("*") if path.is_file())


GATHERING = {
    "bucket": "1",
    "merge-engine": "aggregation",
    "fields.tags.aggregate-function": "collect",
    "fields.tags.distinct": "true",
    "fields.props.aggregate-function": "merge_map",
    "fields.items.aggregate-function": "nested_update",
    "fields.items.nested-key": "id",
    "fields.items.count-limit": "2",
}


def gather_with(tarn, table, read):
    """The table has ([a], {x: 1, y: 1}, [(1, 10), (2, 20)]). Tarn adds to each."""
    items = [{"id": 3, "n": 30}, {"id": 1, "n": 11}]  # There is no room for the first.
    write(tarn, table, {"k": 1, "tags": ["b", "a"], "props": {"y": 2}, "items": items})
    (row,) = tarn.rows("scan", table)
    assert row["tags"] == ["a", "b"]
    assert dict(row["props"]) == {"x": 1, "y": 2}
    assert tuples(row["items"]) == [(1, 11), (2, 20)]
    assert tarn.rows("get", table, 1) == [row]
    assert replay(tarn, table) == tuples([row])
    assert read() == [(2, 1, 2, 2, 31)]
    maintain(tarn, table)
    assert tarn.rows("scan", table) == [row]


def test_flink_merges_elements(flink_sql, tarn):
    sql, table = flink_sql, "default.db/t"
    sql(f"""CREATE TABLE t (k INT PRIMARY KEY NOT ENFORCED, tags ARRAY<STRING>,
            props MAP<STRING, INT>, items ARRAY<ROW<id INT, n INT>>) {with_options(GATHERING)}""")
    sql("""INSERT INTO t VALUES (1, ARRAY['a'], MAP['x', 1], ARRAY[ROW(1, 10)]),
                                (1, ARRAY['a'], MAP['y', 1], ARRAY[ROW(2, 20)])""")

    def read():
        return sql("""SELECT CARDINALITY(tags), props['x'], props['y'], CARDINALITY(items),
                      items[1].n + items[2].n FROM t""")

    gather_with(tarn, table, read)
    sql("INSERT INTO t VALUES (1, ARRAY['c'], MAP['x', 3], ARRAY[ROW(2, 22)])")
    assert read() == [(3, 3, 2, 2, 33)]
    assert tarn.rows("get", table, 1)[0]["tags"] == ["a", "b", "c"]


def test_spark_merges_elements(spark_sql, tarn):
    sql, table = spark_sql, "default.db/gathered"
    options = with_options(GATHERING | {"primary-key": "k"}).replace("WITH", "TBLPROPERTIES")
    sql(f"""CREATE TABLE gathered (k INT, tags ARRAY<STRING>, props MAP<STRING, INT>,
            items ARRAY<STRUCT<id: INT, n: INT>>) {options}""")
    sql("INSERT INTO gathered VALUES (1, ARRAY('a'), MAP('x', 1), ARRAY(STRUCT(1, 10)))")
    sql("INSERT INTO gathered VALUES (1, ARRAY('a'), MAP('y', 1), ARRAY(STRUCT(2, 20)))")

    def read():
        sql("REFRESH TABLE gathered")
        return sql("""SELECT SIZE(tags), props['x'], props['y'], SIZE(items),
                      items[0].n + items[1].n FROM gathered""")

    gather_with(tarn, table, read)
    sql("INSERT INTO gathered VALUES (1, ARRAY('c'), MAP('x', 3), ARRAY(STRUCT(2, 22)))")
    assert read() == [(3, 3, 2, 2, 33)]
    assert tarn.rows("get", table, 1)[0]["tags"] == ["a", "b", "c"]


def test_flink_has_a_function_that_tarn_lacks(flink_sql, tarn):
    sql, table = flink_sql, "default.db/t"
    sql("""CREATE TABLE t (k INT PRIMARY KEY NOT ENFORCED, n INT, seen BYTES) WITH (
           'bucket' = '1', 'merge-engine' = 'aggregation', 'fields.n.aggregate-function' = 'sum',
           'fields.seen.aggregate-function' = 'rbm32')""")
    sql("INSERT INTO t (k, n) VALUES (1, 1)")
    sql("INSERT INTO t (k, n) VALUES (1, 2)")
    assert scan(tarn, table, "--columns", "k,n") == [(1, 3)]
    assert tarn.rows("get", table, 1, "--columns", "n") == [{"n": 3}]
    for command in (["scan", table], ["get", table, 1], ["compact", table]):
        assert "'rbm32'" in tarn.error(*command)
    assert "'rbm32'" in tarn.error("import", table, "-", stdin="k,n\n2,1\n")
    tarn("alter", table, *KEEP_ONE)
    tarn("maintain", table, "--only", "clean", "--full")
    assert len(tarn.rows("log", table)) == 1
    assert sql("SELECT k, n FROM t") == [(1, 3)]


def test_spark_leaves_several_deletion_vector_files(spark_sql, tarn):
    sql, table = spark_sql, "default.db/marked"
    sql("""CREATE TABLE marked (k INT, v STRING)
           TBLPROPERTIES ('deletion-vectors.enabled' = 'true')""")
    for first in (0, 10, 20, 30):
        sql(f"INSERT INTO marked SELECT CAST(id AS INT), 'new' FROM RANGE({first}, {first + 5})")
    sql("DELETE FROM marked WHERE k = 1")
    sql("UPDATE marked SET v = 'updated' WHERE k = 11")
    sql("""MERGE INTO marked USING (SELECT EXPLODE(ARRAY(21, 99)) AS k) given
           ON marked.k = given.k
           WHEN MATCHED THEN UPDATE SET v = 'merged'
           WHEN NOT MATCHED THEN INSERT (k, v) VALUES (given.k, 'merged')""")

    def assert_agree(count, name="marked"):
        sql(f"REFRESH TABLE {name}")
        rows = sql(f"SELECT * FROM {name}")
        assert len(rows) == count == tarn.count(f"default.db/{name}")
        assert scan(tarn, f"default.db/{name}") == rows
        return rows

    def vector_files():
        return sql("SELECT COUNT(*) FROM `marked$table_indexes`")[0][0]

    assert vector_files() == 3
    assert replay(tarn, table) == assert_agree(20)
    assert tarn.rows("get", table, 11, "--by", "k") == [{"k": 11, "v": "updated"}]
    tarn("tag", "add", table, "three")
    tarn("copy", table, "default.db/copied")
    assert_agree(20, "copied")
    write(tarn, table, {"k": 50, "v": "tarn"})
    tarn("compact", table)
    assert_agree(21)
    tarn("delete", table, "--where", "k = 2")
    tarn("update", table, "--set", "v=tarn", "--where", "k = 31")
    assert_agree(20)
    assert vector_files() == 1
    sql("DELETE FROM marked WHERE k IN (12, 50)")
    assert_agree(18)
    tarn("rollback", table, "--to", "three")
    assert replay(tarn, table) == assert_agree(20)
    assert vector_files() == 3
    tarn("tag", "remove", table, "three")
    tarn("purge", table, "--yes")
    assert vector_files() == 0
    sql("DELETE FROM marked WHERE k = 3")
    maintain(tarn, table)
    assert_agree(19)

    cold = tarn.folder / "cold"
    tarn(
        "alter",
        "default.db/copied",
        "-o",
        f"tarn.offload.path={cold}",
        "-o",
        "tarn.offload.after=0s",
    )
    tarn("maintain", "default.db/copied", "--only", "offload")
    assert list(cold.rglob("*.parquet"))
    sql("REFRESH TABLE copied")
    sql("DELETE FROM copied WHERE k = 3")
    assert_agree(19, "copied")
    tarn("check", "default.db/copied")


def test_flink_sets_a_default(flink_sql, tarn):
    sql, table = flink_sql, "default.db/t"
    sql("CREATE TABLE t (k INT PRIMARY KEY NOT ENFORCED, n INT) WITH ('bucket' = '1')")
    sql("INSERT INTO t (k) VALUES (1)")
    sql("CALL sys.alter_column_default_value('default.t', 'n', '5')")
    write(tarn, table, {"k": 2}, {"k": 3, "n": None}, {"k": 4, "n": 0})
    maintain(tarn, table)
    sql("INSERT INTO t (k) VALUES (5)")
    expected = [(1, None), (2, 5), (3, 5), (4, 0), (5, 5)]
    assert sql("SELECT * FROM t") == scan(tarn, table) == expected


def test_spark_declares_defaults(spark_sql, tarn):
    sql, table = spark_sql, "default.db/filled"
    sql("""CREATE TABLE filled (k INT, s STRING NOT NULL DEFAULT 'new', n INT DEFAULT 5,
           a ARRAY<INT> DEFAULT ARRAY(1, 2), day STRING DEFAULT 'none') PARTITIONED BY (day)""")
    sql("INSERT INTO filled (k, s) VALUES (1, 'new')")
    write(tarn, table, {"k": 2})
    write(tarn, table, {"k": 3, "s": "old", "n": None, "day": None})
    maintain(tarn, table)
    sql("REFRESH TABLE filled")
    sql("INSERT INTO filled (k, s, n) VALUES (4, 'old', NULL)")
    expected = [(k, s, 5, [1, 2], "none") for k, s in enumerate(["new", "new", "old", "old"], 1)]
    assert sql("SELECT * FROM filled") == scan(tarn, table) == expected


POSTPONED = {
    "bucket": "-2",
    "postpone.batch-write-fixed-bucket": "false",
    "postpone.default-bucket-num": "2",
    "snapshot.num-retained.min": "1",
    "tarn.orphans.grace": "0s",
}


def postpone_with(sql, tarn, name, compact, alter):
    table = f"default.db/{name}"

    def assert_shows(rows):
        assert sql(f"SELECT * FROM {name}") == scan(tarn, table) == replay(tarn, table) == rows
        assert tuples(tarn.rows("get", table, 1, 2, 3, 4, status=None)) == rows
        assert tarn.count(table) == len(rows)

    sql(f"INSERT INTO {name} VALUES (1, 'a'), (2, 'a'), (3, 'a')")
    assert scan(tarn, table) == []
    sql(compact)
    sql(f"INSERT INTO {name} VALUES (1, 'b'), (4, 'b')")
    assert_shows([(1, "a"), (2, "a"), (3, "a")])

    before = files_in(tarn, table)
    for command in (
        ["import", table, "-"],
        ["delete", table, "--where", "k = 1"],
        ["compact", table],
        ["maintain", table, "--only", "compact"],
        ["follow", table, "--changelog", "--from", "earliest", "--until-end"],
    ):
        assert "postponed buckets" in tarn.error(*command, stdin="k,v\n5,c\n")
    assert files_in(tarn, table) == before

    sql(f"{alter} ('snapshot.num-retained.max' = '1')")
    assert len(files_in(tarn, f"{table}/bucket-postpone")) == 2
    (tarn.folder / table / "bucket-postpone/data-orphan-0.avro").write_text("")
    tarn("maintain", table, "--full")
    assert len(files_in(tarn, f"{table}/bucket-postpone")) == 1
    tarn("check", table)
    follow(tarn, table, "--consumer", "c")
    sql(f"{alter} ('snapshot.num-retained.max' = '100')")
    sql(compact)
    assert [change["k"] for change in follow(tarn, table, "--consumer", "c")] in ([1, 4], [4, 1])
    assert_shows([(1, "b"), (2, "a"), (3, "a"), (4, "b")])


def test_flink_postpones_buckets(flink_sql, tarn):
    columns = "k INT PRIMARY KEY NOT ENFORCED, v STRING"
    flink_sql(f"CREATE TABLE t ({columns}) {with_options(POSTPONED)}")
    alter = "ALTER TABLE t SET"
    postpone_with(flink_sql, tarn, "t", "CALL sys.compact(`table` => 'default.t')", alter)


def test_spark_postpones_buckets(spark_sql, tarn):
    options = with_options(POSTPONED | {"primary-key": "k"}).replace("WITH", "TBLPROPERTIES")
    spark_sql(f"CREATE TABLE waiting (k INT, v STRING) {options}")
    alter = "ALTER TABLE waiting SET TBLPROPERTIES"
    postpone_with(spark_sql, tarn, "waiting", "CALL sys.compact(table => 'waiting')", alter)


def branch_with(sql, tarn, name, add_column):
    table, branch = f"default.db/{name}", f"default.db/{name}$branch_trial"
    quoted = f"`{name}$branch_trial`"
    sql(f"INSERT INTO {name} VALUES (1, 'a'), (2, 'a')")
    tarn("tag", "add", table, "start")
    sql(f"CALL sys.create_branch('default.{name}', 'trial', 'start')")
    tarn("tag", "remove", table, "start")
    write(tarn, table, {"k": 1, "v": "main"})
    assert len(follow(tarn, branch, "--consumer", "c")) == 2
    sql(f"ALTER TABLE {quoted} {add_column}")
    sql(f"INSERT INTO {quoted} VALUES (2, 'trial', 7)")
    maintain(tarn, table)

    rows = [(1, "a", None), (2, "trial", 7)]
    assert sql(f"SELECT * FROM {quoted}") == scan(tarn, branch) == rows
    assert tuples(tarn.rows("get", branch, 1, 2)) == rows
    assert [change["v"] for change in follow(tarn, branch, "--consumer", "c")] == ["trial"]
    assert scan(tarn, f"{table}$branch_main") == scan(tarn, table) == [(1, "main"), (2, "a")]
    tarn("check", branch)
    assert "only reads branches" in tarn.error("import", branch, "-", stdin="k,v\n3,c\n")


def test_flink_writes_a_branch(flink_sql, tarn):
    flink_sql("CREATE TABLE t (k INT PRIMARY KEY NOT ENFORCED, v STRING) WITH ('bucket' = '1')")
    branch_with(flink_sql, tarn, "t", "ADD n INT")


def test_spark_writes_a_branch(spark_sql, tarn):
    spark_sql("""CREATE TABLE forked (k INT, v STRING)
                 TBLPROPERTIES ('primary-key' = 'k', 'bucket' = '1')""")
    branch_with(spark_sql, tarn, "forked", "ADD COLUMN n INT")
