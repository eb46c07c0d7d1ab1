"""The connector in a running job, and what it refuses."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

import dist

from ...engines import Layout
from .joins import ALWAYS_FRESH, ASYNC, RETRY, long_test, lookup_join

BY_KEY = "f.k = p.k"
ONE_KEY = "(SELECT CAST(k AS BIGINT) AS k FROM (VALUES (1), (1)) AS v (k))"
MAPPED_ROWS = 12_000  # With few, the lookup files are copied, and a leak of them would not show.
BOTH_WAYS = pytest.mark.parametrize("options", [pytest.param({}, marks=long_test), ASYNC])


def start(lake, options=None, hint="", tasks=1, path=None, columns=None, settings=None):
    """A job that joins its feed's keys to the table t. Gives it and the feed."""
    session = lake.streaming({"parallelism.default": str(tasks), **(settings or {})})
    lake.declare(session, path or lake.path("t"), columns, options)
    feed = session.feed("feed", "k BIGINT")
    query = lookup_join("f.k, p.v", "feed", BY_KEY, hint)
    return lake.start(session, query, "k BIGINT, v BIGINT"), feed


def in_use(lake):
    """The threads of Flink's process, the files that it has open, and those of the cache."""
    process = Path(f"/proc/{lake.flink.cluster.process.pid}")
    found = re.findall(f"{re.escape(lake.cache)}\\S*", (process / "maps").read_text())
    for entry in (*process.glob("task/*/comm"), *process.glob("fd/*")):
        with suppress(FileNotFoundError, ProcessLookupError):
            found.append(
                entry.read_text().strip() if entry.name == "comm" else str(entry.readlink())
            )
    return found


def held(lake):
    """The connector's threads in Flink's process, and the test's files that it holds."""
    ours = ("tarn-cold", "tarn-partition", "tarn-open", lake.cache, str(lake.path("t")))
    return [name for name in in_use(lake) if name.startswith(ours)]


@BOTH_WAYS
def test_a_miss_is_retried_until_its_row_comes_and_both_are_counted(lake, wait_until, options):
    lake.load("t", "k,v\n1,10\n", "--key", "k")
    job, feed = start(lake, options, RETRY.format(5000))
    feed.send([(1,), (2,)])
    wait_until(lambda: sum(job.metric("tarn.misses")) >= 2)
    lake.load("t", "k,v\n2,20\n")
    assert lake.joined(job, 2) == [(1, 10), (2, 20)]
    wait_until(lambda: job.metric("tarn.hits") == [2] and job.metric("tarn.snapshot") == [2])
    assert job.metric("tarn.snapshotLag") == [0]


@BOTH_WAYS
def test_a_failure_is_never_taken_for_a_miss(lake, options):
    lake.load("t", "k,v\n1,10\n", "--key", "k")
    (file,) = lake.path("t").rglob("*.parquet")
    file.write_bytes(bytes(file.stat().st_size))
    session = lake.streaming()
    lake.declare(session, lake.path("t"), options=options)
    cause = f"Tarn: .*{file.name}"
    with pytest.raises(RuntimeError, match=cause):
        session.sql(lookup_join("p.v", ONE_KEY, BY_KEY))
    with pytest.raises(RuntimeError, match=f"{cause}|Async function call has timed out"):
        session.sql(lookup_join("p.v", ONE_KEY, BY_KEY, f"{RETRY.format(2)}, 'timeout'='1 s'"))


@pytest.mark.parametrize("mode", [pytest.param("ordered", marks=long_test), "allow_unordered"])
def test_a_stalled_s3_holds_up_only_its_own_keys(lake, bucket, proxy, wait_until, mode):
    table = f"{bucket}/t"
    lake.tarn("import", table, "-", "--key", "k", "-o", "write-only=true", stdin="k,v\n1,10\n")
    lake.tarn("cache", "warm", table)
    lake.tarn("import", table, "-", stdin="k,v\n3,30\n")
    hint = f"'output-mode'='{mode}'"
    job, feed = start(lake, ASYNC | {"at": "2"}, hint, path=table, columns="k BIGINT, v BIGINT")
    feed.send([(1,)])
    lake.joined(job, 1)

    proxy.passing.clear()
    feed.send([*[(3,)] * 50, (1,), (1,)])  # More than there are threads.
    wait_until(lambda: job.metric("tarn.hits") == [3])
    if mode != "ordered":
        assert lake.joined(job, 3) == [(1, 10)] * 3
    proxy.passing.set()
    cold, warm = [(3, 30)] * 50, [(1, 10)] * 2
    assert lake.joined(job, 53)[1:] == (cold + warm if mode == "ordered" else warm + cold)


def test_each_task_holds_its_own_buckets_and_a_cancelled_job_nothing(lake, wait_until):
    rows = [(k, k * 10) for k in range(MAPPED_ROWS)]
    lake.load("t", "k,v\n" + "".join(f"{k},{v}\n" for k, v in rows), "--key", "k", "-o", "bucket=8")
    job, feed = start(lake, ASYNC | {"lookup.cache": "full"}, "'shuffle'='true'", tasks=4)
    feed.send([row[:1] for row in rows])
    assert sorted(lake.joined(job, len(rows))) == rows
    wait_until(lambda: sum(job.metric("tarn.hits")) == len(rows))
    files = lake.tarn.rows("files", lake.path("t"))
    own = [sum(file["rows"] for file in files if file["bucket"] % 4 == task) for task in range(4)]
    assert job.metric("tarn.hits") == own
    assert job.metric("tarn.coldReads") == [0] * 4
    assert "tarn-partitione" in held(lake)  # Linux cuts the name short.
    assert any(name.startswith(lake.cache) for name in held(lake))
    job.cancel()
    wait_until(lambda: not held(lake))


@long_test
def test_a_job_is_cancelled_while_its_lookup_opens(lake, bucket, proxy, wait_until):
    table = f"{bucket}/t"
    lake.tarn("import", table, "-", "--key", "k", stdin="k,v\n1,0\n")
    session = lake.streaming({"restart-strategy.type": "fixed-delay"})
    lake.declare(session, table, "k BIGINT, v BIGINT", {"lookup.cache": "full", "at": "1"})
    feed = session.feed("feed", "k BIGINT")
    job = lake.start(session, lookup_join("f.k / p.v", "feed", BY_KEY), "v BIGINT")
    wait_until(lambda: "tarn-open" not in held(lake))
    proxy.passing.clear()
    feed.send([(1,)])  # The job divides by zero and starts again.
    wait_until(lambda: "tarn-open" in held(lake))
    job.cancel()
    assert "tarn-open" in held(lake)  # It gives S3 half a minute.
    proxy.passing.set()
    wait_until(lambda: not held(lake))


def test_an_answer_that_comes_after_its_jobs_classes_are_gone(lake, bucket, proxy, wait_until):
    table, jar = f"{bucket}/t", lake.tarn.folder / "classes.jar"
    lake.tarn("import", table, "-", "--key", "k", stdin="k,v\n1,10\n")
    with zipfile.ZipFile(jar, "w") as classes:  # A job's own come before those in Flink's lib/.
        for name, path in dist.files_in(dist.STAGED / "flink"):
            if name.endswith(".class"):
                classes.write(path, name)
    settings = {"pipeline.jars": jar.as_uri()}
    columns = "k BIGINT, v BIGINT"
    job, feed = start(lake, ASYNC | {"at": "1"}, path=table, columns=columns, settings=settings)
    proxy.passing.clear()
    feed.send([(1,)])
    wait_until(lambda: any(name.startswith("tarn-cold") for name in held(lake)))
    job.cancel()
    wait_until(lambda: not any(job.name in name for name in in_use(lake)))  # Its copies of the jar.
    proxy.passing.set()
    wait_until(lambda: not held(lake))
    assert lake.batch().sql("SELECT 1") == [(1,)]


@long_test
def test_a_job_that_keeps_restarting_leaks_nothing(lake, wait_until):
    lines = "".join(f"{k},0\n" for k in range(MAPPED_ROWS))
    lake.load("t", f"k,v\n{lines}", "--key", "k", "-o", "bucket=2")
    session = lake.streaming({"restart-strategy.type": "fixed-delay", "parallelism.default": "2"})
    lake.declare(session, lake.path("t"), options=ASYNC)
    session.feed("feed", "k BIGINT").send([(1,)])
    query = lookup_join("f.k / p.v", "feed", BY_KEY, "'shuffle'='true'")
    session.sql("CREATE TEMPORARY TABLE nowhere (v BIGINT) WITH ('connector' = 'blackhole')")
    job = session.start(f"INSERT INTO nowhere {query}")
    wait_until(lambda: job.status()["restarts"] >= 10, 120)
    job.cancel()
    wait_until(lambda: not held(lake))


@long_test
def test_a_rescaled_table_is_cached_again(lake, wait_until):
    rows = [(k, k * 10) for k in range(2000)]
    lake.load("t", "k,v\n" + "".join(f"{k},{v}\n" for k, v in rows), "--key", "k", "-o", "bucket=2")
    job, feed = start(lake, ALWAYS_FRESH | {"lookup.cache": "full"}, "'shuffle'='true'", tasks=2)
    for step in (1, 2):
        feed.send([row[:1] for row in rows])
        assert sorted(lake.joined(job, step * len(rows))) == sorted(step * rows)
        lake.tarn("rescale", lake.path("t"), "--buckets", 2 * step + 1)
    wait_until(lambda: sum(job.metric("tarn.hits")) == 2 * len(rows))
    assert sum(job.metric("tarn.coldReads")) < 100


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--widen=v:BIGINT", "Column `v` is declared as INT"),
        pytest.param("--drop=v", "no column 'v'", marks=long_test),
    ],
)
def test_a_job_follows_the_schema_while_its_columns_fit(lake, ours, wait_until, change, message):
    ours.create(lake.path("t"), Layout({"k": "BIGINT", "v": "SMALLINT"}, ["k"]))
    lake.load("t", "k,v\n1,10\n")
    job, feed = start(lake, ALWAYS_FRESH, columns="k BIGINT, v INT")
    lake.tarn("alter", lake.path("t"), "--widen=v:INT", "--add=w:STRING")
    lake.load("t", "k,v\n2,100000\n")
    feed.send([(1,), (2,)])
    assert lake.joined(job, 2) == [(1, 10), (2, 100_000)]
    lake.tarn("alter", lake.path("t"), change)
    feed.send([(1,)])
    wait_until(lambda: job.status()["state"] == "FAILED")
    assert message in job.status()["failure"]


def test_what_does_not_fit_fails_at_planning(lake, ours):
    stored = {"k": "BIGINT", "v": "BIGINT", "d": "DECIMAL(9, 2)"}
    stored["a"] = {"type": "ARRAY", "element": "INT"}
    ours.create(lake.path("t"), Layout(stored, ["k"], [], {"bucket": "-1"}))
    session = lake.streaming()
    for columns, options, hint, message in [
        ("k BIGINT, V BIGINT", {}, "", r"Column `V` is declared, but .* has only \[k, v, d, a\]"),
        ("k BIGINT, v INT", {}, "", "Column `v` is declared as INT, but in .* it is BIGINT"),
        ("k BIGINT, v BIGINT NOT NULL", {}, "", "Column `v` is declared as BIGINT NOT NULL"),
        ("k BIGINT, d DECIMAL(9, 3)", {}, "", "Column `d` is declared as DECIMAL"),
        ("k BIGINT, a ARRAY<STRING>", {}, "", "Column `a` is declared as ARRAY<STRING>"),
        ("k BIGINT", {"lookup.cache-rows": "1"}, "", "Unsupported options"),
        ("k BIGINT", {"at": "never"}, "", "Tarn: .*'never'"),
        ("k BIGINT", {"path": lake.path("none😀")}, "", "Tarn: .*none😀"),
        ("k BIGINT", {}, "'shuffle'='true'", "'shuffle' cannot be followed.*no fixed buckets"),
    ]:
        lake.declare(session, lake.path("t"), columns, options)
        with pytest.raises(RuntimeError, match=message):
            session.sql(f"EXPLAIN {lookup_join('p.k', ONE_KEY, BY_KEY, hint)}")
