"""The tables in ../shared/paimon, which several versions of Java Paimon wrote."""

import json
import shutil
from pathlib import Path

import pytest

from .rows import latest_schema, lines, only

REFERENCE = Path(__file__).resolve().parents[3] / "shared" / "paimon"
NAMES = sorted(path.name for path in REFERENCE.glob("tables/*")) or ["absent"]


def expected_rows(name):
    return [json.loads(line) for line in (REFERENCE / "expected" / f"{name}.jsonl").open()]


@pytest.fixture(params=NAMES)
def table(request, shared, tmp_path):
    copy = tmp_path / request.param
    shutil.copytree(shared / "paimon/tables" / copy.name, copy)
    for path in [copy, *copy.rglob("*")]:
        path.chmod(0o755)
    return copy


def test_scan_and_get_give_the_expected_rows(table, ours):
    expected = expected_rows(table.name)
    assert lines(ours.read(table)) == lines(expected)
    if latest_schema(table)["primaryKeys"]:
        assert ours.get(table, expected) == expected


def test_writing_and_compacting_give_what_they_give_in_java(table, ours, request):
    is_avro = next(table.glob("manifest/manifest-list-*")).read_bytes().startswith(b"Obj")
    java = request.getfixturevalue("java" if is_avro else "java_2_0")
    twin = shutil.copytree(table, table.with_name("twin"))
    key, old = latest_schema(table)["primaryKeys"], expected_rows(table.name)
    # Each key gets the values of the next row, and one key is new.
    rows = [after | only(row, key) for row, after in zip(old, old[1:], strict=False)]
    fresh = next((name for name in reversed(key) if type(old[0][name]) is int), None)
    rows.append(old[0] | ({fresh: 99} if fresh else {}))

    for engine, path in ((ours, table), (java, twin)):
        engine.write(path, rows)
    assert lines(java.read(table)) == lines(ours.read(table)) != lines(old)
    for engine, path in ((ours, table), (java, twin)):
        engine.compact(path)
    expected = java.read(twin)
    assert lines(ours.read(table)) == lines(java.read(table)) == lines(expected)
    if key:
        assert ours.get(table, expected) == expected


@pytest.mark.parametrize("name", ["pk_changelog_input_java2", "pk_changelog_lookup_java2"])
def test_the_changelog_is_the_one_java_streams(name, shared, ours):
    expected = expected_rows(f"{name}.changes")
    for change in expected:
        change["_op"] = change.pop("_kind")
    assert ours.stream(shared / "paimon/tables" / name) == expected
