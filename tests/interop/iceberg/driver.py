"""One of Iceberg's readers in a process of its own, with PaimonDriver.java's protocol.

Its arguments are the reader's name, the S3 to reach as JSON, and a folder to work in. A table is
the path of a metadata file, or `URI#DB.NAME` in a REST catalog. Rows go into an Arrow file.
"""

import json
import sqlite3  # noqa: F401  It needs conda's libstdc++, so it loads before pyarrow's choice does.
import sys
import traceback
from functools import cache
from pathlib import Path

import pyarrow as pa
from pyarrow import feather

from peers import offline_duckdb

S3, FOLDER = json.loads(sys.argv[2]), Path(sys.argv[3])
FILE_IO = {
    "s3.endpoint": S3["endpoint"],
    "s3.access-key-id": S3["access_key"],
    "s3.secret-access-key": S3["secret_key"],
    "s3.region": "us-east-1",
}


class Reader:
    def read(self, table, into, **query):
        feather.write_feather(self.rows(table, **query), into, compression="uncompressed")


class PyIceberg(Reader):
    def load(self, table):
        from pyiceberg.table import StaticTable

        if not table.startswith("http:"):
            return StaticTable.from_metadata(table, FILE_IO)
        uri, name = table.split("#")
        return self.catalog(uri).load_table(name)

    def catalog(self, uri):
        from pyiceberg.catalog.rest import RestCatalog

        return RestCatalog("tarn", uri=uri, **FILE_IO)

    def snapshot_id(self, loaded, at):
        return loaded.snapshot_by_name(at).snapshot_id if isinstance(at, str) else at

    def rows(self, table, at=None, where="true"):
        loaded = self.load(table)
        return loaded.scan(where, snapshot_id=self.snapshot_id(loaded, at)).to_arrow()

    def plan(self, table, where="true"):
        return [task.file.file_path for task in self.load(table).scan(where).plan_files()]

    def names(self, uri):
        catalog = self.catalog(uri)
        return [".".join(it) for db in catalog.list_namespaces() for it in catalog.list_tables(db)]


class Polars(PyIceberg):
    def rows(self, table, at=None, where="true"):
        import polars as pl

        loaded = self.load(table)
        options = FILE_IO if loaded.location().startswith("s3:") else None
        at = self.snapshot_id(loaded, at)
        frame = pl.scan_iceberg(loaded, snapshot_id=at, storage_options=options)
        return frame.filter(pl.sql_expr(where)).collect().to_arrow()


class DuckDB(Reader):
    @staticmethod
    @cache
    def connect(uri):
        """One for each catalog: a connection may send one's requests to another on its host."""
        db = offline_duckdb("avro", "httpfs", "iceberg")
        db.execute(
            f"""CREATE SECRET (TYPE s3, KEY_ID '{S3["access_key"]}', SECRET '{S3["secret_key"]}',
            ENDPOINT '{S3["endpoint"].removeprefix("http://")}', URL_STYLE 'path', USE_SSL false,
            REGION 'us-east-1')"""
        )
        if uri:
            db.execute(
                f"ATTACH '' AS lake (TYPE iceberg, ENDPOINT '{uri}', AUTHORIZATION_TYPE 'none')"
            )
        return db

    def rows(self, table, at=None, where="true"):
        uri, _, name = table.rpartition("#")
        source = f"lake.{name}" if uri else f"iceberg_scan('{table}')"
        version = f"AT (VERSION => {at})" if at else ""
        return pa.table(self.connect(uri).sql(f"FROM {source} {version} WHERE {where}"))


class Spark(Reader):
    """Iceberg's own Java reader. It takes only tables in a catalog."""

    def __init__(self):
        from servers import spark_session

        settings = {
            "spark.driver.extraClassPath": sys.argv[4],
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        }
        self.held = spark_session("local[1]", FOLDER, {}, "4.1.2", **settings)  # As its jar.
        self.session = self.held.__enter__()
        self.catalogs = {}

    def catalog(self, uri):
        if uri not in self.catalogs:
            name = self.catalogs[uri] = f"lake{len(self.catalogs)}"
            options = FILE_IO | {"type": "rest", "uri": uri, "cache-enabled": "false"}
            options |= {"client.region": "us-east-1", "s3.path-style-access": "true"}
            self.session.conf.set(
                f"spark.sql.catalog.{name}", "org.apache.iceberg.spark.SparkCatalog"
            )
            for key, value in options.items():
                self.session.conf.set(f"spark.sql.catalog.{name}.{key}", value)
        return self.catalogs[uri]

    def rows(self, table, at=None, where="true"):
        uri, name = table.split("#")
        version = f"VERSION AS OF {at!r}" if at else ""
        query = f"SELECT * FROM {self.catalog(uri)}.{name} {version} WHERE {where}"
        return self.session.sql(query).toArrow()


def main():
    replies, sys.stdout = sys.stdout, sys.stderr
    readers = {"pyiceberg": PyIceberg, "polars": Polars, "duckdb": DuckDB, "spark": Spark}
    reader = readers[sys.argv[1]]()
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply = {
                "result": getattr(reader, request.pop("action"))(request.pop("table"), **request)
            }
        except Exception:
            reply = {"error": traceback.format_exc()[-3000:]}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
