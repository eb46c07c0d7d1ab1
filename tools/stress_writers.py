"""Writes one table from many processes that are paused and killed, and checks what it then holds.

Each write adds 1 to two keys of its own, and half of them also to counters in all buckets.
The table sums them, so a write that is lost, repeated or torn leaves a wrong number. Writers note
each attempt and its outcome in a record outside the table. A reader compares scans with the record
throughout, and once more at the end. Counts are printed as JSON, and any fault gives the status 1.
"""

import argparse
import itertools
import json
import mmap
import multiprocessing
import os
import random
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import pyarrow as pa

import tarn

WRITERS = 16
COUNTER_KEYS = range(-8, 0)
# Each writer's key holds its last attempt, which shows whether the later commit won.
WRITER_KEYS = range(-100 - WRITERS, -100)
ATTEMPTS_PER_LIFE = 10**6
LEAST_ACKNOWLEDGED = 20  # A run goes on past its time until it has this many.
PATIENCE_SECONDS = 300
SCHEMA = pa.schema({"key": pa.int64(), "total": pa.int64(), "attempt": pa.int64()})


class Record:
    """A file of events that all processes append to. A line is one write(), so none is torn."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._offset = 0
        self.outcomes: dict[int, str] = {}  # "begun" until an attempt ends, if it ever does.
        self.notes: Counter[tuple[str, str]] = Counter()

    def add(self, event: str, detail: int | str) -> None:
        os.write(self._descriptor, json.dumps([event, detail]).encode() + b"\n")

    def add_error(self, event: str, error: Exception) -> None:
        without_names = re.sub(r"\S*/\S+|\d+", "_", str(error))
        self.add(event, f"{type(error).__name__}: {without_names}")

    def catch_up(self) -> None:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            for line in itertools.takewhile(lambda line: line.endswith(b"\n"), file):
                self._offset += len(line)
                event, detail = json.loads(line)
                if isinstance(detail, int):
                    self.outcomes[detail] = event
                else:
                    self.notes[event, detail] += 1

    def attempts(self, outcome: str) -> set[int]:
        return {attempt for attempt, ended in self.outcomes.items() if ended == outcome}

    def counts(self, event: str) -> dict[str, int]:
        return {detail: count for (kind, detail), count in self.notes.items() if kind == event}


def counts_itself(attempt: int) -> bool:
    """The other attempts touch few buckets, and so could uncover a part of a hidden commit."""
    return attempt % 2 == 0


def rows_of(attempt: int) -> dict[str, list[int]]:
    counters = COUNTER_KEYS if counts_itself(attempt) else []
    keys = [2 * attempt, 2 * attempt + 1, *counters, WRITER_KEYS[attempt % WRITERS]]
    return {"key": keys, "total": [1] * len(keys), "attempt": [attempt] * len(keys)}


def compare(table: tarn.Table, record: Record, seen: set[int]) -> list[str]:
    """The faults that one scan shows. `seen` has the attempts that earlier scans showed."""
    record.catch_up()
    acknowledged = record.attempts("acknowledged")
    rows = table.scan().to_arrow().to_pydict()
    record.catch_up()

    totals = dict(zip(rows["key"], rows["total"], strict=True))
    last_attempts = dict(zip(rows["key"], rows["attempt"], strict=True))
    landed = {key // 2 for key in totals if key >= 0}
    latest = {WRITER_KEYS[attempt % WRITERS]: attempt for attempt in sorted(landed)}
    counted = sum(map(counts_itself, landed))
    wrong = {
        "acknowledged writes are missing": acknowledged - landed,
        "writes that were visible are gone": seen - landed,
        "writes that failed have landed": record.attempts("failed") & landed,
        "rows were never written": landed - record.outcomes.keys(),
        "writes are torn": {key // 2 for key in totals if key >= 0 and key ^ 1 not in totals},
        "writes were repeated": {key // 2 for key in totals if key >= 0 and totals[key] != 1},
        "keys have two rows": {key for key, count in Counter(rows["key"]).items() if count > 1},
        "counters are wrong": {key for key in COUNTER_KEYS if totals.get(key, 0) != counted},
        "an earlier write won": {key for key in latest if last_attempts.get(key) != latest[key]},
    }
    seen |= landed
    return [f"{fault}, such as {min(cases)}" for fault, cases in wrong.items() if cases]


class Run:
    """Supervises the processes. It opens no table itself, so they fork from a quiet parent."""

    def __init__(self, uri: str, record: Record) -> None:
        self._uri = uri
        self._record = record
        self._stop = mmap.mmap(-1, 1)  # Shared, and without a lock that a kill could leave held.
        self._lives = itertools.count()
        self._resume_at: dict[BaseProcess, float] = {}
        self._writers: list[BaseProcess] = []
        self.disturbances: Counter[str] = Counter()

    def run(self, options: dict[str, str], seconds: float) -> None:
        self._finish(self._start(self._create, options))
        self._writers = [self._start_writer(number) for number in range(WRITERS)]
        reader = self._start(self._read)
        end = time.monotonic() + seconds
        while time.monotonic() < end or not self._has_enough():
            if time.monotonic() > end + PATIENCE_SECONDS:
                self._record.add("fault", "the writers make no progress")
                break
            time.sleep(0.1)
            self._resume(time.monotonic())
            self._disturb(reader)
        self._stop[0] = 1
        self._resume(float("inf"))
        self._finish(*self._writers, reader)
        self._finish(self._start(self._read_at_rest))

    def _has_enough(self) -> bool:
        self._record.catch_up()
        acknowledged = len(self._record.attempts("acknowledged"))
        return acknowledged >= LEAST_ACKNOWLEDGED and len(self.disturbances) == 2

    def _disturb(self, reader: BaseProcess) -> None:
        if random.random() < 0.1:
            number = random.randrange(WRITERS)
            victim = self._writers[number]
            victim.kill()
            self._finish(victim, wanted=-signal.SIGKILL)
            self._resume_at.pop(victim, None)
            self._writers[number] = self._start_writer(number)
            self.disturbances["kills"] += 1
        if random.random() < 0.3:
            # Several go on at one moment, each from another stale view of the table.
            resume_at = time.monotonic() + random.choice([0.1, 0.1, 0.3, 0.3, 1, 3])
            for process in random.sample([*self._writers, reader], random.randint(1, 6)):
                if process not in self._resume_at:
                    self._signal(process, signal.SIGSTOP)
                    self._resume_at[process] = resume_at
                    self.disturbances["pauses"] += 1
                    time.sleep(random.random() / 50)

    def _resume(self, now: float) -> None:
        for process in [process for process, at in self._resume_at.items() if at <= now]:
            self._signal(process, signal.SIGCONT)
            del self._resume_at[process]

    @staticmethod
    def _signal(process: BaseProcess, number: int) -> None:
        if process.pid and process.is_alive():
            os.kill(process.pid, number)

    @staticmethod
    def _start(work: Callable[..., None], *arguments: Any) -> BaseProcess:
        process = multiprocessing.get_context("fork").Process(target=work, args=arguments)
        process.start()
        return process

    def _start_writer(self, number: int) -> BaseProcess:
        return self._start(self._write, next(self._lives) * ATTEMPTS_PER_LIFE * WRITERS + number)

    def _finish(self, *processes: BaseProcess, wanted: int = 0) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
            if process.exitcode != wanted:
                ending = "hung" if process.exitcode is None else f"ended with {process.exitcode}"
                self._record.add("fault", f"a process {ending}")

    # The rest runs in the children.

    def _create(self, options: dict[str, str]) -> None:
        summing = {"merge-engine": "aggregation", "fields.total.aggregate-function": "sum"}
        tarn.create(self._uri, SCHEMA, "key", options={**options, **summing})

    def _write(self, first_attempt: int) -> None:
        table = tarn.open(self._uri)
        for attempt in itertools.count(first_attempt, WRITERS):
            if self._stop[0]:
                return
            self._record.add("begun", attempt)
            try:
                table.upsert(rows_of(attempt))
                self._record.add("acknowledged", attempt)
            except tarn.TarnError as error:
                unknown = isinstance(error, tarn.OutcomeUnknownError)
                self._record.add("unknown" if unknown else "failed", attempt)
                self._record.add_error("write error", error)
            time.sleep(random.random() / 10)

    def _read(self) -> None:
        table = tarn.open(self._uri)
        seen: set[int] = set()
        while not self._stop[0]:
            started = time.process_time()
            try:
                for fault in compare(table, self._record, seen):
                    self._record.add("fault", f"during the run, {fault}")
                self._record.add("scan", "compared")
            except tarn.ExpiredError:
                self._record.add("scan", "expired")
            except tarn.TarnError as error:
                self._record.add_error("fault", error)
            time.sleep(4 * (time.process_time() - started))

    def _read_at_rest(self) -> None:
        for fault in compare(tarn.open(self._uri), self._record, set()):
            self._record.add("fault", f"at the end, {fault}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="a folder or an s3:// URL with no table yet")
    parser.add_argument("seconds", type=float)
    parser.add_argument("options", nargs="*", metavar="OPTION=VALUE")
    given = parser.parse_args()

    pa.array([0])  # What pyarrow imports on first use is then imported once, for all children.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(2))
    with tempfile.TemporaryDirectory() as folder:
        record = Record(Path(folder) / "record")
        run = Run(given.table, record)
        try:
            run.run(dict(option.split("=", 1) for option in given.options), given.seconds)
        finally:
            for child in multiprocessing.active_children():
                child.kill()
        record.catch_up()

    outcomes = Counter(record.outcomes.values())
    outcomes["killed"] = outcomes.pop("begun", 0)
    faults = record.counts("fault")
    report = {
        "writes": outcomes,
        **run.disturbances,
        "scans": record.counts("scan"),
        "write_errors": record.counts("write error"),
        "faults": faults,
    }
    print(json.dumps(report, indent=2))
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
