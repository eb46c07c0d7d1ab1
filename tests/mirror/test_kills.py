"""The mirror is killed and the database restarted, under pgbench and schema changes."""

import itertools
import os
import random
import re
import subprocess
import threading
import time
from contextlib import suppress

ROUNDS = int(os.environ.get("TARN_MIRROR_KILLS", "12"))
TABLES = ["pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history", "pots"]

# Every transaction leaves the total at 0, and each pot has a value that updates leave out.
POTS = """CREATE TABLE pots (id int PRIMARY KEY, amount int, note text);
    INSERT INTO pots SELECT i, 0, (SELECT string_agg(md5(i || '-' || j), '')
    FROM generate_series(1, 100) j) FROM generate_series(1, 20) i"""
TRANSFER = """\\set a random(1, 10)
\\set n random(1, 100)
BEGIN;
UPDATE pots SET amount = amount - :n WHERE id = :a;
UPDATE pots SET amount = amount + :n WHERE id = :a + 10;
END;
"""


def schema_changes():
    """Not of pgbench_history: copying it again would hide a row that came twice."""
    for n in itertools.count():
        table = ("pots", "pgbench_tellers")[n % 2]
        yield f"ALTER TABLE {table} ADD c{n} int{' DEFAULT 5' if n % 3 == 1 else ''}"
        yield f"UPDATE {table} SET c{n} = (random() * 100)::int"
        yield f"ALTER TABLE {table} RENAME c{n} TO d{n}"
        yield f"ALTER TABLE {table} ALTER d{n} TYPE bigint"
        if n % 5:
            yield f"ALTER TABLE {table} DROP d{n}"


def keep_running(command, stop):
    while not stop.is_set():
        subprocess.run(command, capture_output=True, check=False)
        time.sleep(0.05)


def test_every_table_equals_its_source(mirror, source, database_server, tarn):
    subprocess.run(source.command("pgbench", "-iq"), capture_output=True, check=True)
    source.sql(POTS + "; DELETE FROM pgbench_accounts WHERE aid > 20000")
    script = tarn.folder / "transfer.sql"
    script.write_text(TRANSFER)
    load = source.command("pgbench", "-n", "-c2", "-R100", "-T2", "-btpcb-like", f"-f{script}")
    stop = threading.Event()
    loader = threading.Thread(target=keep_running, args=(load, stop))
    loader.start()
    choose, changes, said = random.Random(1), schema_changes(), ""
    try:
        for _ in range(ROUNDS):
            process = mirror.start(",".join(TABLES), wait=False)
            time.sleep(choose.uniform(0, 1.2))
            with suppress(ConnectionError):  # It may deadlock with the load.
                source.sql(next(changes))
            time.sleep(choose.uniform(0, 0.3))
            assert process.poll() is None, mirror.log.read_text()
            if choose.random() < 0.3:
                database_server.stop(crash=choose.random() < 0.5)
                database_server.start()
                time.sleep(choose.uniform(0, 1))
            process.kill()
            process.wait()
            said += mirror.log.read_text()
    finally:
        stop.set()
        loader.join()
    said += mirror.catch_up(",".join(TABLES))

    # Until it has taken a change, a copy has nothing to hide.
    assert set(re.findall("pgbench_history will be copied again: (.*)", said)) <= {
        "the source was restarted or restored just after the last copy.",
        "its last copy did not finish.",
    }
    for table in TABLES:
        found, wanted = mirror.rows(table), mirror.source_rows(table)
        for row in found + wanted:
            if "mtime" in row:
                row["mtime"] = row["mtime"][:19], row["mtime"][20:].rstrip("0")
        assert mirror.in_order(found) == mirror.in_order(wanted), table

    changed = tarn.rows(
        "follow", "lake/public.db/pgbench_accounts", "--from=1", "--diff", "--until-end"
    )
    total = sum(row["abalance"] * (1 if row["_op"][0] == "+" else -1) for row in changed)
    assert total == int(source.sql("SELECT sum(abalance) FROM pgbench_accounts")) != 0

    snapshots = range(1, tarn.rows("info", "lake/public.db/pots")[0]["latest_snapshot"] + 1)
    for snapshot in choose.choices(snapshots, k=ROUNDS):
        assert sum(row["amount"] for row in mirror.rows("pots", "--at", snapshot)) == 0
