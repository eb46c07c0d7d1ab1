"""What Python shows of another engine's job. tests/interop/flink has real ones."""

import json

import pyarrow as pa
import pytest

import tarn


def test_a_job_is_listed_and_can_be_marked_as_stopped(tmp_path):
    rows = pa.table({"k": [1], "v": ["a"]})
    tarn.create(tmp_path / "t", rows.schema, key=["k"]).upsert(rows)
    path = tmp_path / "t/snapshot/snapshot-1"
    as_flink = {"commitUser": "flink", "commitIdentifier": 1, "properties": {}}
    path.write_text(json.dumps(json.loads(path.read_text()) | as_flink))

    table = tarn.open(tmp_path / "t")
    assert [(job["user"], job["at_work"]) for job in table.info()["other_jobs"]] == [
        ("flink", True)
    ]
    assert [report["stands_back"] for report in table.maintain()] == [True] * 4
    with pytest.raises(tarn.UnsupportedError, match="commit user 'flink'"):
        table.upsert(rows)
    table.mark_job_stopped("flink")
    assert table.upsert(rows) == 3
