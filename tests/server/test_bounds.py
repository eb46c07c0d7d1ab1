"""What clients can make the server hold and do, and what it does when nobody asks."""

import json
import os
import random
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pyarrow as pa
import pytest
import redis
from pyarrow import flight, parquet

import remote_storage as wire
from delaying_proxy import delaying_proxy
from servers import cpu_seconds, resident_mb, wait_until

LOGIN = b"AUTH admin-token\r\n"
HEADERS = b"Host: localhost\r\nAuthorization: Bearer admin-token\r\n"


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=60)


def highest_mb(pid):
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


@pytest.fixture
def wide(tarn):
    """The table `wide`: 20 rows of 500 kB, all of one `kind`."""
    rows = "".join(f"{k},a,{random.Random(k).randbytes(250_000).hex()}\n" for k in range(20))
    tarn("import", "lake/wide", "-", "--key", "k", "--type", "s=STRING", stdin="k,kind,s\n" + rows)


def test_a_pipeline_may_be_sent_whole_before_any_reply_is_read(server):
    count = 1_000_000  # More than the buffers of both sockets hold, in each direction.
    with connect(server.redis) as raw:
        raw.sendall(b"HGET planes:N1 model\r\n" * count + b"QUIT\r\n")
        assert raw.makefile("rb").read() == b"$7\r\n737-824\r\n" * count + b"+OK\r\n"


def test_an_answer_past_the_limit_is_refused_and_the_next_is_served(wide, serve):
    server = serve("--max-message", "4mb")
    client = server.redis_client()
    with pytest.raises(redis.ResponseError, match="--max-message"):
        client.mget(["wide:1"] * 10_000)
    with pytest.raises(redis.ResponseError, match="--max-message"):
        client.hmget("wide:1", ["s"] * 10_000)
    for reply in (
        server.call("/v1/tables/wide/lookup", {"keys": [1] * 10_000}),
        server.call("/v1/tables/wide/rows/a?by=kind"),
    ):
        assert (reply[0], "--max-message" in reply[1]["error"]) == (400, True)
    assert len(client.mget("wide:1", "wide:2")) == 2
    assert resident_mb(server.process.pid) < 300
    wait_until(lambda: server.metric("tarn_request_memory_bytes") == 0)


@pytest.mark.parametrize("count, length", [(1, 1000), (500, 1)])
def test_label_names_that_a_remote_write_repeats_count_each_time(serve, count, length):
    server = serve("--max-message", "4mb")
    names = [f"{i:03}".ljust(1000 * length, "x") for i in range(1000 // length)]
    symbols = b"".join(wire.field(4, text) for text in ["", "__name__", "up", *names])
    labels = b"".join(wire.varint(3 + i) + b"\0" for i in range(len(names))) * length
    one = wire.field(5, wire.field(1, b"\1\2" + labels) + wire.sample_fields([(1, 1)]))
    version = {"Content-Type": "application/x-protobuf;proto=io.prometheus.write.v2.Request"}
    assert server.write(symbols + one * count, **version)[0] == 413
    assert highest_mb(server.process.pid) < 300


@pytest.mark.parametrize("key", ["kind,k", "k"])
def test_a_key_with_very_many_matches_is_refused_before_they_are_read(tarn, serve, key):
    rows = "".join(f"{k},{'few' if k < 3 else 'many'},{k:01000}\n" for k in range(100_000))
    tarn("import", "lake/t", "-", "--key", key, "--type", "s=STRING", stdin="k,kind,s\n" + rows)
    server = serve("--max-request-memory", "32mb")
    assert len(server.call("/v1/tables/t/rows/few?by=kind")[1]) == 3
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # Forgets the peak so far.
    before = highest_mb(server.process.pid)

    status, reply = server.call("/v1/tables/t/rows/many?by=kind")
    assert (status, "--max-" in reply["error"]) == (400, True)
    if key != "k":
        with pytest.raises(redis.ResponseError, match="--max-"):
            server.redis_client().execute_command("PREFIX", "t:many")
    join = flight.FlightDescriptor.for_command(json.dumps({"table": "t", "on": ["kind"]}))
    writer, reader = server.flight_client().do_exchange(join)
    with pytest.raises(pa.ArrowInvalid, match="--max-"), writer:
        writer.begin(pa.schema({"kind": pa.string()}))
        writer.write_batch(pa.record_batch({"kind": ["many"] * 10}))
        reader.read_chunk()
    # The join's answer is 1,000 MB. The lookup file's 100 MB count here too, and its build may.
    assert highest_mb(server.process.pid) - before < 500
    wait_until(lambda: server.metric("tarn_request_memory_bytes") == 0)


def test_making_an_index_stops_when_its_client_leaves(tarn, minio, bucket, serve):
    rows = "".join(f"{k},{k},{k % 2}\n" for k in range(100))
    tarn("import", f"{bucket}/t", "-", "--key=p,k", "--partition-by=p", stdin="p,k,v\n" + rows)
    with delaying_proxy(minio.port, 0.2) as proxy:
        tarn.env["AWS_ENDPOINT_URL"] = proxy.endpoint
        server = serve("--maintain-every=off", warehouse=bucket)
        assert server.call("/v1/tables/t/rows/0,0")[0] == 200
        before = len(proxy.requests)
        with connect(server.http) as raw:
            raw.sendall(b"GET /v1/tables/t/rows/1?by=v HTTP/1.1\r\n%s\r\n" % HEADERS)
            wait_until(lambda: len(proxy.requests) > before + 12)
        server.logged("the client has left")
        assert len(proxy.requests) - before < 180, "all 100 files are read twice, in over 20 s"
        server.close()


def test_stalled_flight_scans_give_way_to_one_that_needs_their_memory(tarn, serve):
    rows = pa.table({"k": range(2_000_000), "s": pa.repeat("x" * 20, 2_000_000)})
    parquet.write_table(rows, tarn.folder / "rows.parquet")
    tarn("import", "lake/t", "rows.parquet", "--key", "k")
    server = serve("--max-message", "4mb", "--max-request-memory", "64mb")
    narrow = [("grpc.http2.bdp_probe", 0)]  # Else a client's window may grow to take a whole scan.
    client = flight.connect(f"grpc://127.0.0.1:{server.flight}", generic_options=narrow)
    patient = flight.FlightCallOptions(timeout=120)
    stalled = [client.do_get(flight.Ticket("t"), patient) for _ in range(2)]
    assert server.flight_client().do_get(flight.Ticket("t"), patient).read_all().num_rows == len(
        rows
    )
    server.logged("ended a call that has stalled")
    with pytest.raises(flight.FlightUnavailableError, match="was not read"):
        [stream.read_all() for stream in stalled]


def test_clients_without_a_token_keep_nobody_out(planes, serve, configure):
    server = serve(configure(), "--max-connections", "4")
    with ExitStack() as stack:
        quiet = [stack.enter_context(connect(p)) for p in [server.http, server.redis] * 4]
        for raw in quiet[::2]:
            raw.sendall(b"GET /health HTTP/1.1\r\nX-Slow: ")
        time.sleep(0.5)

        def gets_in():
            with suppress(redis.ConnectionError):
                return server.call("/ready")[0] == 200 and server.as_user("admin").ping()

        wait_until(gets_in, seconds=8)  # Sooner than their deadline would make room.
        for raw in quiet:  # The rest meet their deadline.
            with suppress(ConnectionResetError):
                assert b"200 OK" not in raw.makefile("rb").read()


def test_a_remote_read_before_the_first_write_is_empty(tarn, server):
    assert server.read() == {}
    assert not (tarn.folder / "lake/metrics").exists()


def test_a_remote_read_stops_when_its_client_leaves(server):
    samples = [(time_ms, 1.0) for time_ms in range(50)]
    series = (wire.series({"__name__": "m", "id": str(i)}, samples) for i in range(4000))
    assert server.write(b"".join(series))[0] == 204
    body = wire.compress(wire.read_request([("id", "=~", "7")], 0, 2**62) * 1000)
    with connect(server.http) as raw:
        head = b"POST /v1/prometheus/metrics/read HTTP/1.1\r\n%sContent-Encoding: snappy\r\n"
        before = cpu_seconds(server.process.pid)
        raw.sendall(head % HEADERS + b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        wait_until(lambda: cpu_seconds(server.process.pid) > before + 0.05)
    server.logged("the client has left")


def test_a_soak_of_slow_greedy_and_vanishing_clients_keeps_to_the_budget(
    planes, wide, serve, configure
):
    budget_mb = 512
    server = serve(configure(), "--max-request-memory", f"{budget_mb}mb")
    options = flight.FlightCallOptions(headers=[(b"authorization", b"Bearer admin-token")])
    good, stop = server.as_user("admin"), threading.Event()
    good.mget("wide:1", "planes:N1")
    at_rest = resident_mb(server.process.pid)

    def post(path, body, length=None):
        head = b"POST /v1/tables/%s HTTP/1.1\r\n%sContent-Length: %d\r\n\r\n"
        return server.http, head % (path, HEADERS, length or len(body)) + body

    def get(path):
        return server.http, b"GET /v1/tables/%s HTTP/1.1\r\n%s\r\n" % (path, HEADERS)

    loads = [
        (server.redis, LOGIN + b"GET wide:1\r\n" * 1000),
        (server.redis, LOGIN + (b"MGET" + b" wide:2" * 30 + b"\r\n") * 100),
        (server.redis, LOGIN + b"MGET" + b" wide:3" * 5000 + b"\r\n"),
        (server.redis, LOGIN + b"*2\r\n$3\r\nGET\r\n$8000000\r\n" + b"x" * 7_000_000),
        post(b"wide/lookup", json.dumps({"keys": [1] * 30}).encode()),
        post(b"wide/rows", b" " * 7_000_000, 8_000_000),
        get(b"wide/rows/a?by=kind"),
        get(b"wide/changes"),
    ]

    def misbehave(number):
        """Asks for much, reads little or nothing, and leaves without a word."""
        chance = random.Random(number)
        while not stop.is_set():
            if number % 10 == 0:
                with suppress(pa.ArrowException), server.flight_client() as client:
                    reader = client.do_get(flight.Ticket("wide"), options)
                    stop.wait(chance.uniform(0.5, 3))
                    reader.cancel()
                continue
            port, data = chance.choice(loads)
            with suppress(OSError), connect(port) as raw:
                raw.sendall(data)
                stop.wait(chance.uniform(0.5, 3))
                raw.setblocking(False)
                raw.recv(chance.choice([0, 1000]))

    peak_mb = served = 0
    with ThreadPoolExecutor(100) as pool:
        bad = [pool.submit(misbehave, number) for number in range(100)]
        try:
            end = time.monotonic() + float(os.environ.get("TARN_SOAK_SECONDS", "8"))
            while time.monotonic() < end or not server.metric("tarn_request_memory_refusals_total"):
                assert time.monotonic() < end + 120, "the budget is never reached"
                served += 1
                good.hset("planes:N1", "year", served)
                assert server.call("/v1/tables/planes/rows/N1", user="admin")[1]["year"] == served
                peak_mb = max(peak_mb, resident_mb(server.process.pid) - at_rest)
        finally:
            stop.set()
    assert [job.result() for job in bad] == [None] * 100
    print(f"{peak_mb:.0f} MB above rest at most; the good client had {served} turns")
    assert peak_mb < budget_mb
    wait_until(lambda: server.metric("tarn_request_memory_bytes") == 0)


def test_an_idle_table_is_closed_and_comes_back_up_to_date(tarn, planes, serve):
    server = serve("--close-idle", "1s")
    client = server.redis_client(single_connection_client=True)
    assert client.hget("planes:N1", "year") == "1999"
    assert server.metric("tarn_open_tables") == 1
    wait_until(lambda: server.metric("tarn_open_tables") == 0)
    tarn("import", "lake/planes", "-", stdin="tailnum,year\nN1,2000\n")
    assert client.hget("planes:N1", "year") == "2000"


def test_idle_tables_and_scrapes_ask_little_of_s3(tarn, minio, bucket, serve):
    tables = 8
    for number in range(tables):
        tarn("import", f"{bucket}/t{number}", "-", "--key", "k", stdin="k\n1\n")
    with delaying_proxy(minio.port, 0) as proxy:
        tarn.env["AWS_ENDPOINT_URL"] = proxy.endpoint
        server = serve(warehouse=bucket)
        assert server.redis_client().exists(*(f"t{n}:1" for n in range(tables))) == tables
        wait_until(lambda: server.get("/metrics")[1].count(b"tarn_table_snapshot{") == tables)
        before, started = len(proxy.requests), time.monotonic()
        for _ in range(30):
            assert server.metric("tarn_tables_unread") == 0
            time.sleep(0.1)
        assert len(proxy.requests) - before <= 5 * (time.monotonic() - started)
        server.close()
