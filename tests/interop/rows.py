"""Rows as plain JSON, in the spelling of the reference tables' expected rows.

Decimals are strings at full scale, binary is hex, maps are lists of pairs, and times are ISO 8601
without trailing zeros. Floats that are not finite are strings. Types are as in a schema file.
"""

import json
import math
import re
from collections import Counter
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa

EPOCH = datetime(1970, 1, 1)
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
SIMPLE_TYPES = {
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INT": pa.int32(),
    "BIGINT": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "DATE": pa.date32(),
    "TIME": pa.time32("ms"),
    **dict.fromkeys(["CHAR", "VARCHAR", "STRING"], pa.string()),
    **dict.fromkeys(["BINARY", "VARBINARY", "BYTES"], pa.binary()),
}


def latest_schema(table):
    files = Path(table, "schema").glob("schema-*")
    return max((json.loads(file.read_text()) for file in files), key=lambda schema: schema["id"])


def columns_of(table):
    return {field["name"]: field["type"] for field in latest_schema(table)["fields"]}


def parse_type(text):
    """The name and the numbers of a type that is not nested."""
    return re.match(r"\w+", text)[0], [int(number) for number in re.findall(r"\d+", text)]


def arrow_type(kind):
    if isinstance(kind, dict):
        if "element" in kind:
            return pa.list_(arrow_type(kind["element"]))
        if "key" in kind:
            return pa.map_(arrow_type(kind["key"]), arrow_type(kind["value"]))
        return pa.struct([(field["name"], arrow_type(field["type"])) for field in kind["fields"]])
    name, numbers = parse_type(kind)
    if name == "DECIMAL":
        return pa.decimal128(*numbers)
    if name == "TIMESTAMP":
        unit = "ms" if numbers[0] <= 3 else "us" if numbers[0] <= 6 else "ns"
        return pa.timestamp(unit, "UTC" if "LOCAL" in kind else None)
    return SIMPLE_TYPES[name]


def to_arrow(columns, rows):
    fields = [
        pa.field(
            name, arrow_type(kind), metadata={"paimon.type": kind} if type(kind) is str else {}
        )
        for name, kind in columns.items()
    ]
    return pa.table(
        [pa.array([_parse(f.type, row.get(f.name)) for row in rows], f.type) for f in fields],
        schema=pa.schema(fields),
    )


def from_arrow(table):
    names = table.column_names
    return [
        dict(zip(names, map(spell, row), strict=True)) for row in zip(*table.columns, strict=True)
    ]


def _parse(kind, value):
    if value is None:
        return None
    if pa.types.is_map(kind):
        return [(_parse(kind.key_type, key), _parse(kind.item_type, item)) for key, item in value]
    if pa.types.is_list(kind):
        return [_parse(kind.value_type, item) for item in value]
    if pa.types.is_struct(kind):
        return {field.name: _parse(field.type, value[field.name]) for field in kind}
    if pa.types.is_timestamp(kind):
        return pa.scalar(value).cast(kind).value
    if pa.types.is_time(kind):
        whole, _, fraction = value.partition(".")
        return time.fromisoformat(f"{whole}.{fraction:0<6}")
    for matches, parse in (
        (pa.types.is_floating, float),
        (pa.types.is_decimal, Decimal),
        (pa.types.is_binary, bytes.fromhex),
        (pa.types.is_date, date.fromisoformat),
    ):
        if matches(kind):
            return parse(value)
    return value


def spell(scalar):
    kind = scalar.type
    if not scalar.is_valid:
        return None
    if pa.types.is_map(kind):
        return [[spell(pair[0]), spell(pair[1])] for pair in scalar.values]
    if pa.types.is_list(kind):
        return [spell(item) for item in scalar.values]
    if pa.types.is_struct(kind):
        return {name: spell(member) for name, member in scalar.items()}
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        seconds, fraction = divmod(scalar.value, PER_SECOND[kind.unit])
        text = (EPOCH + timedelta(seconds=seconds)).isoformat()
        text += f".{fraction * 10**9 // PER_SECOND[kind.unit]:09}".rstrip("0").rstrip(".")
        return text[11:] if pa.types.is_time(kind) else text + ("Z" if kind.tz else "")
    value = scalar.as_py()
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, bytes):
        return value.hex()
    return value.isoformat() if isinstance(value, date) else value


def random_value(kind, random, nulls=0.0):
    """Often one of the values at which formats go wrong."""
    if random.random() < nulls:
        return None
    if isinstance(kind, dict):
        return _random_nested(kind, random)
    name, numbers = parse_type(kind)
    arrow = arrow_type(kind)
    if pa.types.is_integer(arrow):
        top = 2 ** (arrow.bit_width - 1)
        return random.choice(
            [-top, top - 1, 0, -1, *(random.randrange(-top, top) for _ in range(6))]
        )
    if pa.types.is_floating(arrow):
        edges = [0.0, -0.0, "NaN", "Infinity", "-Infinity", 2.0**40, 2.0**-20]
        return random.choice(edges + [random.randrange(-9999, 9999) / 8 for _ in range(9)])
    if name == "DECIMAL":
        top = 10 ** random.choice([numbers[0], random.randint(1, numbers[0])])
        return f"{Decimal(f'{random.randrange(1 - top, top)}E-{numbers[1]}'):f}"
    if pa.types.is_temporal(arrow):
        return _random_time(arrow, numbers, random)
    if name == "BOOLEAN":
        return random.random() < 0.5
    length = min([random.choice([0, 1, 7, 8, 9, 17, 40]), *numbers])
    if arrow == pa.binary():
        return bytes(random.choices(b"\x00\x01a\x7f\x80\xff", k=length)).hex()
    text = "".join(random.choices("abz ,/=%'\"\x7fé\uff21😀", k=length))
    return text.rstrip() if name == "CHAR" else text  # Java drops that padding from ORC files.


def _random_nested(kind, random):
    if "fields" in kind:
        return {field["name"]: random_value(field["type"], random, 0.2) for field in kind["fields"]}
    if "element" in kind:
        return [random_value(kind["element"], random, 0.2) for _ in range(random.randrange(4))]
    keys = dict.fromkeys(random_value(kind["key"], random) for _ in range(random.randrange(4)))
    return [[key, random_value(kind["value"], random, 0.2)] for key in keys]


def _random_time(arrow, numbers, random):
    days = random.choice([-1, 0, random.randrange(-20_000, 40_000)])
    if arrow == pa.date32():
        return spell(pa.scalar(days, arrow))
    seconds = random.choice([0, 3600, 86_399, random.randrange(86_400)])
    if pa.types.is_timestamp(arrow):
        seconds += days * 86_400
        seconds -= seconds == -1  # ORC cannot hold the last second of 1969, and Tarn refuses it.
    step = 10 ** random.randint(0, numbers[0])
    fraction = random.randrange(step) * PER_SECOND[arrow.unit] // step
    return spell(pa.scalar(seconds * PER_SECOND[arrow.unit] + fraction, arrow))


class Lines(list):
    def explain(self, other):
        """How a few rows differ from their nearest on the other side."""
        left, right = Counter(self) - Counter(other), Counter(other) - Counter(self)
        yield f"{left.total()} of {len(self)} rows are only left, {right.total()} only right"
        if not (left and right):
            yield from list(left or right)[:3]
            return
        for row in map(json.loads, list(left)[:3]):
            differences = [
                {k: (v, near.get(k)) for k, v in row.items() if repr(v) != repr(near.get(k))}
                for near in map(json.loads, right)
            ]
            yield f"{min(differences, key=len)} in {row}"


def lines(rows):
    """A form in which to compare rows whatever their order. It tells -0.0 from 0.0."""
    return Lines(sorted(json.dumps(row, sort_keys=True, ensure_ascii=False) for row in rows))


def only(row, names):
    return {name: row[name] for name in names}
