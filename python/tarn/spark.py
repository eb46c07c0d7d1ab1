"""Tarn in PySpark: executors look up, read, write and compact, and the driver commits once.

The package must be installed on the executors, and a table must be at the same path on each.
"""

from __future__ import annotations

import atexit
import os
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tarn import _core
from tarn._arguments import Facts, Names, Path, When, batches_of, names, settings, when
from tarn._spark_types import arrow_schema, cast_exactly, spark_schema
from tarn.errors import (
    AlreadyCommittedError,
    AlreadyExistsError,
    ConflictError,
    InvalidError,
    NotFoundError,
    OutcomeUnknownError,
    TarnError,
)
from tarn.lookup import Lookup, On, join_pairs
from tarn.table import Table, create, fill, open

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

Batches = Iterable[pa.RecordBatch]

_ROUTE = "__tarn_route"
_WRITE_ATTEMPTS = 3
_COMMIT_ATTEMPTS = 3
_TAG_PREFIX = f"tarn-spark-{uuid.uuid4().hex[:12]}"
_pins: set[tuple[str, str]] = set()
os.register_at_fork(after_in_child=_pins.clear)  # The parent still needs its tags.


def lookup_join(
    df: DataFrame,
    path: Path,
    on: On = None,
    *,
    columns: Names = None,
    inner: bool = False,
    at: When = None,
    route_by_bucket: bool = False,
) -> DataFrame:
    """Adds the table's columns to each row, as Table.join() does, with no shuffle or broadcast.

    All tasks read one snapshot, which a tag keeps until release(). `route_by_bucket` first
    shuffles `df` so that each task needs the lookup files of only its own buckets.
    """
    table = open(path)
    uri, pairs = table.uri, join_pairs(on) or {name: name for name in table.key}
    pin = _pin(table, at)
    if pin is None:
        raise InvalidError(f"{uri} has no snapshot to join with: nothing was written yet")
    by = () if set(pairs) == set(table.key) else tuple(pairs)
    query = (uri, pin["name"], pin["time_ms"], tuple(names(columns)), by)
    mapping = {theirs: ours for ours, theirs in pairs.items()}
    if route_by_bucket:
        df = _shuffled_by_bucket(df, uri, pairs)
    schema = spark_schema(
        df.sparkSession, _lookup(*query).join(arrow_schema(df.schema).empty_table(), mapping).schema
    )
    wanted = arrow_schema(schema)

    def join(batches: Batches) -> Batches:
        lookup = _lookup(*query)
        for batch in batches:
            for joined in lookup.join_stream(batch, mapping, inner=inner):
                yield cast_exactly(joined, wanted)

    return df.mapInArrow(join, schema)


def read(
    spark: SparkSession, path: Path, *, columns: Names = None, where: str = "", at: When = None
) -> DataFrame:
    """One snapshot's rows, with a task for each split. Only `columns` and `where` are read."""
    table = open(path)
    uri = table.uri
    pin = _pin(table, at)
    query = (names(columns), where, pin["name"] if pin else "")
    today = at is None
    splits = table._core.plan_splits(_core.ScanOptions(*query, None, today)) if pin else []
    schema = spark_schema(spark, table._core.scan(_core.ScanOptions(*query, 0, today)).schema())
    wanted = arrow_schema(schema)

    def scan(split: bytes) -> Batches:
        for batch in batches_of(_core.open(uri).scan_split(split)):
            yield cast_exactly(batch, wanted)

    return _task_for_each(spark, splits, scan, schema)


def write(
    df: DataFrame,
    path: Path,
    key: Names = None,
    *,
    partition_by: Names = None,
    buckets: int | None = None,
    options: Mapping[str, object] | None = None,
) -> Facts:
    """Upserts or appends `df` as one commit, and returns its counts. A failed job commits nothing.

    The other arguments are those of tarn.create(), for a table that does not exist yet. For one
    that does, another `key` is an error, and another setting a warning. Of rows with one key, any
    may win. If the commit's reply was lost, the counts are missing.
    """
    try:
        table = open(path)
    except NotFoundError:
        schema = arrow_schema(df.schema)
        table = create(
            path, schema, key, partition_by=partition_by, buckets=buckets, options=options
        )
    else:
        _warn_of_other_settings(table, partition_by, settings(options, buckets))
    if key is not None and names(key) != table.key:
        raise InvalidError(f"{table.uri} exists, and its key is {table.key}")
    uri = table.uri
    if table.key or table.partition_by or table.options.get("bucket", "-1") != "-1":
        df = _shuffled_by_bucket(df, uri, {name: name for name in df.columns})

    def prepare(batches: Batches) -> Batches:
        yield _blob(fill(_core.open(uri).new_writer(_core.WriteOptions()), batches).prepare())

    # Spark returns one result for each partition, however often a task ran.
    job = df.mapInArrow(prepare, "blob binary")
    for _ in range(_WRITE_ATTEMPTS - 1):
        with suppress(ConflictError):
            return _commit_once(table, _collect(job))
    return _commit_once(table, _collect(job))


def maintain(
    spark: SparkSession, path: Path, only: Names = None, *, full: bool = False
) -> list[Facts]:
    """Table.maintain(), with the rewriting and copying done on the executors."""
    table = open(path)
    uri, core = table.uri, table._core

    def execute(task: bytes) -> Batches:
        return [_blob(_core.open(uri).execute(task))]

    reports = []
    for service in names(only) or ["compact", "cluster", "offload", "clean"]:
        if service == "clean":
            reports += table.maintain(service, full=full)
            continue
        plan, tasks, report = core.plan(service, full)
        if tasks:
            try:
                results = _collect(_task_for_each(spark, tasks, execute, "blob binary"))
            except BaseException:
                core.cancel_plan(plan)
                raise
            done = core.commit_plan(plan, results)
            report |= {name: done[name] for name in ("tasks_committed", "tasks_conflicted")}
        reports.append(report)
    return reports


def release() -> None:
    """Removes the tags of read() and lookup_join(), as the end of the program does.

    Their data frames must not be evaluated afterwards.
    """
    while _pins:
        uri, tag = _pins.pop()
        with suppress(NotFoundError):
            open(uri).remove_tag(tag)


@atexit.register
def _release_quietly() -> None:
    with suppress(TarnError):
        release()


def _warn_of_other_settings(table: Table, partition_by: Names, given: Mapping[str, str]) -> None:
    """Not an error, since a job that made its table must go on after a rescale or an alter."""
    stored = {"bucket": "-1"} | table.options
    others = [name for name, value in given.items() if stored.get(name) != value]
    if partition_by is not None and names(partition_by) != table.partition_by:
        others.insert(0, "partition_by")
    if others:
        warnings.warn(
            f"{table.uri} exists, and keeps its own {', '.join(others)}; "
            "write() sets them only for a new table",
            stacklevel=3,
        )


def _commit_once(table: Table, prepared: list[bytes]) -> Facts:
    """Raises ConflictError only if the rows have surely not landed, so may be written again."""
    unknown: OutcomeUnknownError | None = None
    for _ in range(_COMMIT_ATTEMPTS):
        try:
            return table._core.commit_prepared(prepared)
        except AlreadyCommittedError:
            return {"snapshot": table.snapshot, "committed": True}
        except OutcomeUnknownError as error:
            unknown = error
        except TarnError:
            if unknown is None:
                raise
    assert unknown
    raise unknown


def _pin(table: Table, at: When) -> Facts | None:
    """A tag of this program's on the snapshot; None if the table has none."""
    position = when(at) or str(table.snapshot)
    if position == "0":
        return None
    suffix = position if position.isdigit() else uuid.uuid4().hex[:8]
    name = f"{_TAG_PREFIX}-{os.getpid()}-{suffix}"
    _pins.add((_core.stored_in(table.uri), name))  # The tag outlives a logical table.
    try:
        return table.add_tag(name, position)
    except AlreadyExistsError:
        return next(tag for tag in table.tags() if tag["name"] == name)


@lru_cache(8)
def _lookup(uri: str, tag: str, _time_ms: int, columns: Sequence[str], by: Sequence[str]) -> Lookup:
    """Kept in each Python worker. The time tells a table from a later one at the same path."""
    return open(uri).new_lookup(columns=columns, at=tag, by=by)


def _shuffled_by_bucket(df: DataFrame, uri: str, sources: Mapping[str, str]) -> DataFrame:
    """`sources` maps the table's columns to those of `df`."""
    from pyspark.sql.types import LongType, StructField, StructType

    def route(batches: Batches) -> Batches:
        table = _core.open(uri)
        for batch in batches:
            keys = pa.record_batch({ours: batch[theirs] for ours, theirs in sources.items()})
            yield batch.append_column(_ROUTE, table.route(keys).column(0))

    schema = StructType([*df.schema.fields, StructField(_ROUTE, LongType())])
    return df.mapInArrow(route, schema).repartition(_ROUTE).drop(_ROUTE)


def _task_for_each(
    spark: SparkSession, items: list[bytes], work: Callable[[bytes], Batches], schema: Any
) -> DataFrame:
    def run(batches: Batches) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for index in batch.column(0).to_pylist():
                yield from work(items[index])

    return spark.range(len(items), numPartitions=max(len(items), 1)).mapInArrow(run, schema)


def _blob(value: bytes) -> pa.RecordBatch:
    return pa.record_batch({"blob": pa.array([value], pa.binary())})


def _collect(blobs: DataFrame) -> list[bytes]:
    return [bytes(row.blob) for row in blobs.collect()]
