"""Tarn beside a Flink job that is running: each test is a way in which one could harm the other."""

import json
import subprocess
from contextlib import closing

import pytest

from servers import TarnServer, request, wait_until

from .cluster import with_options

TABLE = "lake/default.db/t"
COLUMNS = "k INT, n INT, v STRING"
WRITE_ONLY = {"bucket": 2, "write-only": "true"}
BY_SNAPSHOT = WRITE_ONLY | {"sequence.snapshot-ordering": "true"}
KEEP_ONE = {"snapshot.num-retained.min": 1, "snapshot.num-retained.max": 1}


class Pipeline:
    """A table, and a Flink job that writes what it is sent."""

    def __init__(self, flink, tarn, options, keyed=True, **streaming):
        self.flink, self.tarn, self.streaming = flink, tarn, streaming
        self.catalog = {"warehouse": tarn.folder / "lake"}
        key = ", PRIMARY KEY (k) NOT ENFORCED" if keyed else ""
        flink.batch(self.catalog).sql(f"CREATE TABLE t ({COLUMNS}{key}) {with_options(options)}")
        self.appended = {}  # Rows by snapshot, since the snapshots may expire.
        self.start()

    def start(self, restore_from=None):
        settings = {"execution.state-recovery.path": restore_from} if restore_from else {}
        session = self.flink.streaming(self.catalog, settings, **self.streaming)
        self.feed = session.feed("feed", COLUMNS)
        self.job = session.start("INSERT INTO t SELECT * FROM feed")
        self.job.wait_until_running()

    def send(self, keys, value, n=0):
        """Returns once Flink has committed the rows, whether or not they win."""
        before = self.rows_appended()
        self.feed.send((key, n, value) for key in keys)
        wait_until(lambda: self.rows_appended() - before >= len(keys))

    def snapshots(self):
        """Those that Flink has made."""
        return [one for one in read_snapshots(self.tarn) if ".after-" not in one["commitUser"]]

    def rows_appended(self):
        self.appended |= {
            one["id"]: one["deltaRecordCount"]
            for one in self.snapshots()
            if one["commitKind"] == "APPEND"
        }
        return sum(self.appended.values())

    def settle(self):
        """Waits out the empty commits that follow Flink's last rows."""
        for _ in range(2):
            self.job.checkpoint()
        count = self.job.status()["checkpoints"]
        wait_until(lambda: self.job.status()["checkpoints"] > count + 2)

    @property
    def user(self):
        return self.snapshots()[-1]["commitUser"]

    def read_with_flink(self):
        return dict(self.flink.batch(self.catalog).sql("SELECT v, COUNT(*) FROM t GROUP BY v"))


class SteppedPipeline(Pipeline):
    """Its job takes no checkpoint after the last rows, so it forgets nothing for being idle."""

    def __init__(self, flink, tarn, options, keyed=True):
        options = options | {"commit.force-create-snapshot": "true"}
        super().__init__(flink, tarn, options, keyed, checkpoint_every="1 h")

    def send(self, keys, value, n=0):
        self.feed.send((key, n, value) for key in keys)
        return self.commit(len(keys))

    def commit(self, rows):
        """Takes checkpoints until that many more rows are committed, and returns the last."""
        wanted = self.rows_appended() + rows

        def step():
            path = self.job.checkpoint()
            number = int(path.rpartition("-")[2])
            wait_until(lambda: number in [one["commitIdentifier"] for one in self.snapshots()])
            return self.rows_appended() >= wanted and path

        return wait_until(step)


def read_snapshots(tarn):
    snapshots = []
    for path in (tarn.folder / TABLE / "snapshot").glob("snapshot-*"):
        try:
            snapshots.append(json.loads(path.read_text()))
        except FileNotFoundError:  # It has just expired.
            continue
    return sorted(snapshots, key=lambda one: one["id"])


def as_csv(keys, value, n=0):
    return "k,n,v\n" + "".join(f"{key},{n},{value}\n" for key in keys)


def values(tarn):
    """How many rows have each value."""
    lines = tarn("scan", TABLE, "--columns", "v", "--output", "csv").stdout.split()[1:]
    return {value: lines.count(value) for value in set(lines)}


def test_rows_that_would_hide_the_jobs_updates_wait_until_it_has_stopped(flink, tarn):
    pipeline = Pipeline(flink, tarn, WRITE_ONLY)
    pipeline.send(range(10), "first")
    rows = as_csv(range(65_536), "tarn")
    refusal = tarn.error("import", TABLE, "-", stdin=rows)
    for part in (pipeline.user, "sequence.field", "sequence.snapshot-ordering", "--stopped-job"):
        assert part in refusal
    assert pipeline.user in tarn.error("delete", TABLE, "1")
    assert values(tarn) == {"first": 10}

    savepoint = pipeline.job.stop()
    tarn("import", TABLE, "-", "--stopped-job", pipeline.user, stdin=rows)
    pipeline.start(savepoint)
    pipeline.send(range(1000), "updated")
    assert values(tarn) == {"updated": 1000, "tarn": 64_536}
    assert "at work" in tarn.error("import", TABLE, "-", stdin=rows)


@pytest.mark.parametrize("options", [BY_SNAPSHOT, WRITE_ONLY | {"sequence.field": "n"}])
def test_both_write_and_the_last_update_wins(flink, tarn, options):
    pipeline = Pipeline(flink, tarn, options)
    pipeline.send(range(2000), "first", n=1)
    pipeline.settle()
    tarn("import", TABLE, "-", stdin=as_csv(range(65_536), "tarn", n=2))
    pipeline.send(range(1000), "updated", n=3)
    expected = {"updated": 1000, "tarn": 64_536}
    assert values(tarn) == pipeline.read_with_flink() == expected
    assert [row["v"] for row in tarn.rows("get", TABLE, "999", "1000")] == ["updated", "tarn"]

    pipeline.settle()
    tarn("compact", TABLE)
    pipeline.send(range(500), "again", n=4)
    expected |= {"updated": 500, "again": 500}
    assert values(tarn) == pipeline.read_with_flink() == expected
    tarn("check", TABLE)
    assert pipeline.job.status()["restarts"] == 0


def test_dynamic_buckets_are_refused_and_check_finds_what_a_wrong_flag_does(flink, tarn):
    options = {"bucket": -1, "sink.parallelism": 2, "write-only": "true", "sequence.field": "n"}
    pipeline = SteppedPipeline(flink, tarn, options)
    pipeline.send(range(1000, 1020), "first", n=1)
    pipeline.feed.send((key, 1, "updated") for key in range(1000))
    rows = as_csv(range(1000), "tarn")
    assert "in other buckets" in tarn.error("import", TABLE, "-", stdin=rows)
    tarn("check", TABLE)

    tarn("import", TABLE, "-", "--stopped-job", pipeline.user, stdin=rows)  # But it has not.
    pipeline.commit(1000)
    assert tarn.count(TABLE) > 1020
    found = tarn("check", TABLE, status=1)
    assert "lies in two buckets" in found.stdout + found.stderr


def test_tarn_warns_once_and_check_finds_a_snapshot_that_the_job_has_replaced(flink, tarn):
    pipeline = Pipeline(flink, tarn, {"write-only": "true"}, keyed=False)
    pipeline.send([1], "flink")
    pipeline.send([2], "flink")
    pipeline.job.stop()
    # Flink has seen that its snapshot's name is free, and pauses before the rename.
    path = tarn.folder / TABLE / "snapshot" / f"snapshot-{pipeline.snapshots()[-1]['id']}"
    paused = path.rename(tarn.folder / "paused")
    said = tarn("import", TABLE, "-", "--commit-every", "1", stdin=as_csv(range(3), "tarn")).stderr
    assert said.count("Committed") == 3
    assert said.count("REST catalog at /paimon") == 1
    tarn("check", TABLE)

    paused.rename(path)
    found = tarn("check", TABLE, status=1)
    assert path.name in found.stdout
    assert "has replaced that snapshot" in found.stdout


def test_tarn_stands_back_from_a_job_that_compacts_until_it_is_handed_the_work(flink, tarn):
    pipeline = Pipeline(flink, tarn, {"bucket": 1, "num-sorted-run.compaction-trigger": 3})
    pipeline.send(range(100), "first")
    log = tarn.folder / "maintain.log"
    with log.open("w") as out:
        watch = ["--watch", "--interval", "20ms", "--output", "table"]
        tarn.start("maintain", TABLE, *watch, stdout=out, stderr=out)
    flags = ["--maintain-every", "20ms"]
    with closing(TarnServer(tarn.command, "lake", *flags, cwd=tarn.folder, env=tarn.env)) as server:
        assert server.logged("Tarn stands back")
        for round_ in range(12):
            pipeline.send(range(100), f"round-{round_}")
        (status,) = json.loads(request(server.http, "/v1/status")[1])["tables"]
        assert status["maintained_by_job"] == pipeline.user
    assert read_snapshots(tarn) == pipeline.snapshots()
    assert any(one["commitKind"] == "COMPACT" for one in pipeline.snapshots())
    assert pipeline.job.status()["restarts"] == 0
    assert log.read_text().count("Standing back") == 1
    assert "write-only=true" in log.read_text()
    assert "standing back; write-only=true" in tarn("info", TABLE).stdout
    assert "stands back" in tarn.error("compact", TABLE)

    tarn("alter", TABLE, "-o", "write-only=true")
    pipeline.send(range(100), "old options")
    assert tarn.rows("info", TABLE)[0]["stands_back"]
    pipeline.start(pipeline.job.stop())
    for round_ in range(3):
        pipeline.send(range(100), f"write-only-{round_}")
    wait_until(lambda: read_snapshots(tarn) != pipeline.snapshots())
    assert "so Tarn does" in wait_until(lambda: "compact " in log.read_text() and log.read_text())
    assert values(tarn) == {"write-only-2": 100}
    assert pipeline.job.status()["restarts"] == 0


def test_a_fast_writer_leaves_room_for_the_job(flink, tarn):
    pipeline = Pipeline(flink, tarn, {"write-only": "true"}, keyed=False)
    pipeline.send([0], "flink")
    row = '{"k": 0, "n": 0, "v": "tarn"}'
    with subprocess.Popen(["yes", row], stdout=subprocess.PIPE) as rows:
        flags = ["--format", "jsonl", "--commit-every", "1", "--quiet"]
        writer = tarn.start("import", TABLE, "-", *flags, stdin=rows.stdout)
        wait_until(lambda: len(read_snapshots(tarn)) > len(pipeline.snapshots()) + 20)
        for key in range(1, 6):
            pipeline.send([key], "flink")
        assert writer.poll() is None
        writer.kill()
        rows.kill()
    assert pipeline.job.status()["restarts"] == 0


def test_a_stopped_job_is_restored_after_expiry(flink, tarn):
    pipeline = SteppedPipeline(flink, tarn, {"write-only": "true"} | KEEP_ONE, keyed=False)
    checkpoint = pipeline.send([1, 2], "first")  # A restored job asks whether it committed these.
    pipeline.job.cancel()
    tarn("import", TABLE, "-", "--commit-every", "1", stdin=as_csv(range(3), "tarn"))
    tarn("compact", TABLE)
    last = pipeline.snapshots()[-1]["id"]
    assert "can be restored" in tarn("maintain", TABLE, "--dry-run", "--output", "table").stdout
    tarn("maintain", TABLE, "--full")
    assert read_snapshots(tarn)[0]["id"] == last

    pipeline.start(checkpoint)
    pipeline.send([3], "restored")
    assert values(tarn) == {"first": 2, "tarn": 3, "restored": 1}
    assert pipeline.job.status()["restarts"] == 0


def test_flink_writes_while_tarn_compacts_tiers_and_serves(flink, tarn):
    """The arrangement in docs/sharing.md, with a cold tier."""
    tiers = {"tarn.offload.path": tarn.folder / "cold", "num-sorted-run.compaction-trigger": 2}
    pipeline = Pipeline(flink, tarn, BY_SNAPSHOT | tiers | KEEP_ONE)
    pipeline.send(range(5000), "first")  # Its rows are stored with numbers up to 2,500.
    pipeline.settle()
    tarn("compact", TABLE)  # Moves the files as they are, to the top level and the cold tier.
    assert {file["tier"] for file in tarn.rows("files", TABLE)} == {"cold"}
    pipeline.send(range(4000, 5000), "second")
    pipeline.settle()
    assert pipeline.read_with_flink() == {"first": 4000, "second": 1000}

    flags = ["--maintain-every", "20ms"]
    with closing(TarnServer(tarn.command, "lake", *flags, cwd=tarn.folder, env=tarn.env)) as server:
        wait_until(lambda: tarn.rows("info", TABLE)[0]["max_sorted_runs"] == 1)
        status, row = request(server.http, "/v1/tables/default.t/rows/4000")
        assert (status, json.loads(row)) == (200, {"k": 4000, "n": 0, "v": "second"})
        wait_until(lambda: read_snapshots(tarn)[0]["id"] == pipeline.snapshots()[-1]["id"])
    assert values(tarn) == pipeline.read_with_flink() == {"first": 4000, "second": 1000}
    assert pipeline.job.status()["restarts"] == 0
    tarn("check", TABLE)
