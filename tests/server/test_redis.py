"""The Redis protocol, with redis-py and redis-cli."""

import json
import random
import signal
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


def test_a_name_with_a_colon(tarn, server):
    tarn("import", "lake/m#job:up", "-", "--key", "k", stdin="k,v\na,1\n")
    tarn("import", "lake/m#job", "-", "--key", "k", stdin="k,v\nup:a,2\n")
    rows = server.redis_client().mget('"m#job:up":a', "m#job:up:a")
    assert [json.loads(row)["v"] for row in rows] == [1, 2]


@pytest.mark.parametrize("transaction", [False, True])
def test_a_pipeline_keeps_order_and_one_error_is_no_others(tarn, server, transaction):
    tarn("import", "lake/pairs", "-", "--key", "a,b", stdin="a,b,v\n1,x:y,one\n")
    pipeline = server.redis_client().pipeline(transaction)
    for _ in range(500):
        pipeline.hget("planes:N1", "year").hget("pairs:1,x:y", "v").get("nope:1")
    replies = pipeline.execute(raise_on_error=False)
    assert (set(replies[::3]), set(replies[1::3])) == ({"1999"}, {"one"})
    assert all("no table 'nope'" in str(reply) for reply in replies[2::3])


def test_one_key_and_many_spell_each_type_as_the_command_does(tarn, serve):
    types = "DATE", "TIME(3)", "TIMESTAMP(6)", "DECIMAL(30,4)", "DOUBLE", "FLOAT", "BOOLEAN"
    rows = """\
id,c0,c1,c2,c3,c4,c5,c6
1,1969-12-31,01:02:03.004,1900-01-01T00:00:00.000001,-0.0012,-12.05,0.1,true
2,9999-12-31,23:59:59,2024-02-29T12:00:00,12345678901234567890123456.7890,1e-7,2.5,false
3,,,,,,,
"""
    flags = [f"--type=c{number}={name}" for number, name in enumerate(types)]
    tarn("import", "lake/t", "-", "--key", "id", *flags, stdin=rows)
    expected = tarn.rows("scan", "lake/t")
    assert (expected[0]["c3"], expected[1]["c2"]) == ("-0.0012", "2024-02-29T12:00:00")
    client, keys = serve().redis_client(), ["t:1", "t:2", "t:3"]
    assert [json.loads(row) for row in client.mget(keys)] == expected
    assert [json.loads(client.get(key)) for key in keys] == expected
    texts = [expected[1][f"c{number}"] for number in range(4)]
    assert client.hmget("t:2", "c0", "c1", "c2", "c3") == texts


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


def test_reads_that_arrive_together_each_get_their_own_answers(tarn, serve, configure):
    for table in "tu":
        rows = "".join(f"0,{k},{table}{k}\n" for k in range(0, 1000, 2))
        tarn("import", f"lake/{table}", "-", "--key", "p,k", stdin="p,k,v\n" + rows)
    server, chance = serve(configure(guest=(["u"], []))), random.Random(1)
    users = ["admin"] * 10 + ["guest"] * 2
    lines = [server.as_user(user).connection_pool.get_connection() for user in users]

    def expected(user, table, key):
        if (user, table) == ("guest", "t"):
            return "no grant"
        return "must be 2 values" if key == "x" else None if key % 2 else f"{table}{key}"

    for turn in range(60):
        asked = []
        server.process.send_signal(signal.SIGSTOP)  # So that it finds them all waiting.
        for line in lines:
            table = chance.choice("ttu")
            keys = chance.choices(range(1000), k=chance.randint(1, 40))
            keys += ["x"] if turn % 10 == 9 and line is lines[3] else []
            texts = [f"{table}:x" if k == "x" else f"{table}:0,{k}" for k in keys]
            line.send_packed_command(line.pack_commands(("HGET", text, "v") for text in texts))
            asked.append((table, keys))
        server.process.send_signal(signal.SIGCONT)
        for user, line, (table, keys) in zip(users, lines, asked, strict=True):
            for key in keys:
                try:
                    assert line.read_response() == expected(user, table, key)
                except redis.ResponseError as error:
                    assert expected(user, table, key) in str(error)
