"""Tarn, Java Paimon and pypaimon behind the same few calls, so that a test can swap them."""

import json
import subprocess
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa
from pyarrow import feather

from .rows import columns_of, from_arrow, latest_schema, to_arrow


@dataclass
class Layout:
    columns: dict
    key: list = field(default_factory=list)
    partition_by: list = field(default_factory=list)
    options: dict = field(default_factory=dict)


class TarnEngine:
    def __init__(self, tarn):
        self.run = tarn

    def create(self, table, layout):
        flags = [f"--option={key}={value}" for key, value in layout.options.items()]
        flags += [f"--key={name}" for name in layout.key]
        flags += [f"--partition-by={name}" for name in layout.partition_by]
        self.run("import", table, self._file(layout.columns, []), *flags)

    def write(self, table, rows):
        self.run("import", table, self._file(columns_of(table), rows))

    def delete(self, table, keys):
        self.run("delete", table, "--keys", self._keys(table, keys))

    def read(self, table, tag=None):
        return self._rows("scan", table, *(["--at", tag] if tag else []))

    def get(self, table, keys):
        return self._rows("get", table, "--keys", self._keys(table, keys))

    def stream(self, table):
        return self._rows("follow", table, "--changelog", "--from", "earliest", "--until-end")

    def compact(self, table):
        self.run("compact", table)

    def clean(self, table):
        """Expires all snapshots but the last."""
        options = ["snapshot.num-retained.min", "snapshot.num-retained.max"]
        self.run("alter", table, *(f"--option={option}=1" for option in options))
        self.run("maintain", table, "--only", "clean", "--full")
        self.run("alter", table, *(f"--reset={option}" for option in options))

    def alter(self, table, drop=(), rename=None, widen=None, add=None):
        flags = [f"--drop={name}" for name in drop]
        flags += [f"--rename={old}={new}" for old, new in (rename or {}).items()]
        flags += [f"--widen={name}:{kind}" for name, kind in (widen or {}).items()]
        flags += [f"--add={name}:{kind}" for name, kind in (add or {}).items()]
        self.run("alter", table, *flags)

    def tag(self, table, name):
        self.run("tag", "add", table, name)

    def _rows(self, *arguments):
        result = self.run(*arguments, "--output", "arrow", binary=True, status=None)
        assert result.returncode in (0, 1), result.stderr
        is_file = result.stdout.startswith(b"ARROW1")
        return from_arrow(
            (pa.ipc.open_file if is_file else pa.ipc.open_stream)(result.stdout).read_all()
        )

    def _file(self, columns, rows):
        path = self.run.folder / "rows.arrow"
        feather.write_feather(to_arrow(columns, rows), path, compression="uncompressed")
        return path

    def _keys(self, table, keys):
        columns = columns_of(table)
        return self._file(
            {name: columns[name] for name in latest_schema(table)["primaryKeys"]}, keys
        )


class Driver:
    """A program that answers each line of JSON with another, for as long as the tests run."""

    def __init__(self, command, env):
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, encoding="utf-8"
        )

    def __call__(self, action, table, **request):
        line = json.dumps({"action": action, "table": str(table), **request})
        print(line, file=self.process.stdin, flush=True)
        reply = json.loads(self.process.stdout.readline() or '{"error": "the driver has ended"}')
        if "error" in reply:
            raise RuntimeError(f"{action} {table}: {reply['error']}")
        return reply["result"]

    def close(self):
        self.process.kill()
        self.process.communicate()


class JavaEngine:
    def __init__(self, driver):
        self.run = driver

    def in_zone(self, zone):
        """The same JVM, with another default zone. Not for dates in ORC, which cache the first."""
        return JavaEngine(partial(self.run, zone=zone))

    def create(self, table, layout):
        self.run("create", table, **vars(layout))

    def write(self, table, rows):
        self.run("write", table, rows=rows)

    def delete(self, table, keys):
        self.run("write", table, rows=keys, kind="-D")

    def read(self, table, tag=None):
        return self.run("read", table, options={"scan.tag-name": tag} if tag else {})

    def find(self, table, examples):
        return self.run("find", table, examples=examples)

    def stream(self, table):
        return self.run("stream", table)

    def compact(self, table):
        self.run("compact", table, options={"write-only": "false"})

    def clean(self, table):
        self.run("clean", table)

    def alter(self, table, **changes):
        self.run("alter", table, **changes)

    def tag(self, table, name):
        self.run("tag", table, name=name)


class PythonEngine:
    """Its tables lie at WAREHOUSE/NAME.db/TABLE."""

    def __init__(self, driver, folder):
        self.run = driver
        self.file = str(folder / "rows.arrow")

    def write(self, table, rows):
        feather.write_feather(to_arrow(columns_of(table), rows), self.file)
        self.run("write", table, rows=self.file)

    def read(self, table, catalog=None):
        self.run("read", table, rows=self.file, catalog=catalog)
        return from_arrow(feather.read_table(self.file))
