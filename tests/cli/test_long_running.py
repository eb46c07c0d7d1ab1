"""follow, maintain and running imports: positions, pipes and signals."""

import io
import json
import signal
import subprocess

import pyarrow.parquet as pq
import pytest

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture
def table(tarn):
    """Snapshots: 1 has the keys 1 and 2; 2 changes 1 and repeats 2; 3 deletes 2."""
    tarn("import", "t", "-", "--key", "id", "--buckets", "1", stdin="id,v\n1,a\n2,b\n")
    tarn("import", "t", "-", stdin="id,v\n1,c\n2,b\n")
    tarn("delete", "t", "2")
    return "t"


def changes(tarn, table, *flags):
    rows = tarn.rows("follow", table, "--until-end", *flags)
    return [(row["_snapshot"], row["_op"], row["id"], row["v"]) for row in rows]


def test_follow_starts_from_the_present_rows(tarn, table):
    assert changes(tarn, table) == [(3, "+I", 1, "c")]
    assert changes(tarn, table, "--from", "latest") == []
    assert changes(tarn, table, "--from", "earliest")[:2] == [(1, "+I", 1, "a"), (1, "+I", 2, "b")]
    assert "soon" in tarn.error("follow", table, "--from", "soon")


def test_follow_diff_and_changelog(tarn, table):
    diff = changes(tarn, table, "--from", "2", "--diff")
    assert diff == [(2, "-U", 1, "a"), (2, "+U", 1, "c"), (3, "-D", 2, "b")]
    changelog = changes(tarn, table, "--from", "2", "--changelog")
    assert [change[1:3] for change in changelog] == [("+I", 1), ("+I", 2), ("-D", 2)]


def test_a_consumer_resumes_lags_and_can_be_moved(tarn, table):
    assert changes(tarn, table, "--consumer", "c") == [(3, "+I", 1, "c")]
    assert changes(tarn, table, "--consumer", "c") == []
    tarn("import", table, "-", stdin="id,v\n5,e\n")
    [consumer] = tarn.rows("consumer", "list", table)
    assert (consumer["name"], consumer["next_snapshot"], consumer["lag_snapshots"]) == ("c", 4, 1)
    assert "a lag of 1 snapshot" in tarn("info", table).stdout
    assert changes(tarn, table, "--consumer", "c") == [(4, "+I", 5, "e")]
    tarn("consumer", "reset", table, "c")
    assert len(changes(tarn, table, "--consumer", "c")) == 2
    tarn("consumer", "reset", table, "c", "--to", "4")
    assert len(changes(tarn, table, "--consumer", "c")) == 1
    tarn("consumer", "remove", table, "c")
    assert "'c'" in tarn.error("consumer", "remove", table, "c")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_follow_delivers_as_commits_land_and_stops_cleanly(tarn, table, stop):
    follower = tarn.start("follow", table, "--consumer", "c", "--from", "latest", **PIPES)
    assert follower.stdout.readline() == b"_op,_snapshot,id,v\n"
    tarn("import", table, "-", stdin="id,v\n5,e\n")
    assert follower.stdout.readline() == b"+I,4,5,e\n"
    follower.send_signal(stop)
    assert follower.communicate() == (b"", b"")
    assert follower.returncode == 0
    assert changes(tarn, table, "--consumer", "c") == []


def test_rows_left_in_a_closed_pipe_come_again(tarn, table):
    follower = tarn.start("follow", table, "--consumer", "c", bufsize=0, **PIPES)
    assert follower.stdout.readline() == b"_op,_snapshot,id,v\n"
    assert follower.stdout.read(2) == b"+I"
    follower.stdout.close()
    assert follower.wait() == 0
    assert changes(tarn, table, "--consumer", "c") == [(3, "+I", 1, "c")]


def test_rows_that_a_full_disk_refused_come_again(tarn, table):
    with open("/dev/full", "wb") as full:
        flags = ["--consumer", "c", "--until-end", "--output", "jsonl"]
        assert tarn.start("follow", table, *flags, stdout=full).wait() == 2
    assert changes(tarn, table, "--consumer", "c") == [(3, "+I", 1, "c")]


def test_an_idle_follower_ends_with_its_reader(tarn, table):
    follower = tarn.start("follow", table, "--from", "latest", **PIPES)
    follower.stdout.readline()
    follower.stdout.close()
    assert follower.wait(timeout=30) == 0


def test_a_stalled_follower_can_be_stopped_and_loses_nothing(tarn, big):
    follower = tarn.start("follow", big, "--consumer", "c", **PIPES)
    follower.stdout.read(100)
    follower.terminate()
    follower.wait(timeout=30)
    assert tarn("follow", big, "--consumer", "c", "--until-end").stdout.count("\n") == 200_001


def test_follow_to_parquet_is_acknowledged_with_its_footer(tarn, table):
    flags = ["--consumer", "c", "--until-end", "--output", "parquet"]
    printed = tarn("follow", table, *flags, binary=True).stdout
    assert pq.read_table(io.BytesIO(printed))["id"].to_pylist() == [1]
    assert changes(tarn, table, "--consumer", "c") == []


def test_a_running_feed_commits_what_it_has_when_stopped(tarn):
    flags = ["--key", "id", "--format", "jsonl", "--commit-every", "2"]
    feed = tarn.start("import", "t", "-", *flags, stdin=subprocess.PIPE, bufsize=0, **PIPES)
    feed.stdin.write(b'{"id": 1}\n{"id": 2}\n{"id": 3}\n')
    while b"Committed" not in (line := feed.stderr.readline()):
        assert line
    feed.terminate()
    assert feed.wait(timeout=30) == 0
    assert tarn.count("t") == 3


def test_an_interrupted_import_changes_nothing(tarn, table):
    process = tarn.start("import", table, "-", stdin=subprocess.PIPE, bufsize=0, **PIPES)
    process.stdin.write(b"id,v\n" + b"7,x\n" * 100_000)  # Returns once most of it has been read.
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=30) == 2
    assert tarn.count(table) == 1


@pytest.fixture
def untidy(tarn):
    """Partition p=0 has one file, and p=1 has three, which is one too many."""
    options = ["-o", "write-only=true", "-o", "num-sorted-run.compaction-trigger=2"]
    layout = ["--key", "p,id", "--partition-by", "p", "--buckets", "1"]
    tarn("import", "t", "-", *layout, *options, stdin="p,id\n0,1\n1,1\n")
    for key in (2, 3):
        tarn("import", "t", "-", stdin=f"p,id\n1,{key}\n")
    return "t"


def test_maintain_explains_works_and_then_rests(tarn, untidy):
    assert "p=1" in tarn("maintain", untidy, "--dry-run", "--output", "table").stdout
    assert [owed["service"] for owed in tarn.rows("info", untidy)[0]["owed"]] == ["compact"]
    assert len(tarn.rows("files", untidy)) == 4

    reports = tarn.rows("maintain", untidy)
    assert [r["service"] for r in reports] == ["compact", "cluster", "offload", "clean"]
    assert reports[0]["partitions_planned"] == 1
    assert reports[0]["reason"] and reports[0]["plan_ms"] > 0
    assert len(tarn.rows("files", untidy)) < 4

    [again] = tarn.rows("maintain", untidy, "--only", "compact")
    assert (again["mode"], again["partitions_planned"]) == ("incremental", 0)
    [full] = tarn.rows("maintain", untidy, "--only", "compact", "--full")
    assert (full["mode"], full["partitions_examined"]) == ("full", 2)


def test_watch_keeps_going_and_stops_cleanly(tarn, untidy):
    flags = ["--watch", "--interval", "50ms", "--only", "compact", "--output", "jsonl"]
    watcher = tarn.start("maintain", untidy, *flags, **PIPES)
    rounds = map(json.loads, watcher.stdout)
    assert next(rounds)["tasks_committed"] == 1
    for key in (2, 3):
        tarn("import", untidy, "-", stdin=f"p,id\n0,{key}\n")
    assert any(report["tasks_committed"] for report in rounds)
    watcher.terminate()
    watcher.communicate()
    assert watcher.returncode == 0


def test_compact_leaves_one_run_per_bucket(tarn, untidy):
    assert "Compacted" in tarn("compact", untidy).stderr
    assert sorted(file["rows"] for file in tarn.rows("files", untidy)) == [1, 3]
    assert tarn("compact", untidy).stderr == "Nothing to compact.\n"


def test_offload_shows_in_files_and_info_and_drop_clears_both_tiers(tarn, untidy, bucket, minio):
    tarn("alter", untidy, "-o", f"tarn.offload.path={bucket}/cold", "-o", "tarn.offload.after=0s")
    tarn("compact", untidy)
    assert {file["tier"] for file in tarn.rows("files", untidy)} == {"cold"}
    [info] = tarn.rows("info", untidy)
    assert (info["hot_files"], info["cold_files"]) == (0, 2)
    assert len(tarn.rows("get", untidy, "1,3")) == 1
    tarn("drop", untidy, "--yes")
    assert minio.objects(bucket) == []
