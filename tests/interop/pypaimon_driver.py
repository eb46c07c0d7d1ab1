"""Runs pypaimon for the tests, with PaimonDriver.java's protocol. Rows travel as Arrow files."""

import json
import sqlite3  # noqa: F401  It needs conda's libstdc++, so it loads before pyarrow's choice does.
import sys
import traceback

import pyarrow as pa
from pyarrow import feather
from pypaimon import CatalogFactory

BUFFERED = []  # Writers that hold rows, each with its committer.


def run(action, table, rows, catalog=None):
    root, database, name = table.rsplit("/", 2)
    warehouse = CatalogFactory.create({"warehouse": root, **(catalog or {})})
    table = warehouse.get_table(f"{database.removesuffix('.db')}.{name}")
    if action == "read":
        builder = table.new_read_builder()
        result = builder.new_read().to_arrow(builder.new_scan().plan().splits())
        feather.write_feather(result, rows)
    if action in ("write", "buffer"):
        builder = table.new_batch_write_builder()
        write, commit = builder.new_write(), builder.new_commit()
        schema = table.new_read_builder().new_read().to_arrow([]).schema
        write.write_arrow(pa.table(feather.read_table(rows).columns, schema=schema))
        BUFFERED.append((write, commit))
    if action in ("write", "commit"):
        write, commit = BUFFERED.pop()
        commit.commit(write.prepare_commit())
        write.close()
        commit.close()


def main():
    replies, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        try:
            reply = {"result": run(**json.loads(line))}
        except Exception:
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
