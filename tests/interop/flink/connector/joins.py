"""Tables that Tarn writes, and SQL that joins to them."""

import os

import pytest

from servers import wait_until

from ...rows import columns_of
from ..cluster import with_options

long_test = pytest.mark.skipif(not os.environ.get("TARN_FLINK"), reason="make test-flink runs it")

ASYNC = {"lookup.async": "true"}
ALWAYS_FRESH = {"lookup.continuous.discovery-interval": "0 ms"}
RETRY = (
    "'retry-predicate'='lookup_miss', 'retry-strategy'='fixed_delay', "
    "'fixed-delay'='50 ms', 'max-attempts'='{}'"
)


def sql_type(kind):
    """Of a type in a schema file."""
    if isinstance(kind, str):
        return kind
    if "fields" in kind:
        return f"ROW<{sql_columns({field['name']: field['type'] for field in kind['fields']})}>"
    parts = (sql_type(kind[part]) for part in ("element", "key", "value") if part in kind)
    return f"{kind['type'].split()[0]}<{', '.join(parts)}>"


def sql_columns(columns):
    return ", ".join(f"`{name}` {sql_type(kind)}" for name, kind in columns.items())


def timed(source):
    return f"(SELECT *, PROCTIME() AS now FROM {source}) AS f"


def lookup_join(select, source, on, hint=""):
    """`source` is f, and the table `dim` is p."""
    hint = hint and f"/*+ LOOKUP('table'='p', {hint}) */"
    join = "LEFT JOIN dim FOR SYSTEM_TIME AS OF f.now AS p"
    return f"SELECT {hint} {select} FROM {timed(source)} {join} ON {on}"


class Lake:
    """A warehouse that Paimon's connector reads too."""

    def __init__(self, flink, tarn):
        self.flink = flink
        self.tarn = tarn
        self.catalog = {"warehouse": tarn.folder}
        self.cache = tarn.env["TARN_CACHE_DIR"]

    def path(self, name):
        return self.tarn.folder / "default.db" / name

    def load(self, name, csv, *flags):
        self.tarn("import", self.path(name), "-", *flags, stdin=csv)

    def batch(self, settings=None):
        return self.flink.batch(self.catalog, settings)

    def streaming(self, settings=None):
        settings = {"restart-strategy.type": "none", **(settings or {})}
        return self.flink.streaming(self.catalog, settings, checkpoint_every="300 ms")

    def declare(self, session, path, columns=None, options=None, name="dim"):
        """By default with the table's own columns."""
        given = {"connector": "tarn", "path": path, "lookup.cache-directory": self.cache}
        columns = columns or sql_columns(columns_of(path))
        session.sql(f"DROP TEMPORARY TABLE IF EXISTS {name}")
        session.sql(
            f"CREATE TEMPORARY TABLE {name} ({columns}) {with_options(given | (options or {}))}"
        )

    def start(self, session, query, columns):
        """Runs `query` into the table `joined`."""
        session.sql(f"CREATE TABLE IF NOT EXISTS joined ({columns}) WITH ('write-only' = 'true')")
        job = session.start(f"INSERT INTO joined {query}")
        job.wait_until_running()
        return job

    def joined(self, job, count):
        """The first rows of that table to number `count` or more."""

        def enough():
            rows = [tuple(row.values()) for row in self.tarn.rows("scan", self.path("joined"))]
            assert job.status()["state"] == "RUNNING", job.status()["failure"]
            return len(rows) >= count and rows

        return wait_until(enough, 120)
