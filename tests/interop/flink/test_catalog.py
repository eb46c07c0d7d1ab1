"""Flink, Spark, pypaimon and Tarn as clients of Tarn's REST catalog."""

import itertools
import json
import os
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from peers import ENV, ROOT, paimon_spark_jars, pypaimon_python
from servers import TarnServer, request, wait_until

from ..engines import Driver
from .cluster import with_options

CLIENTS = Path(__file__).resolve().parent.parent / "catalog_clients.py"
COMMITS = int(os.environ.get("TARN_CATALOG_COMMITS", "60"))
TOKEN = "s3cret"


class Served:
    """A server with a token, which can be killed and started again on its port."""

    def __init__(self, tarn, warehouse):
        (tarn.folder / "token").write_text(TOKEN)
        self.tarn, self.warehouse, self.port, self.drivers = tarn, warehouse, 0, []
        self.start()
        self.options = {"metastore": "rest", "uri": f"http://127.0.0.1:{self.port}/paimon"}
        self.options |= {"warehouse": "lake", "token.provider": "bear", "token": TOKEN}

    def start(self):
        flags = ["--token-file=token", "--maintain-every=1s"]
        self.server = TarnServer(
            self.tarn.command,
            self.warehouse,
            *flags,
            http=self.port,
            cwd=self.tarn.folder,
            env=self.tarn.env,
        )
        self.port = self.server.http

    def get(self, path):
        headers = {"Authorization": f"Bearer {TOKEN}"}
        return json.loads(request(self.port, f"/paimon/v1/tarn/{path}", headers=headers)[1])

    def client(self, engine, *more, **options):
        python = [pypaimon_python(), "-I"] if engine == "pypaimon" else [sys.executable]
        env = ENV | self.tarn.env | {"TARN_CATALOG_TOKEN": TOKEN}
        env["PYTHONPATH"] = os.pathsep.join([str(ROOT / "tools"), env.get("PYTHONPATH", "")])
        command = [*python, CLIENTS, engine, json.dumps(self.options | options), *more]
        self.drivers.append(Driver(command, env))
        return self.drivers[-1]

    def close(self):
        for driver in self.drivers:
            driver.process.communicate(timeout=120)  # The end of its input ends it.
        self.server.close()


@pytest.fixture
def served(tarn, request):
    on_s3 = getattr(request, "param", "disk") == "s3"
    server = Served(tarn, f"{request.getfixturevalue('bucket')}/lake" if on_s3 else "lake")
    yield server
    server.close()


def test_flink_sql(tarn, served, flink):
    sql = flink.batch(served.options).sql
    sql("CREATE DATABASE shop WITH ('owner' = 'me')")
    sql("USE shop")
    sql("""CREATE TABLE orders (k INT, n INT COMMENT 'count', v STRING, d STRING, t TIMESTAMP(3),
           WATERMARK FOR t AS t, PRIMARY KEY (d, k) NOT ENFORCED) COMMENT 'all' PARTITIONED BY (d)
           WITH ('bucket' = '2', 'sink.parallelism' = '1')""")
    sql("INSERT INTO orders (k, n, v, d) VALUES (1, 10, 'a', 'mon'), (2, 20, 'b', 'tue')")
    sql("ALTER TABLE orders ADD (price DECIMAL(6, 2) AFTER k)")
    sql("ALTER TABLE orders MODIFY n BIGINT")
    sql("ALTER TABLE orders RENAME n TO amount")
    sql("ALTER TABLE orders DROP v")
    sql("ALTER TABLE orders SET ('write-only' = 'true')")
    sql("ALTER TABLE orders RESET ('sink.parallelism')")
    with pytest.raises(RuntimeError, match="once the table has data"):
        sql("ALTER TABLE orders SET ('merge-engine' = 'first-row')")
    sql("ALTER TABLE orders RENAME TO sales")
    assert sql("SHOW DATABASES") == [("default",), ("shop",)]
    assert sql("SHOW TABLES") == [("sales",)]
    assert sorted(sql("SHOW PARTITIONS sales")) == [("d=mon",), ("d=tue",)]
    sql("ALTER TABLE sales DROP PARTITION (d = 'tue')")

    tarn("import", "lake/shop.db/sales", "-", stdin="k,amount,d\n3,5000000000,wed\n")
    assert sorted(sql("SELECT k, amount FROM sales")) == [(1, 10), (3, 5000000000)]
    assert list(tarn.rows("scan", "lake/shop.db/sales")[0]) == ["k", "price", "amount", "d", "t"]
    first = served.get("databases/shop/tables/sales/snapshots/1")["snapshot"]
    assert first["properties"]["tarn.through-catalog"] == "true"
    tarn("check", "lake/shop.db/sales")

    sql("DROP TABLE sales")
    sql("USE `default`")
    sql("DROP DATABASE shop")
    assert os.listdir(tarn.folder / "lake") == []


def test_spark_sql(tarn, served, tmp_path_factory):
    spark = served.client("spark", f"{paimon_spark_jars()}/*", tmp_path_factory.mktemp("spark"))

    def sql(statement):
        return spark("sql", statement)

    sql("CREATE DATABASE shop")
    sql("""CREATE TABLE shop.orders (k INT, n INT, r STRUCT<x: INT>) COMMENT 'all'
           TBLPROPERTIES ('primary-key' = 'k', 'bucket' = '1')""")
    sql("INSERT INTO shop.orders VALUES (1, 10, STRUCT(5))")
    sql("ALTER TABLE shop.orders ADD COLUMNS (r.y STRING)")
    sql("ALTER TABLE shop.orders ALTER COLUMN n TYPE BIGINT")
    sql("ALTER TABLE shop.orders RENAME COLUMN n TO amount")
    sql("ALTER TABLE shop.orders SET TBLPROPERTIES ('write-only' = 'true')")
    sql("ALTER TABLE shop.orders RENAME TO shop.sales")
    assert [row[1] for row in sql("SHOW TABLES IN shop")] == ["sales"]
    assert tarn.rows("scan", "lake/shop.db/sales") == [
        {"k": 1, "amount": 10, "r": {"x": 5, "y": None}}
    ]
    tarn("import", "lake/shop.db/sales", "-", stdin="k,amount\n1,11\n")
    assert sql("SELECT k, amount FROM shop.sales") == [[1, 11]]
    sql("ALTER TABLE shop.sales ALTER COLUMN amount SET DEFAULT 5")
    tarn("import", "lake/shop.db/sales", "-", stdin="k\n2\n")
    assert sql("SELECT amount FROM shop.sales WHERE k = 2") == [[5]]
    sql("DROP TABLE shop.sales")
    sql("DROP DATABASE shop")
    assert sql("SHOW DATABASES") == [["default"]]


def test_pypaimon(tarn, served):
    pypaimon = served.client("pypaimon")

    def call(method, name="", *arguments):
        return pypaimon("call", name, method=method, arguments=arguments)

    call("create_database", "shop", False)
    columns = {"day": "string", "k": "int32", "v": "string"}
    layout = {"primary_keys": ["day", "k"], "partition_keys": ["day"], "options": {"bucket": "1"}}
    pypaimon("create", "shop.orders", columns=columns, **layout)
    pypaimon("write", "shop.orders", rows=[{"day": "mon", "k": 1, "v": "a"}])
    call("create_tag", "shop.orders", "first")
    served.client("tarn")("write", "shop.orders", rows=[{"day": "mon", "k": 1, "v": "b"}])
    assert pypaimon("read", "shop.orders") == [{"day": "mon", "k": 1, "v": "b"}]
    assert [row["v"] for row in tarn.rows("scan", "lake/shop.db/orders", "--at", "first")] == ["a"]
    assert call("list_tags_paged", "shop.orders") == ["first"]
    assert [it["spec"] for it in call("list_partitions_paged", "shop.orders")] == [{"day": "mon"}]
    call("rename_table", "shop.orders", "shop.sales")
    assert call("list_tables", "shop") == ["sales"]
    call("drop_table", "shop.sales")
    call("drop_database", "shop")
    assert call("list_databases") == ["default"]


class Record:
    """Every write, outside the table. Each has a key of its own, and updates three shared ones."""

    def __init__(self):
        self.lock = threading.Lock()
        self.versions = itertools.count(1)
        self.random = random.Random(1)
        self.writes = {}
        self.in_doubt = set()

    def next_write(self, writer):
        with self.lock:
            version = next(self.versions)
            keys = [version, *self.random.sample(range(-20, 0), 3)]
            rows = [{"k": k, "version": version, "writer": writer, "hits": 1} for k in keys]
            self.writes[version] = rows
        return version, rows

    def expected(self, found):
        """A write in doubt has landed if its own key is there. `hits` would show a double."""
        rows = {}
        for version, written in self.writes.items():
            for row in [] if version in self.in_doubt and version not in found else written:
                rows[row["k"]] = row | {"hits": rows.get(row["k"], {"hits": 0})["hits"] + 1}
        return rows


@pytest.mark.parametrize("served", ["disk", "s3"], indirect=True)
def test_three_engines_write_one_table_while_the_server_is_killed(tarn, served, flink, request):
    for_flink, for_pypaimon = {}, {}
    if served.warehouse.startswith("s3://"):
        minio = request.getfixturevalue("minio")
        for_flink = {"s3.endpoint": minio.endpoint, "s3.path.style.access": "true"}
        for_flink |= {"s3.access-key": minio.access_key, "s3.secret-key": minio.secret_key}
        for_pypaimon = {"fs.s3.endpoint": minio.endpoint, "fs.s3.region": "us-east-1"}
        for_pypaimon |= {"fs.s3.accessKeyId": minio.access_key, "fs.s3.path.style.access": "true"}
        for_pypaimon |= {"fs.s3.accessKeySecret": minio.secret_key}
    session = flink.streaming(served.options | for_flink, checkpoint_every="20 ms")
    columns = "k BIGINT, version BIGINT, writer STRING, hits BIGINT"
    options = {"bucket": "1", "write-only": "true", "sequence.field": "version"}
    options |= {"merge-engine": "aggregation", "fields.hits.aggregate-function": "sum"}
    options |= {"snapshot.num-retained.max": "30", "snapshot.expire.limit": "1000"}
    session.sql(f"CREATE TABLE t ({columns}, PRIMARY KEY (k) NOT ENFORCED) {with_options(options)}")
    feed = session.feed("feed", columns)
    job = session.start("INSERT INTO t SELECT * FROM feed")
    job.wait_until_running()
    clients = {"tarn": served.client("tarn"), "pypaimon": served.client("pypaimon", **for_pypaimon)}
    table, path = f"{served.warehouse}/default.db/t", "databases/default/tables/t"
    record, acknowledged, kinds = Record(), Counter(), {}
    may_write, done = threading.Event(), threading.Event()

    def write(name):
        version, rows = record.next_write(name)
        try:
            clients[name]("write", "default.t", rows=rows)
            acknowledged[name] += 1
        except RuntimeError as error:
            if name == "tarn" and "OutcomeUnknown" not in str(error):
                del record.writes[version]  # It must not land.
            record.in_doubt.add(version)

    def keep_writing(name):
        while not done.is_set():
            if may_write.wait(0.1):
                write(name)

    def send_to_flink():
        feed.send([row.values() for row in record.next_write("flink")[1]])

    def watch():
        """The latest snapshot. The others wait while Flink restarts, so that it has its share."""
        for snapshot in served.get(f"{path}/snapshots?maxResults=5").get("snapshots", []):
            is_flinks = snapshot["commitIdentifier"] < 2**62
            kinds[snapshot["id"]] = "flink" if is_flinks else snapshot["commitKind"]
        latest = max(kinds, default=0)
        is_at_work = any(kinds.get(latest - back) == "flink" for back in range(8))
        (may_write.set if is_at_work else may_write.clear)()
        return latest

    def all_took_part():
        commits = Counter(kinds.values())
        return min(kills, commits["flink"], *(acknowledged[name] for name in clients)) >= 2

    for name in clients:
        write(name)
    kills, killed_at, kill_every = 0, 0, min(COMMITS // 4, 250)
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(keep_writing, name) for name in clients]
        try:
            while (latest := watch()) < COMMITS or not all_took_part():
                assert latest < COMMITS + 5000, Counter(kinds.values())
                # Quick writers must not have the server killed before it has ever compacted.
                if latest >= killed_at + kill_every and "COMPACT" in kinds.values():
                    served.server.close()
                    served.start()
                    kills, killed_at = kills + 1, latest
                wait_until(lambda latest=latest: send_to_flink() or watch() > latest, 180)
                time.sleep(0.02)
        finally:
            done.set()
        for writer in writers:
            writer.result()

    def found():
        return {row["k"]: row for row in tarn.rows("scan", table)}

    sent = {version for version, rows in record.writes.items() if rows[0]["writer"] == "flink"}
    wait_until(lambda: sent <= found().keys(), 180)
    restarts = job.status()["restarts"]
    job.stop()
    rows = found()
    assert rows == record.expected(rows)
    assert {row["k"]: row for row in clients["pypaimon"]("read", "default.t")} == rows
    tarn("check", table)

    commits = Counter(kinds.values())
    print(f"\n{max(kinds)} commits, {kills} kills, {restarts} restarts of Flink;", end=" ")
    print(f"seen {dict(commits)}; acknowledged {dict(acknowledged)}; {len(record.in_doubt)} failed")
    wait_until(lambda: served.get(f"{path}/snapshots/EARLIEST")["snapshot"]["id"] > 1)
