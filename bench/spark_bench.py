"""A small batch of facts against a large dimension, beside Spark's join of the same files."""

import pyarrow as pa
import pyarrow.parquet as pq

import rig
import tarn
from servers import spark_session

ROWS = rig.rows(20_000_000)
FACTS = 100_000

table = rig.compacted_table(ROWS)
pq.write_table(pa.table({"id": rig.random_keys(FACTS, ROWS)}), rig.DATA / "spark-facts.parquet")
settings = {"spark.sql.shuffle.partitions": str(rig.THREADS), "spark.driver.memory": "4g"}

with spark_session(f"local[{rig.THREADS}]", rig.DATA / "spark", {}, **settings) as spark:
    table.new_lookup().warm()
    facts = spark.read.parquet(str(rig.DATA / "spark-facts.parquet"))
    dimension = spark.read.parquet(*rig.paths_of(table))
    # Every key matches, so an inner join gives the same rows, and lets Spark broadcast the facts.
    joins = {
        "tarn": lambda: tarn.spark.lookup_join(facts, table.uri, inner=True),
        "spark": lambda: facts.hint("broadcast").join(dimension, "id"),
    }
    digest = ["count(*)", f"sum(hash({', '.join(table.schema.names)}))"]
    expected = joins["spark"]().selectExpr(*digest).collect()
    for system, join in joins.items():

        def run(join=join) -> None:  # type: ignore[no-untyped-def]
            rig.expect(join().selectExpr(*digest).collect(), expected)

        rig.median_time(run, repeats=3)
        rig.report("lookup-join", system, FACTS, rig.median_time(run, repeats=7))
    tarn.spark.release()
