"""SIGKILL at random moments, against a record of what was acknowledged, TARN_KILLS times."""

import os
import random
import signal
import subprocess
import time

import pytest

KILLS = int(os.environ.get("TARN_KILLS", "10"))
KEYS = 300
OPTIONS = {
    "snapshot.num-retained.min": 1,
    "snapshot.num-retained.max": 2,
    "num-sorted-run.compaction-trigger": 3,
}


@pytest.mark.parametrize("store", ["disk", "s3"])
def test_a_killed_command_loses_nothing_and_leaves_nothing(tarn, request, store):
    place = request.getfixturevalue("bucket") if store == "s3" else tarn.folder
    table, chance = f"{place}/t", random.Random(1)

    def load(version):
        rows = "".join(f"{key},{version}\n" for key in range(KEYS))
        (tarn.folder / "rows.csv").write_text("k,v\n" + rows)
        return ["import", table, "rows.csv"]

    options = [f"-o{name}={value}" for name, value in OPTIONS.items()]
    tarn(*load(0), "--key=k", "--buckets=2", f"-otarn.offload.path={place}/cold", *options)
    seconds = {}  # How long each command last took, so that kills fall within it.
    stored = version = kills = 0
    while kills < KILLS:
        version += 1
        command = chance.choice([load(version)] * 3 + [["compact", table], ["maintain", table]])
        started = time.monotonic()
        process = tarn.start(*command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        try:
            process.wait(seconds.get(command[0], 60) * chance.uniform(0.4, 1.1))
            seconds[command[0]] = time.monotonic() - started
        except subprocess.TimeoutExpired:
            process.kill()
            seconds[command[0]] *= 1.05
        message = process.communicate()[1]
        assert process.returncode in (0, -signal.SIGKILL), message
        kills += process.returncode != 0
        values = [row["v"] for row in tarn.rows("scan", table)]
        allowed = {version} if command[0] == "import" else {stored}
        allowed |= {stored} if process.returncode else set()
        assert values == [values[0]] * KEYS and values[0] in allowed
        stored = values[0]
    tarn("check", table)

    tarn("alter", table, "-otarn.orphans.grace=0s", "-osnapshot.num-retained.max=1")
    tarn("compact", table)
    time.sleep(1)  # A store's times are in seconds.
    tarn("maintain", table, "--full")
    minio = request.getfixturevalue("minio") if store == "s3" else None
    files = minio.objects(place) if minio else map(str, place.rglob("*"))
    data = [path.rpartition("/")[2] for path in files if path.endswith(".parquet")]
    assert sorted(data) == sorted(file["name"] for file in tarn.rows("files", table))
