"""A client of a REST catalog in a process of its own, with PaimonDriver.java's protocol.

Its arguments are the engine (pypaimon, spark or tarn) and the catalog's options as JSON.
"""

import json
import logging
import sqlite3  # noqa: F401  It needs conda's libstdc++, so it loads before pyarrow's choice does.
import sys
import traceback
from functools import cache
from pathlib import Path

import pyarrow as pa


class Pypaimon:
    def __init__(self, options):
        from pypaimon import CatalogFactory

        # It warns of each lost race, and that it aggregates no rows of one write with one key.
        logging.getLogger("pypaimon").setLevel(logging.ERROR)
        self.catalog = CatalogFactory.create(options)
        self.table = cache(self.catalog.get_table)

    def call(self, table, method, arguments=()):
        """A method of the catalog that takes only plain values, starting with a name."""
        result = getattr(self.catalog, method)(*([table] if table else []), *arguments)
        return getattr(result, "elements", result)

    def create(self, table, columns, **layout):
        from pypaimon import Schema

        schema = Schema.from_pyarrow_schema(pa.schema(columns), **layout)
        self.catalog.create_table(table, schema, False)

    def write(self, table, rows):
        from pypaimon.schema.data_types import PyarrowFieldParser

        loaded = self.table(table)
        builder = loaded.new_batch_write_builder()
        write, commit = builder.new_write(), builder.new_commit()
        schema = PyarrowFieldParser.from_paimon_schema(loaded.fields)
        write.write_arrow(pa.Table.from_pylist(rows, schema))
        commit.commit(write.prepare_commit())
        write.close()
        commit.close()

    def read(self, table):
        builder = self.catalog.get_table(table).new_read_builder()
        return builder.new_read().to_arrow(builder.new_scan().plan().splits()).to_pylist()


class Tarn:
    def __init__(self, options):
        import tarn

        self.table = cache(lambda name: tarn.open(f"{options['uri']}/{name}"))

    def write(self, table, rows):
        self.table(table).upsert(rows)


class Spark:
    def __init__(self, options):
        from servers import spark_session

        extensions = "org.apache.paimon.spark.extensions.PaimonSparkSessionExtensions"
        settings = {f"spark.sql.catalog.paimon.{name}": value for name, value in options.items()}
        settings |= {
            "spark.sql.catalog.paimon": "org.apache.paimon.spark.SparkCatalog",
            "spark.sql.defaultCatalog": "paimon",
            "spark.sql.extensions": extensions,
            "spark.sql.shuffle.partitions": "1",
            "spark.driver.extraClassPath": sys.argv[3],
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        }
        version = "4.0.2"  # The newest that Paimon has a connector for.
        self.held = spark_session("local[1]", Path(sys.argv[4]), {}, version, **settings)
        self.session = self.held.__enter__()

    def sql(self, table):
        return [list(row) for row in self.session.sql(table).collect()]


def main():
    replies, sys.stdout = sys.stdout, sys.stderr
    engine = {"pypaimon": Pypaimon, "spark": Spark, "tarn": Tarn}[sys.argv[1]]
    client = engine(json.loads(sys.argv[2]))
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply = {"result": getattr(client, request.pop("action"))(**request)}
        except Exception:
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply, default=vars), file=replies, flush=True)


if __name__ == "__main__":
    main()
