"""Sixteen writer processes that are paused and killed. `make test-writers` runs this for longer."""

import json
import os
import subprocess
import sys

import pytest

# By the fewest and the most snapshots that are retained, and other options.
TABLES = {
    "one-snapshot": (1, 1, ["bucket=4"]),
    "deletion-vectors": (1, 3, ["bucket=4", "deletion-vectors.enabled=true"]),
    "dynamic-buckets": (
        2,
        3,
        ["bucket=-1", "dynamic-bucket.target-row-num=4", "dynamic-bucket.max-buckets=6"],
    ),
}
SECONDS_PER_STORAGE = float(os.environ.get("TARN_WRITERS_SECONDS", "9"))


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("storage", ["disk", "s3"])
def test_no_write_is_lost_repeated_or_torn(storage, kind, tarn, root, tmp_path, request):
    folder = tmp_path if storage == "disk" else request.getfixturevalue("bucket")
    fewest, most, options = TABLES[kind]
    retention = [f"snapshot.num-retained.min={fewest}", f"snapshot.num-retained.max={most}"]
    seconds = SECONDS_PER_STORAGE / len(TABLES)
    command = [sys.executable, root / "tools/stress_writers.py", f"{folder}/t", str(seconds)]
    run = subprocess.run(
        [*command, *retention, *options], env=tarn.env, stdout=subprocess.PIPE, check=False
    )
    print(run.stdout.decode())
    report = json.loads(run.stdout)
    assert report["faults"] == {}
    assert report["writes"]["acknowledged"] >= 20
    tarn("check", f"{folder}/t")
