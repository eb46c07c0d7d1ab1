"""A run that dies between its commit and the steps that show it, and the run that follows."""

import json
import shutil

import pytest


@pytest.fixture
def table(tarn):
    """Has row 1, and row 2 in a commit that is not shown."""
    tarn("import", "t", "-", "--key=id", "-otarn.iceberg=true", stdin="id,v,n\n1,a,1\n")
    table = tarn.folder / "t"
    shutil.copytree(table / "metadata", tarn.folder / "metadata")
    tarn("import", "t", "-", stdin="id,v,n\n2,b,1\n")
    (table / "snapshot/snapshot-4").unlink()
    (table / "snapshot/LATEST").unlink()
    shutil.rmtree(table / "metadata")
    (tarn.folder / "metadata").rename(table / "metadata")
    return table


def rows_in_iceberg(table):
    version = (table / "metadata/version-hint.text").read_text().strip()
    shown = json.loads((table / f"metadata/v{version}.metadata.json").read_text())
    return int(shown["snapshots"][-1]["summary"]["total-records"])


@pytest.mark.parametrize(
    ("words", "stdin"),
    [
        (["import", "t", "-", "--sync"], "id,v,n\n1,a,1\n2,b,1\n"),
        (["import", "t", "-"], "id,v,n\n"),
        (["delete", "t", "--where", "id = 3"], ""),
    ],
)
def test_a_write_with_nothing_to_do_shows_the_rows(tarn, table, words, stdin):
    tarn(*words, "--dry-run", stdin=stdin)
    assert tarn.count("t") == rows_in_iceberg(table) == 1
    tarn(*words, stdin=stdin)
    assert tarn.count("t") == rows_in_iceberg(table) == 2


@pytest.mark.usefixtures("table")
def test_a_feed_builds_on_the_rows(tarn):
    update = {"op": "u", "after": {"id": 2, "v": "__debezium_unavailable_value", "n": 5}}
    tarn("import", "t", "-", "--rejects=bad.jsonl", stdin=json.dumps(update))
    assert tarn.rows("get", "t", "2") == [{"id": 2, "v": "b", "n": 5}]


@pytest.mark.parametrize("words", [["2"], ["--keys", "-"], ["--where", "id = 2"]])
@pytest.mark.usefixtures("table")
def test_a_delete_reaches_the_rows(tarn, words):
    tarn("delete", "t", *words, stdin="id\n2\n")
    assert tarn.rows("scan", "t", "--columns=id") == [{"id": 1}]
