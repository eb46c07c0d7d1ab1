"""`tarn mirror` beside PostgreSQL's own COPY and pgbench, all on this machine."""

import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import postgres
import rig
import servers
import tarn

ROWS = rig.rows(2_000_000)
PGBENCH_TABLES = "pgbench_accounts,pgbench_branches,pgbench_tellers,pgbench_history"
LAKE = rig.DATA / "mirrored"
FILL = f"""INSERT INTO orders SELECT i, i * 7919 % 100000, i * 104729 % 1000000 / 100.0,
    timestamptz '2020-01-01' + i * interval '1.000001 s', 'category ' || i % 200, md5(i::text)
    FROM generate_series(1, {ROWS}::int8) i"""


def mirror(source: postgres.Database, tables: str, *flags: str) -> list[str | Path]:
    return [rig.TARN, "mirror", source.url, LAKE, "--tables", tables, "--quiet", *flags]


def start_anew(source: postgres.Database) -> None:
    rig.run(*mirror(source, "any", "--remove"))
    rig.fresh(LAKE.name)


def first_copy(source: postgres.Database) -> None:
    source.sql(f"{FILL}; VACUUM FREEZE orders; CHECKPOINT")
    plain = source.command("psql", "-cCOPY orders TO STDOUT", "-o/dev/null")
    rig.report("mirror-copy", "copy-to-nowhere", ROWS, rig.median_time(lambda: rig.run(*plain)))
    peaks = []
    seconds = rig.median_time(
        lambda: peaks.append(rig.run(*mirror(source, "orders", "--until-end"))),
        before=lambda: start_anew(source),
    )
    rig.expect(tarn.open(LAKE / "public.db/orders").count(), ROWS)
    rig.report("mirror-copy", "tarn", ROWS, seconds, peak_mb=max(peaks))


def one_transaction(source: postgres.Database) -> None:
    source.sql("TRUNCATE orders")
    start_anew(source)
    rig.run(*mirror(source, "orders", "--until-end"))
    slot = source.sql("SELECT slot_name FROM pg_replication_slots")
    source.sql(f"SELECT pg_copy_logical_replication_slot('{slot}', 'peer'); {FILL}")
    end = source.sql("SELECT pg_current_wal_flush_lsn()")
    flags = ["--start", "-Speer", f"-E{end}", "-f/dev/null", "-F0", "-oproto_version=1"]
    started = time.perf_counter()
    rig.run(*source.command("pg_recvlogical", *flags, f"-opublication_names={slot}", "-d"))
    rig.report("mirror-transaction", "log-to-nowhere", ROWS, time.perf_counter() - started)
    servers.wait_until(lambda: source.sql("SELECT 1 FROM pg_drop_replication_slot('peer')"))
    started = time.perf_counter()
    peak = rig.run(*mirror(source, "orders", "--until-end"))
    rig.report("mirror-transaction", "tarn", ROWS, time.perf_counter() - started, peak_mb=peak)
    rig.expect(tarn.open(LAKE / "public.db/orders").count(), ROWS)


@contextmanager
def pgbench(source: postgres.Database, seconds: int) -> Iterator["subprocess.Popen[str]"]:
    words = source.command("pgbench", "-n", "-Mprepared", "-c4", f"-T{seconds}")
    with servers.running(words, stdout=subprocess.PIPE, text=True) as process:
        yield process


def transactions_of(load: "subprocess.Popen[str]") -> int:
    return int(re.findall(r"actually processed: (\d+)", load.communicate()[0])[0])


def under_load(source: postgres.Database) -> None:
    seconds = 15
    start_anew(source)
    subprocess.run(source.command("pgbench", "-iq", "-s10"), capture_output=True, check=True)
    source.sql("CREATE TABLE marks (id int PRIMARY KEY); CHECKPOINT")
    with pgbench(source, seconds) as load:
        rig.report("mirror-pgbench", "no-mirror", transactions_of(load), seconds)
    tables = PGBENCH_TABLES + ",marks"
    rig.run(*mirror(source, tables, "--until-end"))
    marks = tarn.open(LAKE / "public.db/marks")
    delays: list[float] = []
    with (
        servers.running(mirror(source, tables, "--commit-every", "200ms")) as process,
        servers.running(
            source.command("psql"), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        ) as client,
        pgbench(source, seconds) as load,
    ):
        assert client.stdin and client.stdout
        while load.poll() is None:
            time.sleep(len(delays) * 0.037 % 0.2)  # At every phase of the commit interval.
            client.stdin.write(f"INSERT INTO marks VALUES ({len(delays)}) RETURNING id;\n".encode())
            client.stdout.readline()
            committed = time.perf_counter()
            while marks.get(len(delays)) is None:
                time.sleep(0.002)
            delays.append(time.perf_counter() - committed)
        count = transactions_of(load)
        history = tarn.open(LAKE / "public.db/pgbench_history")
        wanted = int(source.sql("SELECT count(*) FROM pgbench_history"))
        servers.wait_until(lambda: history.count() == wanted)
        peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    rig.report(
        "mirror-pgbench",
        "tarn",
        count,
        seconds,
        median_delay_s=statistics.median(delays),
        longest_delay_s=max(delays),
        peak_mb=int(peak[0]) / 1024,
    )


with postgres.running(fsync="on", shared_buffers="1GB", max_wal_size="8GB") as server:
    database = server.create("bench")
    database.sql("""CREATE TABLE orders (id int8 PRIMARY KEY, quantity int, price numeric(10,2),
        placed timestamptz, category text, note text)""")
    if rig.wants("mirror-copy"):
        first_copy(database)
    if rig.wants("mirror-transaction"):
        one_transaction(database)
    if rig.wants("mirror-pgbench"):
        under_load(database)
