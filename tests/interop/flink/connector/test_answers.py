"""A lookup join gives what Flink's own batch join gives with Paimon's connector."""

import itertools

import pytest

from ...engines import Layout
from ...kinds import KINDS, UNCOMPACTED
from ...rows import columns_of, latest_schema
from .joins import ALWAYS_FRESH, ASYNC, long_test, lookup_join, timed

QUICK = ("scalars", "scalar-keys", "nested")
KEYED = [
    pytest.param(name, marks=[] if name in QUICK else long_test)
    for name, kind in KINDS.items()
    if kind.layout.key and not kind.unordered
]


def whole_row(table):
    return f"ROW({', '.join(f'p.`{name}`' for name in columns_of(table))})"


def equal(names):
    return " AND ".join(f"f.`{name}` = p.`{name}`" for name in names)


@pytest.mark.parametrize("name", KEYED)
def test_every_type_and_kind_of_table(lake, ours, name):
    kind, table = KINDS[name], lake.path("t")
    key, writes = kind.layout.key, kind.writes(seed=1)
    ours.create(table, kind.layout)
    batches = list(itertools.islice(writes, 3))
    for rows in batches:
        ours.write(table, rows)
    absent = next(kind.writes(seed=2))
    ours.create(lake.path("probes"), Layout({name: kind.layout.columns[name] for name in key}))
    ours.write(lake.path("probes"), [*itertools.chain(*batches), *absent, {}])

    session, select, on = lake.batch(), whole_row(table), equal(key)
    expected = sorted(session.sql(f"SELECT {select} FROM probes AS f LEFT JOIN t AS p ON {on}"))
    assert len(set(expected)) > 3
    for options in (ASYNC, {}):  # The first while the cache is cold.
        lake.declare(session, table, options=options)
        assert sorted(session.sql(lookup_join(select, "probes", on))) == expected


@long_test
def test_the_reference_tables(lake, shared):
    for source in sorted((shared / "paimon" / "tables").glob("pk_*")):
        table = lake.path(source.name)
        lake.tarn("copy", source, table)
        session, select = lake.batch(), whole_row(table)
        lake.declare(session, table)
        found = session.sql(
            lookup_join(select, source.name, equal(latest_schema(table)["primaryKeys"]))
        )
        assert sorted(found) == sorted(session.sql(f"SELECT {select} FROM {source.name} AS p")), (
            source
        )


def test_prefixes_other_columns_and_more_than_the_key(lake):
    rows = "shop,item,colour,price\n1,1,red,10\n1,2,blue,20\n2,1,red,30\n2,2,,40\n"
    lake.load("t", rows, "--key", "shop,item", "-o", "bucket=2")
    session = lake.batch()
    lake.declare(session, lake.path("t"), "price BIGINT, colour STRING, item BIGINT, shop BIGINT")
    lake.load("probes", "n,c\n1,red\n2,blue\n3,red\n")
    cases = {
        "f.n = p.shop": [(1, 10), (1, 20), (2, 30), (2, 40), (3, None)],
        "f.c = p.colour": [(1, 10), (1, 30), (2, 20), (3, 10), (3, 30)],
        "f.n = p.shop AND p.item = 2": [(1, 20), (2, 40), (3, None)],
        "f.n = p.shop AND f.n = p.item AND f.c = p.colour": [(1, 10), (2, None), (3, None)],
        "f.n = p.shop AND p.item = 1 AND p.price = 30": [(1, None), (2, 30), (3, None)],
    }
    queries = (lookup_join(f"{i}, f.n, p.price", "probes", on) for i, on in enumerate(cases))
    found = session.sql(" UNION ALL ".join(f"({query})" for query in queries))
    for index, (on, expected) in enumerate(cases.items()):
        assert sorted(row[1:] for row in found if row[0] == index) == expected, on


def test_wider_types_neither_round_nor_cut_a_key(lake, ours):
    stored = {"i": "TINYINT", "d": "DECIMAL(4, 1)", "t": "TIMESTAMP(3)", "r": "FLOAT"}
    ours.create(lake.path("t"), Layout(stored, list(stored)))
    ours.write(lake.path("t"), [{"i": 1, "d": "-1.5", "t": "1969-12-31T23:59:59.999", "r": 0.5}])
    wider = {"i": "BIGINT", "d": "DECIMAL(30, 3)", "t": "TIMESTAMP(6)", "r": "DOUBLE"}
    same = {"i": 1, "d": "-1.500", "t": "1969-12-31T23:59:59.999", "r": 0.5}
    near = {"i": 257, "d": "-1.501", "t": "1969-12-31T23:59:59.999001", "r": 0.5 + 1e-12}
    ours.create(lake.path("probes"), Layout(wider))
    ours.write(lake.path("probes"), [same, *(same | {name: near[name]} for name in near)])
    session = lake.batch()
    lake.declare(session, lake.path("t"), ", ".join(map(" ".join, wider.items())))
    found = session.sql(lookup_join("p.i, p.d, p.t, p.r", "probes", equal(stored)))
    assert found == [(1, -1.5, "1969-12-31T23:59:59.999", 0.5), *[(None,) * 4] * 4]


def test_local_times_and_minus_zero_beside_the_key(lake, ours):
    columns = {"k": "INT", "z": "TIMESTAMP(3) WITH LOCAL TIME ZONE", "r": "DOUBLE"}
    ours.create(lake.path("t"), Layout(columns, ["k"]))
    lake.load("t", "k,z,r\n1,2024-03-31T01:30:00Z,-0.0\n2,2024-03-31T00:30:00Z,0.0\n")
    session = lake.batch({"table.local-time-zone": "Europe/Berlin"})  # Its summer time began then.
    lake.declare(session, lake.path("t"))
    query = lookup_join("f.k, CAST(p.z AS STRING)", "t", "f.k = p.k AND f.z = p.z AND -f.r = p.r")
    expected = [(1, "2024-03-31 03:30:00.000"), (2, "2024-03-31 01:30:00.000")]
    assert sorted(session.sql(query)) == expected


def test_an_earlier_snapshot_has_its_own_columns(lake):
    lake.load("t", "k,old,w\n1,10,0\n", "--key", "k")
    lake.tarn("alter", lake.path("t"), "--drop=old", "--add=later:BIGINT")
    session = lake.batch()
    lake.declare(session, lake.path("t"), "k BIGINT NOT NULL, `old` BIGINT", {"at": "1"})
    assert session.sql(lookup_join("p.`old`", "t", "f.k = p.k")) == [(10,)]
    lake.declare(session, lake.path("t"), "k BIGINT, later BIGINT", {"at": "1"})
    with pytest.raises(RuntimeError, match="Column `later` is declared, but"):
        session.sql(f"EXPLAIN {lookup_join('p.later', 't', 'f.k = p.k')}")


def test_a_logical_table_on_s3_with_long_values(lake, bucket):
    long, names = "é" * 5000, ("ours", "theirs")
    for name in names:
        rows = f"id,text\n{long},{name}{long}\nb,{name}😀\n"
        lake.tarn("import", f"{bucket}/tenants#{name}", "-", "--key", "id", stdin=rows)
    lake.load("probes", f"id\n{long}\nb\nc\n")
    session = lake.batch()
    lake.declare(session, f"{bucket}/tenants#ours", "id STRING, text STRING", ASYNC)
    found = session.sql(lookup_join("p.text", "probes", "f.id = p.id"))
    assert found == [(f"ours{long}",), ("ours😀",), (None,)]


ENGINES = ("row-kinds", "vectors", "first-row", "partial-update", "vectors-sums")


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ({}, "'shuffle'='true'"),
        pytest.param(ASYNC, "'output-mode'='ordered'", marks=long_test),
        pytest.param(ASYNC, "'output-mode'='allow_unordered', 'shuffle'='true'", marks=long_test),
        pytest.param({"lookup.cache": "full"}, "'shuffle'='true'", marks=long_test),
    ],
)
def test_four_tasks_under_every_merge_engine_while_tables_change(lake, ours, options, hint):
    session, batch = lake.streaming({"parallelism.default": "4"}), lake.batch()
    tables = {f"t{i}": KINDS[name] for i, name in enumerate(ENGINES)}
    writes = {name: kind.writes(seed=3) for name, kind in tables.items()}
    for name, kind in tables.items():
        layout = kind.layout
        assert not UNCOMPACTED.items() <= layout.options.items()
        ours.create(
            lake.path(name), Layout(layout.columns, ["k"], [], layout.options | {"bucket": "4"})
        )
        lake.declare(session, lake.path(name), None, ALWAYS_FRESH | options, f"dim_{name}")
    feed = session.feed("feed", "step INT, k INT")
    select = "f.step, f.k, " + ", ".join(f"{name}.a, {name}.b" for name in tables)
    hints = ", ".join(f"LOOKUP('table'='{name}', {hint})" for name in tables)
    joins = "".join(
        f" LEFT JOIN dim_{name} FOR SYSTEM_TIME AS OF f.now AS {name} ON f.k = {name}.k"
        for name in tables
    )
    columns = "step INT, k INT, " + ", ".join(f"a{name} INT, b{name} STRING" for name in tables)
    job = lake.start(
        session, f"SELECT /*+ {hints} */ {select} FROM {timed('feed')}{joins}", columns
    )

    keys, expected, other_key = {12345}, [], "k,a,op\n54321,1,+I\n"
    for step in range(3):
        for name in tables:
            ours.write(lake.path(name), rows := next(writes[name]))
            keys |= {row["k"] for row in rows}
        probes = [(step, key) for key in keys]
        # Beside the lookups go compactions, and commits of a key that is not asked for.
        compactions = [lake.tarn.start("compact", lake.path(name)) for name in tables]
        for index, name in enumerate(tables):
            feed.send(probes[index :: len(tables)])
            lake.load(name, other_key if name == "t0" else "k,a\n54321,1\n")
        assert [process.wait() for process in compactions] == [0] * len(tables)
        found = lake.joined(job, len(expected) + len(probes))
        source = f"(VALUES {', '.join(map(str, probes))}) AS f (step, k)"
        plain = "".join(f" LEFT JOIN {name} ON f.k = {name}.k" for name in tables)
        expected += batch.sql(f"SELECT {select} FROM {source}{plain}")
        assert sorted(found) == sorted(expected)
