"""pypaimon and fastavro, on what Tarn wrote."""

import json
from itertools import islice

import fastavro
import pytest

from .engines import Layout
from .kinds import KINDS, NESTED, PLAIN, SCALARS, Kind, keyed
from .rows import lines, only

DAYS = {"day": ["1969-12-31", "2024-05-14"]}

# Within what pypaimon can do: docs/compatibility.md has the limits.
SHARED_KINDS = {
    "scalars": keyed({"k": "BIGINT"} | {k: v for k, v in SCALARS.items() if "(9)" not in v}),
    "nested": keyed({"k": "INT"} | NESTED),
    "partitions": keyed({"day": "DATE"} | PLAIN, {}, ["day", "k"], ["day"], choices=DAYS),
    "append": Kind(Layout(PLAIN), deletes=False),
}


@pytest.fixture
def table(tmp_path):
    return tmp_path / "default.db" / "t"


@pytest.mark.parametrize("name", SHARED_KINDS)
def test_pypaimon_and_tarn_read_each_others_commits(name, ours, pypaimon, table):
    kind = SHARED_KINDS[name]
    key, writes, model = kind.layout.key, kind.writes(1), {}

    def write(engine):
        rows = next(writes)
        engine.write(table, rows)
        for row in rows:
            model[json.dumps(only(row, key)) if key else len(model)] = row

    ours.create(table, kind.layout)
    write(ours)
    write(ours)
    if key:
        ours.delete(table, [model.popitem()[1]])
    assert lines(pypaimon.read(table)) == lines(model.values())
    write(pypaimon)
    assert lines(ours.read(table)) == lines(model.values())
    write(ours)
    ours.compact(table)
    assert lines(pypaimon.read(table)) == lines(model.values())


@pytest.mark.parametrize("name", ["vectors", "dynamic-buckets", "partial-update"])
def test_pypaimon_reads(name, ours, pypaimon, table):
    ours.create(table, KINDS[name].layout)
    for rows in islice(KINDS[name].writes(1), 3):
        ours.write(table, rows)
    assert lines(pypaimon.read(table)) == lines(ours.read(table)) != []


def read_avro(path):
    with path.open("rb") as file:
        reader = fastavro.reader(file)
        return reader.writer_schema, list(reader)


def test_fastavro_finds_the_files_through_the_manifests(ours, table):
    ours.create(table, KINDS["vectors"].layout)
    for rows in islice(KINDS["vectors"].writes(1), 3):
        ours.write(table, rows)
    latest = (table / "snapshot/LATEST").read_text()
    snapshot = json.loads((table / f"snapshot/snapshot-{latest}").read_text())
    live = {}
    for member in ("baseManifestList", "deltaManifestList"):
        for manifest in read_avro(table / "manifest" / snapshot[member])[1]:
            path = table / "manifest" / manifest["_FILE_NAME"]
            entries = read_avro(path)[1]
            assert path.stat().st_size == manifest["_FILE_SIZE"]
            assert len(entries) == manifest["_NUM_ADDED_FILES"] + manifest["_NUM_DELETED_FILES"]
            for entry in entries:
                file = entry["_FILE"]
                if entry["_KIND"] == 0:
                    live[file["_FILE_NAME"], file["_LEVEL"]] = file["_ROW_COUNT"]
                else:
                    del live[file["_FILE_NAME"], file["_LEVEL"]]
    assert live == {(f["name"], f["level"]): f["rows"] for f in ours.run.rows("files", table)}
    assert sum(live.values()) == snapshot["totalRecordCount"]


def test_manifests_have_javas_schemas(ours, java, tmp_path):
    def schemas(engine, table):
        engine.create(table, KINDS["dynamic-buckets"].layout)
        engine.write(table, [{"k": 1}])
        patterns = ("manifest-list-*", "manifest-????????-*", "index-manifest-*")
        return [read_avro(next((table / "manifest").glob(pattern)))[0] for pattern in patterns]

    javas = schemas(java, tmp_path / "java")
    # Paimon 2.1 has added these, which may be missing.
    listed, file = javas[0]["fields"], javas[1]["fields"][-1]["type"]["fields"]
    added = [listed.pop()["name"], listed.pop()["name"], file.pop()["name"]]
    assert added == ["_EXTRA_FILES", "_TOTAL_BUCKETS", "_WRITE_COLS_SEQUENCES"]
    assert schemas(ours, tmp_path / "tarn") == javas


@pytest.mark.parametrize("codec", ["null", "deflate", "zstandard"])
def test_tarn_reads_manifests_that_fastavro_rewrote(codec, ours, table):
    kind = KINDS["dynamic-buckets"]
    ours.create(table, kind.layout)
    ours.write(table, next(kind.writes(1)))
    expected = lines(ours.read(table))

    def rewrite(path):
        schema, records = read_avro(path)
        schema["fields"].reverse()
        for record in records if path.name.startswith("manifest-list-") else ():
            record["_FILE_SIZE"] = rewrite(path.with_name(record["_FILE_NAME"]))
        with path.open("wb") as file:
            fastavro.writer(file, schema, records, codec=codec, sync_interval=1)
        return path.stat().st_size

    (path,) = table.glob("snapshot/snapshot-*")
    snapshot = json.loads(path.read_text())
    snapshot["deltaManifestListSize"] = rewrite(table / "manifest" / snapshot["deltaManifestList"])
    path.write_text(json.dumps(snapshot))
    assert lines(ours.read(table)) == expected
