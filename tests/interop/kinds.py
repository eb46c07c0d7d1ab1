"""The kinds of table that engines must agree on, and seeded writes for each."""

import json
from dataclasses import dataclass, field
from random import Random

from peers import ENV

from .engines import Layout
from .rows import lines, random_value

SCALARS = {
    "flag": "BOOLEAN",
    "i8": "TINYINT",
    "i16": "SMALLINT",
    "i32": "INT",
    "i64": "BIGINT",
    "f32": "FLOAT",
    "f64": "DOUBLE",
    "d9": "DECIMAL(9, 2)",
    "d18": "DECIMAL(18, 0)",
    "d38": "DECIMAL(38, 10)",
    "char": "CHAR(3)",
    "varchar": "VARCHAR(9)",
    "text": "STRING",
    "bytes": "BYTES",
    "day": "DATE",
    "time": "TIME(3)",
    "t0": "TIMESTAMP(0)",
    "t3": "TIMESTAMP(3)",
    "t6": "TIMESTAMP(6)",
    "t9": "TIMESTAMP(9)",
    "z3": "TIMESTAMP(3) WITH LOCAL TIME ZONE",
    "z9": "TIMESTAMP(9) WITH LOCAL TIME ZONE",
}
POINT = {
    "type": "ROW",
    "fields": [
        {"name": "at", "type": "TIMESTAMP(6)"},
        {"name": "cost", "type": "DECIMAL(9, 2)"},
        {"name": "tags", "type": {"type": "ARRAY", "element": "STRING"}},
    ],
}
NESTED = {
    "list": {"type": "ARRAY", "element": {"type": "ARRAY", "element": "INT"}},
    "map": {"type": "MAP", "key": "STRING", "value": POINT},
    "row": POINT,
}
PARTITIONS = {
    name: SCALARS[name]
    for name in ("flag", "i64", "f64", "d9", "text", "day", "time", "t0", "t6", "z9")
}
PLAIN = {"k": "INT", "a": "INT", "b": "STRING"}


@dataclass
class Kind:
    layout: Layout
    # Whether some commits delete by key. A table with `rowkind.field` gets retractions anyway.
    deletes: bool = True
    # Columns whose values come from a short list.
    choices: dict = field(default_factory=dict)
    # Arrays and maps whose order in Java is that of a hash table.
    unordered: tuple = ()

    def comparable(self, rows):
        def in_order(name, value):
            return sorted(value, key=json.dumps) if value and name in self.unordered else value

        return lines({name: in_order(name, value) for name, value in row.items()} for row in rows)

    def writes(self, seed, keys=24):
        """Endless batches of rows, whose keys repeat within a batch and between batches."""
        random, layout = Random(seed), self.layout

        def draw(names, nulls=0.0):
            return {
                name: random.choice(self.choices[name])
                if name in self.choices
                else random_value(layout.columns[name], random, nulls)
                for name in names
            }

        partitions = [draw(layout.partition_by, 0 if layout.key else 0.3) for _ in range(4)]
        pool = [draw(layout.key) | random.choice(partitions) for _ in range(keys)]
        rest = [name for name in layout.columns if name not in pool[0]]
        while True:
            yield [random.choice(pool) | draw(rest, 0.2) for _ in range(random.randint(5, keys))]


def keyed(columns=PLAIN, options=None, key=("k",), partition_by=(), **traits):
    options = {"bucket": "2", **(options or {})}
    return Kind(Layout(columns, list(key), list(partition_by), options), **traits)


def retracting(columns, options, **choices):
    """Rows say in a column whether they are +I, -U, +U or -D."""
    choices["op"] = ["+I", "+I", "+U", "+U", "-U", "-D"]
    options = {"rowkind.field": "op", **options}
    return keyed(columns | {"op": "STRING"}, options, deletes=False, choices=choices)


def functions(names):
    return {f"fields.{name}.aggregate-function": function for name, function in names.items()}


def partitioned(legacy):
    options = {"partition.legacy-name": legacy, "bucket": "1"}
    columns = dict(PARTITIONS)
    if legacy == "false" and ENV["TZ"] != "UTC":
        del columns["z9"]  # See test_time_zones.py.
    return keyed(columns | PLAIN, options, [*columns, "k"], columns)


def gathering(options, retracts):
    """A column for each way to merge elements. Values are few, so that they meet."""
    item = {"type": "ROW", "fields": [{"name": name, "type": "INT"} for name in ("id", "at", "v")]}
    texts, items = {"type": "ARRAY", "element": "STRING"}, {"type": "ARRAY", "element": item}
    ways = {
        "all": (texts, "collect", {}),
        "distinct": (texts, "collect", {"distinct": "true"}),
        "rows": (items, "collect", {"distinct": "true"}),
        "kept": (texts, "collect", {"ignore-retract": "true"}),
        "map": ({"type": "MAP", "key": "STRING", "value": "INT"}, "merge_map", {}),
        "log": (items, "nested_update", {}),
        "first": (items, "nested_update", {"count-limit": "3"}),
        "by_id": (items, "nested_update", {"nested-key": "id"}),
        "newest": (items, "nested_update", {"nested-key": "id", "nested-sequence-field": "at"}),
        "whole": (
            items,
            "nested_update",
            {"nested-key": "id, at", "nested-key-null-strategy": "ignore"},
        ),
    }
    random = Random(7)

    def element(kind):
        if kind == "STRING":
            return random.choice([None, "", "a", "b", "é"])
        row = {name: random.choice([None, 1, 2]) for name in ("id", "at", "v")}
        return random.choice([None, row, row, row])

    def value(kind):
        count = random.randrange(4)
        if "element" in kind:
            return [element(kind["element"]) for _ in range(count)]
        return [[key, random.choice([None, 1, 2])] for key in random.sample("abcd", count)]

    columns, choices = {"k": "INT", "g": "INT"}, {"g": SMALL}
    for name, (kind, function, more) in ways.items():
        columns[name] = kind
        choices[name] = [None, None, *(value(kind) for _ in range(12))]
        options = options | functions({name: function})
        options |= {f"fields.{name}.{option}": text for option, text in more.items()}
    if "deletion-vectors.enabled" in options:
        # Java folds a key's only row too in some of its lookups, which would tidy these.
        for name in ("distinct", "rows", "log", "first", "by_id", "newest", "whole"):
            choices[name] = [
                value and [it for it in value if "None" not in repr(it)][:1]
                for value in choices[name]
            ]
    # Java fails when it compares a row with a null element.
    choices["rows"] = [rows and [row for row in rows if row] for rows in choices["rows"]]
    if options["merge-engine"] == "partial-update":
        options["fields.g.sequence-group"] = ",".join(ways)
    if retracts:
        kind = retracting(columns, options, **choices)
    else:
        kind = keyed(columns, options, deletes=False, choices=choices)
    kind.unordered = ("distinct", "map", "by_id", "newest", "whole")
    return kind


SMALL = [None, -2, -1, 0, 1, 2, 3]
VECTORS = {"deletion-vectors.enabled": "true"}
ORC = {"file.format": "orc"}
PARTIAL = {"merge-engine": "partial-update"}
AGGREGATION = {"merge-engine": "aggregation"}
SUMS = AGGREGATION | functions({"a": "sum"})

# With these retractions the answer depends on which versions were merged first, in Java too. So
# neither engine may compact at a time of its own choosing.
UNCOMPACTED = {"write-only": "true"}

AGGREGATES = {
    "sum": "BIGINT",
    "product": "INT",
    "min": "STRING",
    "max": "DOUBLE",
    "first_value": "INT",
    "first_non_null_value": "INT",
    "last_value": "STRING",
    "last_non_null_value": "DATE",
    "listagg": "STRING",
    "bool_and": "BOOLEAN",
    "bool_or": "BOOLEAN",
}
RETRACTABLE = {"sum": "DECIMAL(18, 2)", "product": "DOUBLE", "last_value": "INT", "max": "INT"}
GROUPS = PLAIN | {"ga": "INT", "gb": "INT", "total": "INT", "loose": "INT"}

KINDS = {
    "scalars": keyed({"k": "BIGINT"} | SCALARS),
    "scalars-orc": keyed({"k": "STRING"} | SCALARS, ORC),
    "scalar-keys": keyed(SCALARS | {"v": "INT"}, {"bucket": "5"}, key=reversed(SCALARS)),
    "nested": keyed({"k": "INT"} | NESTED),
    "nested-orc": keyed({"k": "INT"} | NESTED, {"file.format": "orc"}),
    "partitions": partitioned("false"),
    "legacy-partitions": partitioned("true"),
    "append": Kind(Layout(SCALARS, [], ["text", "day"], {"bucket": "-1"}), deletes=False),
    "append-buckets": Kind(
        Layout(PLAIN, options={"bucket": "3", "bucket-key": "b"}), deletes=False
    ),
    "bucket-key": keyed(options={"bucket": "3", "bucket-key": "b"}, key=("k", "b")),
    "dynamic-buckets": keyed(options={"bucket": "-1", "dynamic-bucket.target-row-num": "5"}),
    "thin": keyed(options={"data-file.thin-mode": "true"}, key=("b", "k")),
    "vectors": keyed(options=VECTORS),
    "vectors-64": keyed(options=VECTORS | {"deletion-vectors.bitmap64": "true"}),
    "vectors-orc-dynamic": keyed(options=VECTORS | ORC | {"bucket": "-1"}),
    "vectors-sums": keyed(options=VECTORS | SUMS, deletes=False, choices={"a": SMALL}),
    "vectors-sequence": retracting(
        PLAIN,
        VECTORS | {"sequence.field": "a"},
        a=SMALL,
    ),
    "row-kinds": retracting(PLAIN, {}),
    "ignore-delete": retracting(PLAIN, {"ignore-delete": "true"}),
    "sequence-field": retracting(
        PLAIN, UNCOMPACTED | {"sequence.field": "a,b"}, a=SMALL, b=[None, "x", "y"]
    ),
    "sequence-descending": keyed(
        options={"sequence.field": "a", "sequence.field.sort-order": "descending"},
        deletes=False,
        choices={"a": SMALL},
    ),
    # Java ignores a -D row here, while `tarn delete` deletes.
    "first-row": keyed(
        options={"merge-engine": "first-row", "ignore-delete": "true"}, deletes=False
    ),
    "partial-update": keyed(options=PARTIAL, deletes=False),
    "partial-update-removes": retracting(
        PLAIN, PARTIAL | UNCOMPACTED | {"partial-update.remove-record-on-delete": "true"}
    ),
    "sequence-groups": retracting(
        GROUPS,
        PARTIAL
        | UNCOMPACTED
        | {"fields.ga.sequence-group": "a,total", "fields.gb.sequence-group": "b"}
        | functions({"total": "sum"}),
        ga=SMALL,
        gb=SMALL,
        total=SMALL,
    ),
    "aggregates": keyed(
        {"k": "INT"} | AGGREGATES,
        AGGREGATION | functions({name: name for name in AGGREGATES}),
        deletes=False,
        choices={"sum": SMALL, "product": SMALL},
    ),
    "aggregates-retract": retracting(
        {"k": "INT", "other": "STRING"} | RETRACTABLE,
        AGGREGATION
        | UNCOMPACTED
        | functions({name: name for name in RETRACTABLE})
        | {"fields.max.ignore-retract": "true"},
        sum=[None, "0.25", "-7.00", "100.10"],
        product=[None, 0.5, 2.0, -4.0],
    ),
    "elements": gathering(AGGREGATION | VECTORS, retracts=False),
    "elements-retract": gathering(AGGREGATION | UNCOMPACTED, retracts=True),
    "elements-in-groups": gathering(PARTIAL | UNCOMPACTED, retracts=True),
    "aggregates-remove": retracting(
        PLAIN, SUMS | UNCOMPACTED | {"aggregation.remove-record-on-delete": "true"}, a=SMALL
    ),
}
