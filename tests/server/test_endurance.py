"""Signals and a soak. TARN_KILLS and TARN_SOAK_SECONDS make them longer."""

import json
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa
import pytest
import redis
from pyarrow import flight

from servers import resident_mb, wait_until

KILLS = int(os.environ.get("TARN_KILLS", "6"))
BUSY = ["-o", "snapshot.num-retained.min=1", "-o", "snapshot.num-retained.max=3"]
KEYS = 50


class Counter:
    """Sets a range of keys to 1, 2, 3, ..., a commit each, and records what was acknowledged."""

    def __init__(self, first):
        self.keys = list(range(first, first + KEYS))
        self.sent = self.acknowledged = 0

    def run(self, server, going=lambda: True):
        schema = pa.schema({"k": pa.int64(), "v": pa.int64()})
        login = flight.FlightCallOptions(headers=[(b"authorization", b"Bearer admin-token")])
        writer, replies = server.flight_client().do_put(
            flight.FlightDescriptor.for_path("t"), schema, login
        )
        with writer:
            while going():
                self.sent += 1
                writer.write_batch(pa.record_batch([self.keys, [self.sent] * KEYS], schema))
                if replies.read() is None:
                    return
                self.acknowledged = self.sent

    def run_through_redis(self, server):
        client = server.as_user("admin")
        while True:
            self.sent += 1
            transaction = client.pipeline()
            for key in self.keys:
                transaction.hset(f"t:{key}", "v", self.sent)
            transaction.execute()
            self.acknowledged = self.sent

    def check(self, values, least):
        assert len(set(values)) == 1, "half a commit"
        assert least <= values[0] <= self.sent


def make_counters(tarn, warehouse):
    rows = "k,v\n" + "".join(f"{k},0\n" for k in range(3 * KEYS))
    tarn("import", f"{warehouse}/t", "-", "--key", "k", "--buckets", 2, *BUSY, stdin=rows)
    return [Counter(i * KEYS) for i in range(3)]


@pytest.mark.parametrize("store", ["disk", "s3"])
def test_every_acknowledged_write_survives_a_kill(tarn, serve, configure, request, store):
    warehouse = request.getfixturevalue("bucket") if store == "s3" else "lake"
    counters, chance = make_counters(tarn, warehouse), random.Random(1)

    def write(counter, server):
        with suppress(pa.ArrowException, OSError, redis.ConnectionError):
            (counter.run if counter is counters[0] else counter.run_through_redis)(server)

    for _ in range(KILLS):
        server = serve(configure(), "--maintain-every", "20ms", warehouse=warehouse)
        with ThreadPoolExecutor() as pool:
            before = [(counter, counter.acknowledged) for counter in counters]
            writers = [pool.submit(write, counter, server) for counter in counters]
            wait_until(lambda before=before: all(one.acknowledged > n for one, n in before))
            time.sleep(chance.uniform(0, 0.2))
            server.close()
        assert [writer.result() for writer in writers] == [None] * 3
        rows = {row["k"]: row["v"] for row in tarn.rows("scan", f"{warehouse}/t")}
        for counter in counters:
            counter.check([rows[k] for k in counter.keys], counter.acknowledged)
    tarn("check", f"{warehouse}/t")


def test_sigterm_lets_a_write_under_way_finish(tarn, server):
    descriptor = flight.FlightDescriptor.for_path("planes")
    rows = pa.record_batch({"tailnum": ["late"]})
    writer, replies = server.flight_client().do_put(descriptor, rows.schema)
    writer.write_batch(rows)
    assert replies.read()
    server.process.send_signal(signal.SIGTERM)
    server.logged("Stopping")
    writer.write_batch(pa.record_batch({"tailnum": ["later"]}))
    assert replies.read()
    writer.close()
    assert server.process.wait(30) == 0
    assert tarn.count("lake/planes") == 5


def test_sigterm_ends_a_long_stream_of_writes_between_two_batches(tarn, server):
    descriptor = flight.FlightDescriptor.for_path("planes")
    writer, replies = server.flight_client().do_put(descriptor, pa.schema({"tailnum": pa.string()}))
    acknowledged = 0
    with pytest.raises(flight.FlightUnavailableError, match="stopping"), writer:
        while True:
            writer.write_batch(pa.record_batch({"tailnum": [f"late{acknowledged}"]}))
            if replies.read() is None:
                break
            if (acknowledged := acknowledged + 1) == 1:
                server.process.send_signal(signal.SIGTERM)
            time.sleep(0.1)
    assert server.process.wait(30) == 0
    assert tarn.count("lake/planes") == 3 + acknowledged


def test_a_soak_gives_right_answers_in_flat_memory(tarn, serve):
    counters, stop = make_counters(tarn, "lake"), threading.Event()
    server = serve("--maintain-every", "100ms")
    seconds = float(os.environ.get("TARN_SOAK_SECONDS", "8"))

    def read(counter):
        client = server.redis_client()
        while not stop.is_set():
            least = counter.acknowledged
            rows = client.mget(f"t:{k}" for k in counter.keys)
            counter.check([json.loads(row)["v"] for row in rows], least)

    with ThreadPoolExecutor(6) as pool:
        work = [pool.submit(c.run, server, lambda: not stop.is_set()) for c in counters]
        work += [pool.submit(read, counter) for counter in counters]
        memory = []
        for _ in range(4):
            time.sleep(seconds / 4)
            memory.append(resident_mb(server.process.pid))
        try:
            wait_until(lambda: min(counter.acknowledged for counter in counters) > 20)
        finally:
            stop.set()
    assert [job.result() for job in work] == [None] * 6
    print(f"MB at each quarter: {memory}; commits: {[c.acknowledged for c in counters]}")
    assert memory[-1] < memory[1] + 100
    assert b"tarn_maintenance_failures_total 0\n" in server.get("/metrics")[1]
