"""Java in one time zone and Tarn in another. ORC's bytes depend on the zone of their writer."""

import pytest

from . import test_java
from .engines import Layout
from .rows import latest_schema, lines

LOCAL, ZONED = "TIMESTAMP(6)", "TIMESTAMP(6) WITH LOCAL TIME ZONE"
LEGACY = "orc.timestamp-ltz.legacy.type"
ZONES = ["UTC", "Asia/Shanghai", "America/Los_Angeles", "GMT+08:00", "GMT-03:30", "Asia/Kolkata"]

# Both seasons, an hour that Los Angeles has twice, China's summer time, either side of 1970, and
# the years in which Java's zones differ from the system's.
TIMES = [
    "1800-06-01T12:00:00",
    "1890-06-01T12:00:00.25",
    "1900-06-01T12:00:00",
    "1969-12-31T22:00:00.5",
    "1970-01-01T03:00:00.123456",
    "1988-07-01T12:00:00",
    "2024-01-15T10:00:00.000001",
    "2024-07-15T10:00:00",
    "2024-11-03T01:30:00",
    "2100-07-01T00:00:00",
]


@pytest.fixture
def java(java_in_shanghai):
    """A JVM of this module's own, since its tests change the zone."""
    return java_in_shanghai


@pytest.fixture(autouse=True)
def tarn_is_elsewhere(tarn):
    tarn.env["TZ"] = "Australia/Adelaide"


def layout(columns, options=None):
    return Layout(
        {"k": "INT"} | columns, ["k"], [], {"bucket": "1", "file.format": "orc"} | (options or {})
    )


def zoned_rows(times, first=0):
    return [{"k": first + k, "z": f"{time}Z"} for k, time in enumerate(times)]


@pytest.mark.parametrize("name", ["scalars", "scalars-orc", "legacy-partitions"])
def test_tables_pass_both_ways(name, java, ours, tmp_path):
    test_java.test_the_same_writes_give_the_same_rows_whoever_writes_and_reads(
        name, java, ours, tmp_path
    )


@pytest.mark.parametrize("legacy", ["true", "false"])
@pytest.mark.parametrize("zone", ZONES)
def test_times_pass_both_ways(zone, legacy, java, ours, tmp_path):
    table, java = tmp_path / "t", java.in_zone(zone)
    columns = {"t": LOCAL, "z": ZONED, "list": {"type": "ARRAY", "element": ZONED}}
    rows = [
        {"k": k, "t": time, "z": f"{time}Z", "list": [f"{time}Z", None]}
        for k, time in enumerate(TIMES * 2)
    ]
    java.create(table, layout(columns, {LEGACY: legacy}))
    java.write(table, rows[: len(TIMES)])
    ours.write(table, rows[len(TIMES) :])
    assert lines(java.read(table)) == lines(ours.read(table)) == lines(rows)
    ours.run("check", table)
    ours.compact(table)
    assert lines(java.in_zone("Pacific/Auckland").read(table)) == lines(rows)
    assert lines(java.find(table, [{"z": rows[7]["z"]}])[0]) == lines(rows[7 :: len(TIMES)])


@pytest.mark.parametrize("zone", ZONES)
def test_a_zone_that_the_file_does_not_name_is_found_from_its_bounds(zone, java, ours, tmp_path):
    table, java = tmp_path / "t", java.in_zone(zone)
    rows = zoned_rows(["2024-01-15T10:00:00.5", "2024-01-20T10:00:00", "2024-07-15T10:00:00"])
    java.create(table, layout({"z": ZONED}))
    java.write(table, rows)
    assert lines(ours.read(table)) == lines(rows)
    assert ours.get(table, [{"k": 2}]) == [rows[2]]


def test_a_zone_that_cannot_be_told_is_asked_for(java, ours, tmp_path):
    table, java = tmp_path / "t", java.in_zone("Europe/London")  # In winter it looks like UTC.
    rows = zoned_rows(["2024-01-15T10:00:00", "2024-07-15T10:00:00", "2024-12-15T10:00:00"])
    java.create(table, layout({"z": ZONED}))
    java.write(table, rows)
    for command in ("scan", "compact"):
        ours.write(table, zoned_rows(["2025-07-01T00:00:00"], first=3))
        assert "set tarn.orc.time-zone" in ours.run.error(command, table)
    assert len(ours.run.rows("scan", table, "--columns", "k")) == 4

    assert "'Europe/Londn'" in ours.run.error(
        "alter", table, "-o", "tarn.orc.time-zone=Europe/Londn"
    )
    ours.run("alter", table, "-o", "tarn.orc.time-zone=Asia/Shanghai")
    assert "was not 'Asia/Shanghai'" in ours.run.error("scan", table)
    ours.run("alter", table, "-o", "tarn.orc.time-zone=Europe/London")
    assert lines(ours.read(table)) == lines(java.read(table))
    assert ours.get(table, [{"k": 1}]) == [rows[1]]
    assert LEGACY in ours.run.error("alter", table, "-o", f"{LEGACY}=false")


def test_without_bounds_only_the_option_tells_the_zone(java, ours, tmp_path):
    table, rows = tmp_path / "t", zoned_rows(TIMES)
    java.create(table, layout({"z": ZONED}, {"metadata.stats-mode": "none"}))
    java.write(table, rows)
    assert LEGACY in ours.run.error("scan", table)
    ours.run("alter", table, "-o", "tarn.orc.time-zone=PRC")
    assert lines(ours.read(table)) == lines(rows)


def test_a_table_that_tarn_makes_depends_on_no_zone(java, ours, tmp_path):
    table = tmp_path / "t"
    rows = zoned_rows([*TIMES, "2024-03-10T02:30:00"])  # Los Angeles skips that hour.
    ours.create(table, layout({"z": ZONED}))
    assert latest_schema(table)["options"][LEGACY] == "false"
    java.write(table, rows[:5])
    ours.write(table, rows[5:])
    assert lines(java.in_zone("America/Los_Angeles").read(table)) == lines(rows)
    assert lines(ours.read(table)) == lines(rows)


def test_folders_of_zoned_partitions_depend_on_no_zone_or_say_so(java, ours, tmp_path):
    rows = zoned_rows(TIMES[-2:])
    ours.create(tmp_path / "tarn", Layout({"k": "INT", "z": ZONED}, [], ["z"]))
    ours.write(tmp_path / "tarn", rows[:1])
    java.write(tmp_path / "tarn", rows[1:])
    assert lines(java.read(tmp_path / "tarn")) == lines(ours.read(tmp_path / "tarn")) == lines(rows)

    options = {"partition.legacy-name": "false"}
    java.create(tmp_path / "java", Layout({"k": "INT", "z": ZONED}, [], ["z"], options))
    java.write(tmp_path / "java", rows)
    assert "the folders of 'z' in its own time zone" in ours.run.error("scan", tmp_path / "java")
