"""Real PySpark with two executor processes, on a folder and on MinIO."""

import os
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal
from unittest.mock import Mock

import pyarrow as pa
import pytest

import tarn
from servers import SPARK_VERSION, spark_session

ROWS = 2000
VERSION = os.environ.get("TARN_SPARK_VERSION", SPARK_VERSION)


@pytest.fixture(scope="module")
def spark(minio, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    env = minio.env | {"TARN_CACHE_DIR": str(folder / "cache")}
    settings = {"spark.sql.shuffle.partitions": "4", "spark.sql.adaptive.enabled": "false"}
    settings["spark.sql.session.timeZone"] = "Asia/Shanghai"
    with spark_session("local-cluster[2,1,1024]", folder, env, VERSION, **settings) as session:
        yield session
        tarn.spark.release()


@pytest.fixture(params=["folder", "s3"])
def path(request, minio, tmp_path):
    if request.param == "folder":
        return str(tmp_path / "t")
    bucket = f"spark-{uuid.uuid4().hex}"
    minio.filesystem().create_dir(bucket)
    return f"s3://{bucket}/t"


def dimension(spark, version=0):
    return spark.range(ROWS, numPartitions=2).selectExpr(
        "id", "id % 3 AS part", f"concat('v{version} ', id) AS name"
    )


def rows(frame):
    return sorted(frame.collect(), key=repr)


def failing(frame, attempts):
    """The last task fails on its first attempts, once it has passed its rows on."""

    def fail(batches):
        from pyspark import TaskContext

        yield from batches
        task = TaskContext.get()
        if task.partitionId() == 1 and task.attemptNumber() < attempts:
            raise OSError("injected")

    return frame.mapInArrow(fail, frame.schema)


def test_write_read_join_and_maintain(spark, path):
    options = {"write-only": True, "num-sorted-run.compaction-trigger": 2}
    options |= {"snapshot.num-retained.min": 1, "snapshot.num-retained.max": 1}
    tarn.spark.write(
        dimension(spark), path, ["part", "id"], partition_by="part", buckets=2, options=options
    )
    assert tarn.spark.write(dimension(spark, 1), path)["snapshot"] == 2
    table, expected = tarn.open(path), dimension(spark, 1)

    some = tarn.spark.read(spark, path, columns=["name"], where="part = 1 AND id < 100")
    assert some.rdd.getNumPartitions() == 2
    assert rows(some) == rows(expected.where("part = 1 AND id < 100").select("name"))

    facts = spark.range(-50, 250, numPartitions=2).selectExpr(
        "nullif(id, 7) AS id", "id % 3 AS part"
    )
    joined = tarn.spark.lookup_join(facts, path)
    assert "Exchange" not in joined._jdf.queryExecution().executedPlan().toString()
    routed = tarn.spark.lookup_join(
        facts, path, on=["id", "part"], inner=True, route_by_bucket=True
    )

    table.upsert([{"id": 0, "part": 0, "name": "later"}])
    reports = tarn.spark.maintain(spark, path)
    assert (reports[0]["tasks_committed"], table.info()["max_sorted_runs"], len(table.log())) == (
        6,
        1,
        1,
    )
    assert rows(joined) == rows(facts.join(expected, ["id", "part"], "left"))
    assert rows(routed) == rows(facts.join(expected, ["id", "part"]))
    tarn.spark.release()
    assert table.tags() == table.check() == []


def test_a_retried_task_adds_no_duplicates_and_a_failed_job_commits_nothing(spark, path):
    tarn.spark.write(failing(dimension(spark), 1), path)
    with pytest.raises(Exception, match="injected"):
        tarn.spark.write(failing(dimension(spark), 99), path)
    table = tarn.open(path)
    assert sorted(table.scan().to_arrow()["id"].to_pylist()) == list(range(ROWS))
    assert table.snapshot == 1


def test_types_pass_both_ways(spark, tmp_path):
    columns = "k int, d date, t timestamp, n timestamp_ntz, m decimal(9, 2), a array<string>, "
    columns += "s struct<x: tinyint>"
    moment = datetime(2024, 5, 14, 10, 0, 0, 1)
    values = [
        (1, date(2024, 5, 14), moment, moment, Decimal("1.50"), ["a", None], (1,)),
        (2, *[None] * 6),
    ]
    frame = spark.createDataFrame(values, columns)
    tarn.spark.write(frame, tmp_path / "t", key="k")
    assert rows(tarn.spark.read(spark, tmp_path / "t")) == rows(frame)
    assert rows(tarn.spark.lookup_join(frame.select("k"), tmp_path / "t", on="k")) == rows(frame)
    assert os.listdir(tmp_path / "t" / "tag")


def test_an_instant_is_a_key_whatever_the_sessions_zone(spark, tmp_path):
    frame = spark.sql("SELECT TIMESTAMP '2024-05-14 10:00:00' AS t, 1 AS v")
    tarn.spark.write(frame, tmp_path / "t", key="t", buckets=4)
    stored = tarn.open(tmp_path / "t").scan().to_arrow().to_pylist()
    assert stored == [{"t": datetime(2024, 5, 14, 2, tzinfo=UTC), "v": 1}]
    joined = tarn.spark.lookup_join(frame.select("t"), tmp_path / "t", route_by_bucket=True)
    assert rows(joined) == rows(frame)


def test_nanoseconds_are_read_or_refused_but_never_cut(spark, tmp_path):
    nanoseconds = pa.timestamp("ns")
    data = pa.table(
        {
            "k": [1],
            "whole": pa.array([[1000]], pa.list_(nanoseconds)),
            "fine": pa.array([[1001]], pa.list_(nanoseconds)),
        }
    )
    tarn.create(tmp_path / "t", data.schema, "k").upsert(data)
    whole = tarn.spark.read(spark, tmp_path / "t", columns=["whole"])
    assert whole.first().whole == [datetime(1970, 1, 1, microsecond=1)]
    with pytest.raises(Exception, match="column 'fine' has a value that Spark cannot hold"):
        tarn.spark.read(spark, tmp_path / "t").collect()


def test_a_time_is_read_where_spark_has_the_type(spark, tmp_path):
    values = [{"k": 1, "at": time(10, 0, 0, 1000), "s": {"at": time(23, 59)}}]
    at = ("at", pa.time32("ms"))
    schema = pa.schema([("k", pa.int32()), at, ("s", pa.struct([at]))])
    tarn.create(tmp_path / "t", schema, "k").upsert(values)
    with pytest.raises(tarn.UnsupportedError, match="column 's' holds a TIME"):
        tarn.spark.read(spark, tmp_path / "t", columns=["k", "s"])
    if VERSION.startswith("4.0."):
        return
    spark.conf.set("spark.sql.timeType.enabled", "true")
    try:
        frame = tarn.spark.read(spark, tmp_path / "t")
        assert [row.asDict(recursive=True) for row in frame.collect()] == values
        tarn.spark.write(frame, tmp_path / "copy", key="k")
        assert tarn.open(tmp_path / "copy").scan().to_arrow().to_pylist() == values
    finally:
        spark.conf.unset("spark.sql.timeType.enabled")


@pytest.mark.parametrize(
    ("errors", "outcome"),
    [
        ([tarn.OutcomeUnknownError], {"snapshot": 7}),
        (
            [tarn.OutcomeUnknownError, tarn.AlreadyCommittedError],
            {"snapshot": 8, "committed": True},
        ),
        ([tarn.ConflictError], tarn.ConflictError),
        (
            [tarn.OutcomeUnknownError, tarn.StorageError, tarn.ConflictError],
            tarn.OutcomeUnknownError,
        ),
    ],
)
def test_rows_that_may_have_landed_are_not_written_again(errors, outcome):
    table = Mock(snapshot=8)
    table._core.commit_prepared.side_effect = [*errors, {"snapshot": 7}]
    try:
        result = tarn.spark._commit_once(table, [b"prepared"])
    except tarn.TarnError as error:
        result = type(error)
    assert result == outcome


@pytest.mark.filterwarnings("error")
def test_settings_that_an_existing_table_lacks_are_not_passed_over_in_silence(tmp_path):
    path = tmp_path / "t"
    tarn.create(path, {"k": "BIGINT"}, options={"write-only": True})
    frame = Mock()
    frame.mapInArrow().collect.return_value = []
    tarn.spark.write(frame, path, buckets=-1, options={"write-only": True})
    for name, given in [
        ("partition_by", {"partition_by": "k"}),
        ("bucket", {"buckets": 4}),
        ("write-only", {"options": {"write-only": False}}),
    ]:
        with pytest.warns(UserWarning, match=f"exists, and keeps its own {name};"):
            tarn.spark.write(frame, path, **given)
