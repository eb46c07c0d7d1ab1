"""What the benchmark scripts share. tarn-bench runs them, and prints what they report."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

import tarn

BUILD, DATA = Path(sys.argv[1]), Path(sys.argv[2])
TARN = BUILD / "bin" / "tarn"
THREADS = len(os.sched_getaffinity(0))
os.environ["TARN_CACHE_DIR"] = str(DATA / "cache")

# Row `i` of version `v`: a scattered key, numbers, and text of low and of high cardinality.
KEY = "(hash(i) >> 1)::BIGINT"
COLUMNS = f"""{KEY} AS id, (hash(i, v) % 100000)::INT AS quantity,
    (hash(i, v, 1) % 1000000) / 100 AS price, DATE '2020-01-01' + (hash(i, 2) % 2000)::INT AS day,
    'category ' || hash(i, 3) % 200 AS category, md5(i || '-' || v) AS note"""


def rows(default: int) -> int:
    return int(sys.argv[3]) or default


def wants(case: str) -> bool:
    return sys.argv[4] in case


def report(
    case: str, system: str, count: int, seconds: float, threads: int = THREADS, **extra: float
) -> None:
    measured = {"case": case, "system": system, "threads": threads, "per_second": count / seconds}
    print(json.dumps(measured | {"extra": {"seconds": seconds, **extra}}), flush=True)


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"a wrong answer: {found!r} and not {wanted!r}")


def median_time(
    work: Callable[[], object], repeats: int = 3, before: Callable[[], object] = lambda: None
) -> float:
    times = []
    for _ in range(repeats):
        before()
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def run(*words: str | Path) -> float:
    """Runs a program without its output, and gives its peak memory in MB."""
    # Through a small process, since a child of this one would start with its peak.
    probe = (
        "import resource as r, subprocess as s, sys;"
        "s.run(sys.argv[1:], stdout=s.DEVNULL, check=True);"
        "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(subprocess.check_output([sys.executable, "-IS", "-c", probe, *words])) / 1024


def fresh(name: str) -> Path:
    """A path in the data folder, with nothing there."""
    shutil.rmtree(DATA / name, ignore_errors=True)
    return DATA / name


def select(count: int, version: int = 0, step: int = 1, start: int = 0) -> str:
    numbers = f"SELECT range AS i, {version} AS v FROM range({start}, {count}, {step})"
    return f"SELECT {COLUMNS} FROM ({numbers})"


def generated(count: int, version: int = 0, step: int = 1, start: int = 0) -> pa.Table:
    return pa.table(duckdb.sql(select(count, version, step, start)))


def shuffled_parquet(count: int) -> Path:
    file = DATA / f"shuffled-{count}.parquet"
    if not file.exists():
        duckdb.sql(f"COPY ({select(count)}) TO '{file}.new' (FORMAT parquet, COMPRESSION zstd)")
        os.rename(f"{file}.new", file)
    return file


def compacted_table(count: int) -> tarn.Table:
    """Of the rows of shuffled_parquet(). Leave it unchanged."""
    path = DATA / f"table-{count}"
    if not path.exists():
        tarn.import_files(fresh("new"), shuffled_parquet(count), key="id")
        tarn.open(DATA / "new").compact()
        os.rename(DATA / "new", path)
    return tarn.open(path)


def overlapping_table(count: int) -> tarn.Table:
    """Four sorted runs with `count` rows in all, in which each key has two versions."""
    path = DATA / f"runs-{count}"
    if not path.exists():
        table = tarn.create(fresh("new"), generated(1), key="id", options={"write-only": True})
        for version in range(4):
            table.upsert(duckdb.sql(select(count // 2, version, 2, version % 2)))
        os.rename(DATA / "new", path)
    return tarn.open(path)


def paths_of(table: tarn.Table) -> list[str]:
    return [file["path"] for file in table.files()]


def random_keys(count: int, below: int) -> Any:
    numbers = f"SELECT (hash(range, 9) % {below})::BIGINT AS i FROM range({count})"
    return pa.table(duckdb.sql(f"SELECT {KEY} AS id FROM ({numbers})"))["id"].combine_chunks()
