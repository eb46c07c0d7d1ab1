"""S3 and the cold tier through the command, on a real MinIO and with real kills."""

import random
import subprocess
import time

import pytest

from servers import free_port

ROWS = 3000
SHORT_MEMORY = [
    "--option=snapshot.num-retained.min=1",
    "--option=snapshot.time-retained=0s",
    "--option=tarn.orphans.grace=0s",
]


def create(tarn, table, cold):
    text = "day,id,v\n" + "".join(f"a:{i % 6} é,{i},{i * 7}\n" for i in range(ROWS))
    options = [f"--option=tarn.offload.path={cold}", "--option=tarn.offload.after=0s"]
    tarn("import", table, "-", "--key=day,id", "--partition-by=day", *options, stdin=text)


def run_and_kill(tarn, seconds, *arguments):
    process = tarn.start(*arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    time.sleep(seconds)
    process.kill()
    process.wait()


def timed(tarn, *arguments):
    start = time.monotonic()
    tarn(*arguments)
    return time.monotonic() - start


def cold_paths(tarn, table):
    return sorted(file["path"].removeprefix("s3://") for file in tarn.rows("files", table))


def test_a_table_lives_wholly_on_s3(tarn, bucket, minio):
    table = f"{bucket}/lake/t"
    tarn("import", table, "-", "--key=k", stdin="k,v\n1,a\n2,b\n")
    tarn("import", table.replace("s3:", "s3a:") + "/", "-", stdin="k,v\n2,c\n")
    tarn("compact", table)
    assert tarn.rows("get", table, "2") == [{"k": 2, "v": "c"}]
    assert len(tarn.rows("follow", table, "--until-end", "--consumer=c")) == 2
    tarn("check", table)
    tarn("drop", table, "--yes")
    assert minio.objects(bucket) == []
    assert "not a table" in tarn.error("scan", table)


def test_killed_offloads_lose_nothing_and_leave_nothing(tarn, bucket, minio):
    create(tarn, "timing", f"{bucket}/timing")
    seconds = timed(tarn, "maintain", "timing")
    create(tarn, "t", f"{bucket}/cold")
    rows = sorted(tarn("scan", "t").stdout.splitlines())
    chance = random.Random(1)
    for _ in range(6):
        run_and_kill(tarn, chance.uniform(0.3, 1) * seconds, "maintain", "t")
        assert sorted(tarn("scan", "t").stdout.splitlines()) == rows
    tarn("check", "t")

    tarn("alter", "t", *SHORT_MEMORY)
    tarn("maintain", "t", "--full")
    tarn("maintain", "t", "--full")
    assert minio.objects(f"{bucket}/cold") == cold_paths(tarn, "t")
    assert list(tarn.folder.glob("t/day=*/*/*")) == []
    assert sorted(tarn("scan", "t").stdout.splitlines()) == rows


def test_a_killed_drop_is_finished_by_the_next(tarn, bucket, minio):
    for table in ("kept", "timing", "t"):
        create(tarn, table, bucket)
        tarn("compact", table)
    run_and_kill(tarn, 0.8 * timed(tarn, "drop", "timing", "--yes"), "drop", "t", "--yes")
    tarn("drop", "t", "--yes", status=None)
    assert list(tarn.folder.glob("t/*/*")) == []
    assert minio.objects(bucket) == cold_paths(tarn, "kept")
    assert tarn.count("kept", "--where", "v >= 0") == ROWS


@pytest.mark.parametrize("command", [["scan"], ["check"], ["drop", "--yes"]])
def test_an_unreachable_tier_is_named(command, tarn, bucket):
    create(tarn, "t", bucket)
    tarn("compact", "t")
    endpoint = f"http://127.0.0.1:{free_port()}"
    tarn.env |= {"AWS_ENDPOINT_URL": endpoint, "AWS_MAX_ATTEMPTS": "2"}
    message = tarn.error(command[0], "t", *command[1:])
    assert bucket in message
    assert endpoint in message
    assert len(tarn.rows("files", "t")) > 0


def test_check_finds_a_damaged_cold_object(tarn, bucket, minio):
    create(tarn, "t", bucket)
    tarn("compact", "t")
    path = cold_paths(tarn, "t")[0]
    store = minio.filesystem()
    with store.open_input_stream(path) as file:
        content = bytearray(file.read())
    content[100] ^= 1
    with store.open_output_stream(path) as file:
        file.write(content)
    assert path in tarn("check", "t", status=1).stdout
