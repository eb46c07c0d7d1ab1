"""One whole job with the wheel and the jar, while the mirror and the server keep running."""

import subprocess
from contextlib import closing

import pyarrow.parquet as pq
import pytest
import redis

import postgres
from peers import ENV, ROOT, iceberg_python
from servers import TarnServer, wait_until

from ..flink.cluster import Cluster, Flink, quoted
from ..flink.connector.joins import lookup_join
from .venvs import install

TABLE = "lake/public.db/people"
ICEBERG = """
from peers import offline_duckdb
query = "SELECT name FROM iceberg_scan('lake/public.db/people') ORDER BY id"
print(*(name for (name,) in offline_duckdb("avro", "iceberg").sql(query).fetchall()))
"""


@pytest.fixture
def source():
    with postgres.running() as server:
        database = server.create("shop")
        database.sql("CREATE TABLE people (id bigint PRIMARY KEY, name text)")
        database.sql("INSERT INTO people VALUES (1, 'Ann'), (2, 'Bob')")
        yield database


@pytest.fixture
def names(source, package, tarn, tmp_path):
    """Starts it all, and gives what Redis, Flink and Iceberg each have for the keys 1 to 3."""
    install("3.13", tmp_path / "venv", package("tarn-{}-*.whl"))
    tarn.command = tmp_path / "venv" / "bin" / "tarn"
    tarn.env.pop("PYTHONPATH", None)
    tarn("mirror", source.url, "lake", "--tables", "people", "--until-end")
    tarn("alter", TABLE, "-o", "tarn.iceberg=true")
    tarn.start("mirror", source.url, "lake", "--tables", "people", "--commit-every", "100ms")
    with (
        closing(TarnServer(tarn.command, "lake", cwd=tarn.folder, env=tarn.env)) as server,
        closing(Cluster(tmp_path, [package("tarn-flink-{}.jar")], tarn.env)) as cluster,
        redis.Redis(port=server.redis, decode_responses=True) as client,
    ):
        session = Flink(cluster, tmp_path).batch({"warehouse": tmp_path / "elsewhere"})
        options = f"'connector' = 'tarn', 'path' = {quoted(tarn.folder / TABLE)}"
        session.sql(f"CREATE TEMPORARY TABLE dim (id BIGINT, name STRING) WITH ({options})")
        keys = "(SELECT CAST(k AS BIGINT) AS k FROM (VALUES (1), (2), (3)) AS v (k))"

        def ask():
            served = [client.hget(f"public.people:{key}", "name") for key in (1, 2, 3)]
            joined = [name for (name,) in session.sql(lookup_join("p.name", keys, "f.k = p.id"))]
            env = ENV | {"PYTHONPATH": str(ROOT / "tools")}
            queried = subprocess.check_output(
                [iceberg_python(), "-c", ICEBERG], cwd=tarn.folder, env=env, text=True
            )
            return [list(filter(None, served)), list(filter(None, joined)), queried.split()]

        yield ask


def test_mirror_serve_join_query_roll_back_and_erase(names, source, tarn):
    def all_have(*expected):
        wait_until(lambda: names() == [list(expected)] * 3, 120)

    source.sql("INSERT INTO people VALUES (3, 'Cy')")
    all_have("Ann", "Bob", "Cy")

    tarn("tag", "add", TABLE, "before-load")
    tarn("import", TABLE, "-", "--sync", stdin="id,name\n1,Oops\n")
    all_have("Oops")
    tarn("rollback", TABLE, "--to", "before-load")
    tarn("tag", "remove", TABLE, "before-load")
    all_have("Ann", "Bob", "Cy")

    source.sql("DELETE FROM people WHERE id = 2")
    all_have("Ann", "Cy")
    tarn("purge", TABLE, "--yes")
    stored = {
        name
        for file in (tarn.folder / TABLE).rglob("*.parquet")
        for name in pq.read_table(file)["name"].to_pylist()
    }
    assert stored == {"Ann", "Cy"}

    source.sql("UPDATE people SET name = 'Cyd' WHERE id = 3")
    all_have("Ann", "Cyd")
