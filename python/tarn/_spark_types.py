"""Between a table's Arrow types and Spark's, in every PySpark from 4.0 on."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING

import pyarrow as pa

from tarn.errors import UnsupportedError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession
    from pyspark.sql.types import StructType

_TIME_SETTING = "spark.sql.timeType.enabled"


def arrow_schema(schema: StructType) -> pa.Schema:
    """Instants are in UTC, whatever the session's zone."""
    from pyspark.sql.pandas.types import to_arrow_schema

    if "timezone" in inspect.signature(to_arrow_schema).parameters:
        return to_arrow_schema(schema, timezone="UTC")
    return to_arrow_schema(schema)


def spark_schema(spark: SparkSession, schema: pa.Schema) -> StructType:
    from pyspark.sql import types
    from pyspark.sql.pandas.types import from_arrow_schema

    fields = [_with_wide_times(field) for field in schema]
    for field, wide in zip(schema, fields, strict=True):
        if field.type != wide.type and not (
            hasattr(types, "TimeType") and spark.conf.get(_TIME_SETTING).lower() == "true"
        ):
            raise UnsupportedError(
                f"column {field.name!r} holds a TIME, for which Spark needs version 4.1 or later "
                f"and {_TIME_SETTING}=true; or leave it out of `columns`"
            )
    return from_arrow_schema(pa.schema(fields), prefer_timestamp_ntz=True)


def cast_exactly(batch: pa.RecordBatch, wanted: pa.Schema) -> pa.RecordBatch:
    """Refuses a value that would change, as a timestamp with nanoseconds would."""
    columns = []
    for column, field in zip(batch.columns, wanted, strict=True):
        try:
            columns.append(column.cast(field.type))
        except pa.ArrowInvalid as error:
            raise UnsupportedError(
                f"column {field.name!r} has a value that Spark cannot hold, since its timestamps "
                f"end at microseconds ({error}); leave it out of `columns`"
            ) from None
    return pa.record_batch(columns, schema=wanted)


def _with_wide_times(field: pa.Field) -> pa.Field:
    """Spark knows a TIME only in 64 bits."""
    kind = field.type
    if pa.types.is_time32(kind):
        kind = pa.time64("ns")
    elif pa.types.is_map(kind):
        kind = pa.map_(_with_wide_times(kind.key_field), _with_wide_times(kind.item_field))
    elif pa.types.is_list(kind):
        kind = pa.list_(_with_wide_times(kind.value_field))
    elif pa.types.is_struct(kind):
        kind = pa.struct(map(_with_wide_times, kind))
    return field.with_type(kind)
