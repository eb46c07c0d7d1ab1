"""The Redis protocol, with redis-py and redis-cli."""

import json
import socket
import subprocess

import pytest
import redis

from servers import BIN, wait_until

N1 = {"tailnum": "N1", "year": 1999, "model": "737-824", "bought": "2001-02-03", "price": "1.50"}


@pytest.mark.parametrize("protocol", [2, 3])
def test_every_read_command(tarn, server, protocol):
    client = server.redis_client(protocol=protocol, client_name="test")
    assert client.ping()
    assert json.loads(client.get("planes:N1")) == N1
    assert client.get("planes:N9") is None
    rows = client.mget("planes:N1", "planes:N9", "planes:N2", "planes:N3")
    assert rows.pop(1) is None
    assert [json.loads(row) for row in rows] == tarn.rows("scan", "lake/planes")
    assert client.hgetall("planes:N3") == {"tailnum": "N3", "model": "737-824", "price": "0.10"}
    assert client.hgetall("planes:N9") == {}
    assert client.hget("planes:N2", "model") == 'A "320" é'
    assert client.hmget("planes:N1", "year", "nope", "bought") == ["1999", None, "2001-02-03"]
    assert client.exists("planes:N1", "planes:N9", "planes:N2") == 2


@pytest.mark.parametrize("transaction", [False, True])
def test_a_pipeline_keeps_order_and_one_error_is_no_others(tarn, server, transaction):
    tarn("import", "lake/pairs", "-", "--key", "a,b", stdin="a,b,v\n1,x:y,one\n")
    pipeline = server.redis_client().pipeline(transaction)
    for _ in range(500):
        pipeline.hget("planes:N1", "year").hget("pairs:1,x:y", "v").get("nope:1")
    replies = pipeline.execute(raise_on_error=False)
    assert (set(replies[::3]), set(replies[1::3])) == ({"1999"}, {"one"})
    assert all("no table 'nope'" in str(reply) for reply in replies[2::3])


def test_sees_another_process_write_drop_and_create(tarn, server):
    client = server.redis_client()
    assert client.hget("planes:N1", "year") == "1999"
    tarn("import", "lake/planes", "-", stdin="tailnum,year\nN1,2000\n")
    wait_until(lambda: client.hget("planes:N1", "year") == "2000")
    tarn("drop", "lake/planes", "--yes")
    tarn("import", "lake/planes", "-", "--key", "id", stdin="id,colour\n7,red\n")
    wait_until(
        lambda: client.pipeline(False).get("planes:7").execute(False) == ['{"id":7,"colour":"red"}']
    )


def test_redis_cli(server):
    def cli(*words):
        return subprocess.check_output(
            [BIN / "redis-cli", "-p", str(server.redis), *words], text=True
        )

    assert json.loads(cli("GET", "planes:N1")) == N1
    assert cli("-3", "HGET", "planes:N1", "model") == "737-824\n"


def test_other_commands_and_broken_ones_are_refused(server):
    client = server.redis_client()
    with pytest.raises(redis.ResponseError, match="read-only"):
        client.set("planes:N1", "x")
    with pytest.raises(redis.ResponseError, match="TABLE:KEY"):
        client.get("planes")
    for broken in (b"*2\r\n$3\r\nGET\r\n$999999999999\r\n", b"*1\r\n:5\r\n"):
        with socket.create_connection(("127.0.0.1", server.redis)) as raw:
            raw.sendall(broken)
            assert raw.makefile("rb").read().startswith(b"-ERR Protocol error")
    assert client.exists("planes:N1") == 1
