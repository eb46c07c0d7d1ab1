"""The facts in ../shared/data/README.md, which DuckDB computed, reached through the command."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest

KEYS = {
    "planes": "tailnum",
    "airports": "faa",
    "airlines": "carrier",
    "weather": "origin,year,month,day,hour",
}
YEAR = "flights.parquet"
JANUARY = "flights-2013-01.csv"


@pytest.fixture(scope="module")
def data(shared):
    return shared / "data" / "nycflights13"


@pytest.fixture(scope="module")
def lake(module_tarn, data):
    for name, key in KEYS.items():
        module_tarn("import", name, data / f"{name}.csv", "--key", key)
    return module_tarn


def join(lake, *arguments):
    result = lake("join", *arguments, "--output", "arrow", binary=True)
    return pa.ipc.open_stream(result.stdout).read_all(), result.stderr


def test_the_dimensions(lake):
    assert [lake.count(name) for name in KEYS] == [3322, 1458, 16, 26112]
    [plane] = lake.rows("get", "planes", "N14228")
    assert (plane["year"], plane["model"], plane["seats"]) == (1999, "737-824", 149)
    assert lake.count("planes", "--where", "year IS NULL") == 70
    assert lake.rows("get", "airports", "369")[0]["name"] == "Atmautluak Airport"
    assert float(lake.rows("get", "weather", "EWR,2013,11,3,1")[0]["temp"]) == 50


@pytest.mark.parametrize(
    ("table", "on", "file", "matched", "unmatched"),
    [
        ("planes", "tailnum", YEAR, 284_170, 52_606),
        ("planes", "tailnum", JANUARY, 22_525, 4_479),
        ("airports", "dest=faa", YEAR, 329_174, 7_602),
        ("airports", "dest=faa", JANUARY, 26_324, 680),
        ("airlines", "carrier", YEAR, 336_776, 0),
        ("airlines", "carrier", JANUARY, 27_004, 0),
        ("weather", "year,month,day,hour,origin", YEAR, 326_931, 9_845),
        ("weather", KEYS["weather"], JANUARY, 26_443, 561),
    ],
)
def test_join_counts(lake, data, table, on, file, matched, unmatched):
    rows, summary = join(lake, table, data / file, "--on", on, "--inner")
    assert rows.num_rows == matched
    assert f"{matched:,} matched, {unmatched:,} unmatched" in summary


@pytest.mark.parametrize(
    ("file", "seats", "distance"),
    [(YEAR, 38_851_317, 350_217_607), (JANUARY, 3_075_040, 27_188_805)],
)
def test_joined_values(lake, data, file, seats, distance):
    rows, _ = join(lake, "planes", data / file, "--on", "tailnum")
    assert (pc.sum(rows["seats"]).as_py(), pc.sum(rows["distance"]).as_py()) == (seats, distance)


def test_the_airports_that_are_missing(lake, data):
    rows, _ = join(lake, "airports", data / YEAR, "--on", "dest=faa")
    missing = rows.filter(pc.is_null(rows["faa"]))["dest"]
    assert set(missing.to_pylist()) == {"BQN", "PSE", "SJU", "STT"}


def test_revisions_of_the_sp500_sync(tarn, shared):
    first, second, third = sorted((shared / "data" / "sp500").glob("*.csv"))[1:]
    tarn("import", "t", first, "--key", "Symbol")
    summary = tarn("import", "t", second, "--sync").stderr
    assert "20 inserted, 54 updated, 20 deleted, 429 unchanged" in summary
    assert [row["Symbol"] for row in tarn.rows("get", "t", "AAL", "PLTR")] == ["PLTR"]
    summary = tarn("import", "t", third, "--sync").stderr
    assert "34 inserted, 32 updated, 34 deleted, 437 unchanged" in summary
    assert tarn.count("t") == 503
