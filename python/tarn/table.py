"""A table, and the functions that make, open and delete one."""

import asyncio
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, Literal, overload

import pyarrow as pa

from tarn import _core
from tarn._arguments import (
    Facts,
    Names,
    Path,
    When,
    interruptibly,
    key_columns,
    keys_of,
    names,
    patches_of,
    rows_of,
    schema_of,
    settings,
    when,
    write_options,
)
from tarn._pushdown import Source
from tarn.errors import InvalidError
from tarn.lookup import Lookup, On, Row, join_pairs
from tarn.streams import Changes, Scan

if TYPE_CHECKING:  # Both are slow to import.
    from polars import LazyFrame

    from tarn._dataset import Dataset

_MODES = ("upserts", "diff", "changelog")
_ROWS_PER_CALL = 1 << 20  # Ctrl-C is noticed between calls.


def open(path: Path) -> "Table":
    """Opens a folder, an s3:// URL, the logical table `PATH#NAME`, or a catalog's `URI/DB.NAME`."""
    return Table(_core.open(os.fspath(path)))


def create(
    path: Path,
    schema: Any,
    key: Names = None,
    *,
    partition_by: Names = None,
    buckets: int | None = None,
    options: Mapping[str, object] | None = None,
) -> "Table":
    """Makes an empty table; without `key`, an append table.

    `schema` is an Arrow schema, a dict from names to Arrow or SQL types, or a frame whose columns
    to take.
    """
    columns = schema_of(schema)
    given = (names(key), names(partition_by), settings(options, buckets))
    return Table(_core.create(os.fspath(path), columns, *given))


def drop(path: Path) -> None:
    """Deletes a table for good, on both tiers. If it is interrupted, call it again."""
    _core.drop(os.fspath(path))


def import_files(
    path: Path,
    files: Path | Sequence[Path],
    key: Names = None,
    *,
    partition_by: Names = None,
    buckets: int | None = None,
    options: Mapping[str, object] | None = None,
    sync: bool = False,
    where: str = "",
    overwrite: bool = False,
    patch: bool = False,
    dry_run: bool = False,
    add_columns: bool = False,
    commit_every: int | str | None = None,
    rejects: Path | None = None,
    **reading: object,
) -> Facts:
    """Does what `tarn import` does, and returns its counts and notices.

    With `rejects`, bad rows are added to that file, and counted as `rejected`.
    `reading` overrides what is detected, as the flags do: `format`, `types`, `nulls`,
    `separator`, `encoding`, `date_order` and so on.
    """
    read = _core.ReadOptions()
    for name, value in reading.items():
        if not hasattr(read, name):
            raise TypeError(f"import_files() got an unexpected keyword argument {name!r}")
        one_of_many = isinstance(value, str) and isinstance(getattr(read, name), list)
        setattr(read, name, [value] if one_of_many else value)
    paths = [
        os.fspath(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)
    ]
    table = (names(key), names(partition_by), settings(options, buckets))
    every = "" if commit_every is None else str(commit_every)
    write = write_options(sync=sync, where=where, overwrite=overwrite, patch=patch, dry_run=dry_run)
    aside = None if rejects is None else os.fspath(rejects)
    arguments = (os.fspath(path), paths, read, *table, write, add_columns, every, aside)
    return interruptibly(partial(_core.import_files, *arguments))


def cache_info() -> Facts:
    """Where the lookup files are, their disk budget, and each table's share."""
    return _core.cache("", False)


def clear_cache(table: "Table | None" = None) -> Facts:
    """Deletes one table's lookup files, or all. Running lookups are not disturbed."""
    return _core.cache(_core.stored_in(table.uri) if table else "", True)


def _new_lookup(core: _core.Table, *query: Any) -> Lookup:
    return Lookup(core.new_lookup(*query))


class Table:
    """A handle on a table. It is thread-safe, holds only caches, and can be pickled.

    `at` is a snapshot id, a tag or a time, and `where` a SQL condition.
    """

    def __init__(self, core: _core.Table) -> None:
        self._core = core
        self._whole_rows: Lookup | None = None
        self._columns_upserted: set[frozenset[str]] = set()
        self._recent_lookups = lru_cache(8)(partial(_new_lookup, core))

    def __reduce__(self) -> tuple[Callable[[str], "Table"], tuple[str]]:
        return open, (self.uri,)

    def __repr__(self) -> str:
        now = self._core.definition()
        kind = f"keyed by {', '.join(now['key'])}" if now["key"] else "append-only"
        facts = f"{len(now['schema'])} columns, {kind}, snapshot {self.snapshot}"
        return f"<tarn.Table {self.uri}: {facts}>"

    @property
    def uri(self) -> str:
        """Absolute, and fit for open()."""
        return self._core.uri()

    @property
    def schema(self) -> pa.Schema:
        """The current columns."""
        return self._core.definition()["schema"]

    @property
    def key(self) -> list[str]:
        """The primary key; empty in an append table."""
        return list(self._core.definition()["key"])

    @property
    def partition_by(self) -> list[str]:
        """The partition columns."""
        return list(self._core.definition()["partition_by"])

    @property
    def options(self) -> dict[str, str]:
        """The table options that are set."""
        return dict(self._core.definition()["options"])

    @property
    def snapshot(self) -> int:
        """The latest snapshot's id; 0 before the first commit."""
        return self._core.latest_snapshot()

    def alter(
        self,
        *,
        drop: Names = None,
        rename: Mapping[str, str] | None = None,
        widen: Any = (),
        add: Any = (),
        reset: Names = None,
        options: Mapping[str, object] | None = None,
    ) -> None:
        """Changes columns and options at once. `widen` and `add` are schemas, as in create().

        In those, `COLUMN.MEMBER` names a member of a nested column.
        """
        columns = (names(drop), dict(rename or {}), schema_of(widen), schema_of(add))
        self._core.alter(*columns, names(reset), settings(options))
        self._whole_rows = None
        self._recent_lookups.cache_clear()
        self._columns_upserted.clear()

    def upsert(self, rows: Any, *, if_snapshot: int | None = None) -> int:
        """Inserts or replaces rows as one durable commit, and returns a snapshot that shows them.

        `rows` is anything with the Arrow PyCapsule interface, a pandas frame, a dict of columns or
        a list of dicts. Columns match by name, and of rows with one key the last wins. After any of
        Tarn's errors but OutcomeUnknownError, the rows have not landed. With `if_snapshot`, it is a
        ConflictError if one of these keys was written or deleted after that snapshot.
        """
        batches = rows_of(rows, lambda: self.schema)
        self._warn_of_nulls(frozenset(batches.schema.names))
        if if_snapshot is not None:
            return int(self._commit(batches, if_snapshot=if_snapshot)["snapshot"])
        rest = iter(batches)
        first = list(islice(rest, 2))
        if len(first) == 1 and len(first[0]) <= _ROWS_PER_CALL:  # Threads then share commits.
            return self._core.write(first[0], False)
        return int(self._commit(chain(first, rest))["snapshot"])

    def _warn_of_nulls(self, given: frozenset[str]) -> None:
        if given in self._columns_upserted:  # Asking for the schema costs a request.
            return
        now = self._core.definition()
        columns = now["schema"].names
        replaces = now["options"].get("merge-engine", "deduplicate").lower() == "deduplicate"
        # Rows that lack the key, or have an unknown column, get an error instead.
        if replaces and now["key"] and set(now["key"]) <= given < set(columns):
            missing = ", ".join(repr(name) for name in columns if name not in given)
            warnings.warn(
                f"{self.uri}: no column for {missing}; the rows have null there. "
                "patch() would keep the stored values",
                stacklevel=3,
            )
        self._columns_upserted.add(given)

    @overload
    def delete(self, keys: Any, *, if_snapshot: int | None = None) -> int: ...
    @overload
    def delete(
        self, *, where: str, dry_run: bool = False, if_snapshot: int | None = None
    ) -> Facts: ...
    def delete(
        self,
        keys: Any = None,
        *,
        where: str | None = None,
        dry_run: bool = False,
        if_snapshot: int | None = None,
    ) -> int | Facts:
        """Deletes the rows of a list, array or table of keys, and returns the snapshot.

        With `where` in place of keys, it deletes the rows that meet that, and returns counts.
        """
        if (keys is None) == (where is None):
            raise TypeError("delete() takes either keys or where=")
        if where is not None:
            return self._core.delete_where(where, dry_run, if_snapshot)
        if dry_run:
            raise TypeError("dry_run goes with where=; lookup() shows which keys have rows")
        now = self._core.definition()
        if not now["key"]:
            raise InvalidError(f"{self.uri} is an append table: it has no key to delete by")
        key = pa.schema([now["schema"].field(name) for name in now["key"]])
        columns = key_columns(keys_of(keys), key)
        if len(columns) != len(key):
            raise InvalidError(f"a key has {len(key)} columns: {', '.join(key.names)}")
        batch = pa.record_batch(columns, key.names)
        if if_snapshot is None and len(batch) <= _ROWS_PER_CALL:
            return self._core.write(batch, True)
        return int(self._commit([batch], delete_keys=True, if_snapshot=if_snapshot)["snapshot"])

    def update(
        self,
        values: Mapping[str, object],
        where: str,
        *,
        dry_run: bool = False,
        if_snapshot: int | None = None,
    ) -> Facts:
        """Sets columns to constants in the rows that meet `where`, and returns counts."""
        if not isinstance(values, Mapping) or not values:
            raise TypeError("update() takes a dict from columns to their new values")
        (row,) = rows_of([values], lambda: self.schema)
        return self._core.update_where(row, where, dry_run, if_snapshot)

    def patch(self, rows: Any, *, dry_run: bool = False, if_snapshot: int | None = None) -> Facts:
        """Like upsert(), but the columns that a row lacks keep their stored values."""
        batches = patches_of(rows, lambda: self.schema)
        return self._commit(batches, patch=True, dry_run=dry_run, if_snapshot=if_snapshot)

    def sync(
        self, rows: Any, *, where: str = "", dry_run: bool = False, if_snapshot: int | None = None
    ) -> Facts:
        """Makes the table equal to `rows`, and counts the keys inserted, updated and deleted.

        With `where`, only the rows that meet it are made equal, and all of `rows` must meet it.
        """
        batches = rows_of(rows, lambda: self.schema)
        return self._commit(
            batches, sync=True, where=where or "", dry_run=dry_run, if_snapshot=if_snapshot
        )

    def overwrite(
        self, rows: Any, *, dry_run: bool = False, if_snapshot: int | None = None
    ) -> Facts:
        """Replaces the partitions that `rows` has rows for; a table without partitions is one."""
        batches = rows_of(rows, lambda: self.schema)
        return self._commit(batches, overwrite=True, dry_run=dry_run, if_snapshot=if_snapshot)

    def _commit(self, batches: Iterable[pa.RecordBatch], **options: object) -> Facts:
        writer = self._core.new_writer(write_options(**options))
        return fill(writer, batches, "delete_keys" in options).commit()

    def new_lookup(
        self,
        *,
        columns: Names = None,
        at: When = None,
        where: str = "",
        by: Names = None,
        full_cache: bool = False,
        refresh_interval: float | None = None,
        cache_bytes: int | None = None,
        memory_bytes: int | None = None,
        share: tuple[int, int] = (0, 1),
    ) -> Lookup:
        """A Lookup with settings and counters of its own.

        `by` names other columns than the key's, and may give a key many rows. Unless they are the
        key's first columns, that loads the table. Other processes' commits are seen within
        `refresh_interval` seconds. `cache_bytes` and `memory_bytes` are the budgets for the disk
        and the heap. With `share=(i, n)`, only buckets whose number leaves `i` when divided by `n`
        are cached.
        """
        if min(cache_bytes or 0, memory_bytes or 0) < 0:
            raise ValueError("a cache's budget cannot be negative")
        if (refresh_interval or 0) < 0:
            raise ValueError("refresh_interval cannot be negative")
        refresh_ms = -1 if refresh_interval is None else round(refresh_interval * 1000)
        query = (names(columns), when(at), where, names(by), full_cache, refresh_ms)
        disk, heap = (-1 if budget is None else budget for budget in (cache_bytes, memory_bytes))
        return _new_lookup(self._core, *query, disk, heap, *share)

    def _lookup(self, columns: Names, at: When, where: str = "", by: Names = None) -> Lookup:
        if at is not None:  # A tag or a time may come to mean another snapshot.
            return self.new_lookup(columns=columns, at=at, where=where, by=by)
        if columns or where or by:
            return self._recent_lookups(
                tuple(names(columns)), "", where, tuple(names(by)), False, -1, -1, -1, 0, 1
            )
        self._whole_rows = lookup = self._whole_rows or self.new_lookup()
        return lookup

    def get(self, key: object, *, columns: Names = None, at: When = None) -> Row | None:
        """The key's row as a dict, or None. A key of several columns is a tuple or a dict."""
        lookup = self._whole_rows
        if lookup is None or columns is not None or at is not None:
            lookup = self._lookup(columns, at)
        return lookup.get(key)

    def lookup(
        self,
        keys: Any,
        *,
        columns: Names = None,
        at: When = None,
        where: str = "",
        by: Names = None,
    ) -> pa.Table:
        """The rows of a list, array or table of keys, in its order, with nulls for a miss."""
        return self._lookup(columns, at, where, by).lookup(keys)

    async def get_async(self, key: object) -> Row | None:
        """get(), without blocking the event loop on storage."""
        lookup = self._whole_rows
        if lookup is None:
            lookup = await asyncio.to_thread(self._lookup, None, None)
        return await lookup.get_async(key)

    async def lookup_async(
        self,
        keys: Any,
        *,
        columns: Names = None,
        at: When = None,
        where: str = "",
        by: Names = None,
    ) -> pa.Table:
        """lookup(), without blocking the event loop on storage."""
        lookup = self._whole_rows
        if lookup is None or columns or where or by or at is not None:
            lookup = await asyncio.to_thread(self._lookup, columns, at, where, by)
        return await lookup.lookup_async(keys)

    def join(
        self,
        rows: Any,
        on: On = None,
        *,
        inner: bool = False,
        columns: Names = None,
        at: When = None,
        where: str = "",
    ) -> pa.Table:
        """A left join that keeps the order of `rows`. Lookup.join_stream() does it in pieces.

        `on` is the key by default, or names columns, or maps names in `rows` to the table's. A
        column of the table whose name `rows` has too gets the suffix `_right`.
        """
        by = list(join_pairs(on))
        lookup = self._lookup(columns, at, where, None if set(by) == set(self.key) else by)
        return lookup.join(rows, on, inner=inner)

    def scan(
        self, where: str = "", *, columns: Names = None, at: When = None, limit: int | None = None
    ) -> Scan:
        """The rows as they are now, as an Arrow stream."""
        return Scan(self._core, names(columns), where or "", when(at), limit)

    def dataset(self, *, at: When = None) -> "Dataset":
        """The table as a pyarrow dataset, which DuckDB queries by the name of its variable.

        Each query reads the latest snapshot, unless `at` pins one, and only what its columns and
        filters call for.
        """
        from tarn._dataset import Dataset

        return Dataset(Source(self, at))

    def to_polars(self, *, at: When = None) -> "LazyFrame":
        """The same as dataset(), as a Polars LazyFrame."""
        from tarn._polars import lazy_frame

        return lazy_frame(Source(self, at))

    def count(self, where: str = "", *, at: When = None) -> int:
        """The number of rows that scan() would give."""
        return self._core.count(_core.ScanOptions([], where or "", when(at), None))

    def follow(
        self,
        consumer: str | None = None,
        *,
        start: int | str | None = None,
        mode: Literal["upserts", "diff", "changelog"] = "upserts",
        until_end: bool = False,
        timeout: float | None = None,
    ) -> Changes:
        """The changes, in commit order, waiting for more unless `until_end` is set.

        `start` is "compacted" (the default: every row, then each later change), "earliest",
        "latest" or a snapshot id. A consumer's position is stored, and it resumes there. After
        `timeout` seconds without a change the loop raises TimedOutError, and may be resumed.
        """
        if mode not in _MODES:
            raise InvalidError(f"mode is one of {', '.join(_MODES)}, not {mode!r}")
        core = self._core.follow(when(start), consumer or "", _MODES.index(mode), until_end)
        return Changes(core, timeout)

    def consumers(self) -> list[Facts]:
        """The named consumers, with their positions and lag."""
        return self._core.consumers()

    def reset_consumer(self, name: str, to: int | str = "compacted") -> Facts:
        """Moves a consumer to a position such as follow() starts from."""
        return self._core.reset_consumer(name, when(to))

    def remove_consumer(self, name: str) -> None:
        """Forgets a consumer, so that expiry no longer waits for it."""
        self._core.remove_consumer(name)

    def maintain(
        self, only: Names = None, *, full: bool = False, dry_run: bool = False
    ) -> list[Facts]:
        """One round of "compact", "cluster", "offload" and "clean", with a report for each."""
        return interruptibly(partial(self._core.maintain, names(only), full, dry_run))

    def compact(self) -> Facts:
        """Compacts everything now, to one sorted run per bucket."""
        return interruptibly(self._core.compact)

    def wait_for_upkeep(self) -> None:
        """Waits for the compaction and expiry that follow this handle's writes so far."""
        self._core.wait_for_upkeep()

    def rollback(self, to: When, *, dry_run: bool = False) -> Facts:
        """Restores the rows of a snapshot, a tag or a time, in a new commit that can be undone."""
        return self._core.rollback(when(to), dry_run)

    def rescale(self, buckets: int, *, dry_run: bool = False) -> Facts:
        """Changes the number of buckets, of the stored data too, in one commit."""
        return interruptibly(partial(self._core.rescale, buckets, dry_run))

    def purge(self, *, wait: float = 5, dry_run: bool = False) -> Facts:
        """Erases deleted and overwritten rows from storage and the cache, with all history.

        It raises ConflictError, and names them, while a tag or a branch needs old snapshots, or a
        consumer still does after `wait` seconds.
        """
        return interruptibly(partial(self._core.purge, round(wait * 1000), dry_run))

    def add_tag(self, name: str, at: When = None) -> Facts:
        """Names a snapshot, by default the latest, and keeps it from expiry."""
        return self._core.add_tag(name, when(at))

    def remove_tag(self, name: str) -> None:
        """Lets a tag's files be cleaned up."""
        self._core.remove_tag(name)

    def mark_job_stopped(self, commit_user: str) -> None:
        """Lets Tarn work as if another engine's streaming job were gone, until it commits again."""
        self._core.mark_job_stopped(commit_user)

    def tags(self) -> list[Facts]:
        """The tags and their snapshots."""
        return self._core.tags()

    def log(self) -> list[Facts]:
        """The retained snapshots, oldest first."""
        return self._core.log()

    def files(self, at: When = None) -> list[Facts]:
        """The live data files."""
        return self._core.files(when(at))

    def info(self) -> Facts:
        """Totals over the live files, and with `tarn.iceberg` the metadata's path and lag."""
        return self._core.info()

    def check(self) -> list[Facts]:
        """Reads everything, and returns each damaged file's path and problem."""
        return self._core.check()


def fill(
    writer: _core.Writer, batches: Iterable[pa.RecordBatch], deletes: bool = False
) -> _core.Writer:
    for batch in batches:
        for start in range(0, len(batch), _ROWS_PER_CALL):
            writer.write(batch.slice(start, _ROWS_PER_CALL), deletes)
    return writer
