"""A table as a pyarrow dataset, which is how DuckDB hands over its columns and filters."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import and_
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs

from tarn import _core
from tarn import _pushdown as push
from tarn._pushdown import Condition, Kind, NotPushed, Source
from tarn.errors import InvalidError

_COMPARISONS = {
    "equal": Kind.EQUAL,
    "not_equal": Kind.NOT_EQUAL,
    "less": Kind.LESS,
    "less_equal": Kind.LESS_OR_EQUAL,
    "greater": Kind.GREATER,
    "greater_equal": Kind.GREATER_OR_EQUAL,
}

Projection = Sequence[str] | Mapping[str, ds.Expression] | None


@dataclass
class _Node:
    """A part of an expression, which takes the tokens from `begin` up to `end`."""

    kind: str  # "call", "literal", "field_ref" or "nested_field_ref"
    text: str
    begin: int
    end: int
    arguments: list["_Node"] = field(default_factory=list)
    options: int | None = None


class _Expression:
    """An Arrow expression, taken apart through the form in which it is pickled.

    That is a batch with a column for each value, and the tree as tokens in the schema's metadata.
    """

    def __init__(self, expression: ds.Expression) -> None:
        self._restore, (stored,) = expression.__reduce__()
        file = pa.ipc.open_file(stored)
        self._values = file.get_batch(0)
        self._tokens = _core.metadata_of(file.schema)
        open_nodes = [_Node("call", "", 0, 0)]
        for place, (kind, text) in enumerate(self._tokens):
            parent = open_nodes[-1]
            if kind == "options":
                parent.options = int(text)
            elif kind != "end":
                parent.arguments.append(node := _Node(kind, text, place, place + 1))
                if kind in ("call", "nested_field_ref"):
                    open_nodes.append(node)
            if kind == "end" or (
                parent.kind == "nested_field_ref" and len(parent.arguments) == int(parent.text)
            ):
                open_nodes.pop().end = place + 1
        self.root = open_nodes[0].arguments[0]

    def value(self, column: int | str) -> pa.Scalar:
        return self._values.column(int(column))[0]

    def part(self, node: _Node) -> ds.Expression:
        schema = _core.with_metadata(self._values.schema, self._tokens[node.begin : node.end])
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, schema) as file:
            file.write_batch(self._values)
        return self._restore(sink.getvalue())

    def names(self, node: _Node) -> set[str]:
        """Of the columns that it reads, and of their members."""
        return {text for kind, text in self._tokens[node.begin : node.end] if kind == "field_ref"}


def _chain(node: _Node, function: str) -> list[_Node]:
    return push.operands(
        node, lambda it: it.arguments if (it.kind, it.text) == ("call", function) else None
    )


class _Translator:
    """From an Arrow expression to a Condition. To Arrow, NaN is not equal to or above anything."""

    def __init__(self, expression: _Expression, source: Source, sql_nan: bool) -> None:
        self._expression = expression
        self._source = source
        self._sql_nan = sql_nan

    def condition(self, node: _Node, depth: int = 0) -> Condition:
        if node.kind == "field_ref":
            return push.is_true(self._column(node))
        if node.kind != "call" or depth > push.DEEPEST:
            raise NotPushed
        if node.text in ("and_kleene", "or_kleene"):
            join = push.all_of if node.text == "and_kleene" else push.any_of
            return join(self.condition(part, depth + 1) for part in _chain(node, node.text))
        if node.text == "invert":
            return push.negation(self.condition(node.arguments[0], depth + 1))
        if node.text in _COMPARISONS:
            return self._comparison(_COMPARISONS[node.text], *map(self._operand, node.arguments))
        if len(node.arguments) != 1:
            raise NotPushed
        options = None if node.options is None else self._expression.value(node.options)
        return self._test(node.text, self._column(node.arguments[0]), options)

    def _test(self, function: str, column: pa.Field, options: Any) -> Condition:
        if function == "is_valid":
            return push.negation(push.is_null(column))
        if function == "is_null" and not (options and options["nan_is_null"].as_py()):
            return push.is_null(column)
        if function == "is_nan":
            return push.is_nan(column)
        if function == "starts_with" and not options["ignore_case"].as_py():
            return push.starts_with(column, options["pattern"].cast(pa.string()))
        # Arrow tells the two zeros apart in a set. With 0 for its nulls, a null is not in it.
        is_exact = self._sql_nan or not pa.types.is_floating(column.type)
        if function == "is_in" and is_exact and options["null_matching_behavior"].as_py() == 0:
            listed = push.is_in(column, options["value_set"].values)
            return push.all_of([listed, push.negation(push.is_null(column))])
        raise NotPushed

    def _comparison(self, kind: Kind, left: Any, right: Any) -> Condition:
        condition = push.compare(left, kind, right)
        column = self._source.column(condition.column)
        if self._sql_nan or not pa.types.is_floating(column.type):
            return condition
        if condition.other_column or condition.values[0] != condition.values[0]:
            raise NotPushed
        if condition.kind < Kind.GREATER:
            return condition
        return push.all_of([condition, push.negation(push.is_nan(column))])

    def _operand(self, node: _Node) -> Any:
        return self._expression.value(node.text) if node.kind == "literal" else self._column(node)

    def _column(self, node: _Node) -> pa.Field:
        if node.kind != "field_ref":
            raise NotPushed
        return self._source.column(node.text)


class Scanner:
    """A query on a Dataset, with the calls of a pyarrow scanner. Each call reads the table anew."""

    def __init__(
        self,
        source: Source,
        filters: Sequence[ds.Expression],
        columns: Projection,
        batch_size: int | None,
        sql_nan: bool,
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise InvalidError(f"batch_size must be positive, not {batch_size}")
        self._source = source
        self._batch_size = batch_size
        self._projection = source.schema.names if columns is None else columns
        self._needed: set[str] = set()  # Names of members too, which do no harm.
        self._left: list[ds.Expression] = []  # For Arrow to evaluate.
        self._condition = push.all_of(
            condition for given in filters for condition in self._split(given, sql_nan)
        )
        if isinstance(self._projection, Mapping):
            for given in self._projection.values():
                self._note_needs(given)
        else:
            self._needed.update(
                name for given in self._projection for name in (given, given.split(".")[0])
            )
        self.dataset_schema: pa.Schema = source.schema

    @property
    def projected_schema(self) -> pa.Schema:
        """The columns that it gives."""
        return self._finish(self._source.schema.empty_table()).schema

    def to_reader(self) -> pa.RecordBatchReader:
        """The rows, as a stream."""
        return self._read(None)

    def to_batches(self) -> Iterator[pa.RecordBatch]:
        """The rows, batch by batch."""
        return iter(self._read(None))

    def to_table(self) -> pa.Table:
        """The rows, in memory."""
        reader = self._read(None)
        return pa.Table.from_batches(reader, reader.schema)

    def head(self, num_rows: int) -> pa.Table:
        """The first rows. No more of the table is read than they take."""
        reader = self._read(None if self._left else num_rows)
        batches, wanted = [], num_rows
        while wanted > 0 and (batch := next(reader, None)) is not None:
            batches.append(batch.slice(0, min(wanted, len(batch))))
            wanted -= len(batch)
        return pa.Table.from_batches(batches, reader.schema)

    def count_rows(self) -> int:
        """The number of rows, from metadata where that is exact."""
        if not self._left:
            return self._source.count(self._condition)
        return sum(len(batch) for batch in self._read(None))

    def _note_needs(self, given: ds.Expression) -> _Expression | None:
        try:
            expression = _Expression(given)
        except pa.ArrowNotImplementedError:  # It names a column by its position.
            self._needed.update(self._source.schema.names)
            return None
        self._needed |= expression.names(expression.root)
        return expression

    def _split(self, given: ds.Expression, sql_nan: bool) -> Iterator[Condition]:
        """The parts of a filter that Tarn evaluates. It notes the others."""
        if not isinstance(given, ds.Expression):
            raise TypeError(f"a filter is a pyarrow expression, not {type(given).__name__}")
        try:
            expression = _Expression(given)
        except pa.ArrowNotImplementedError:
            self._note_needs(given)
            self._left.append(given)
            return
        translator = _Translator(expression, self._source, sql_nan)
        for part in _chain(expression.root, "and_kleene"):
            try:
                yield translator.condition(part)
            except NotPushed:
                self._left.append(expression.part(part))
                self._needed |= expression.names(part)

    def _finish(self, rows: pa.Table) -> pa.Table:
        left = reduce(and_, self._left) if self._left else None
        return ds.dataset(rows).to_table(columns=self._projection, filter=left, use_threads=False)

    def _read(self, limit: int | None) -> pa.RecordBatchReader:
        known = self._source.schema.names
        wanted = [] if isinstance(self._projection, Mapping) else list(self._projection)
        is_plain = bool(wanted) and len(set(wanted) & set(known)) == len(wanted)
        if is_plain and not self._left and self._batch_size is None:
            return self._source.read(wanted, self._condition, limit)
        schema = self.projected_schema  # Arrow's complaints come before any reading.
        columns = [name for name in known if name in self._needed] or known[:1]
        stored = self._source.read(columns, self._condition, limit)
        tables = (self._finish(pa.Table.from_batches([batch])) for batch in stored)
        batches = (batch for rows in tables for batch in rows.to_batches(self._batch_size))
        return pa.RecordBatchReader.from_batches(schema, batches)


class Dataset(ds.FileSystemDataset):  # type: ignore[misc]
    """From Table.dataset(). Each query reads the table as it is then.

    scanner(), which DuckDB calls, compares NaN as SQL does: equal to itself, and above every
    number. The other calls compare it as Arrow does.
    """

    def __init__(self, source: Source, filters: Sequence[ds.Expression] = ()) -> None:
        # Arrow's own code goes past these methods. It must fail then, and not see an empty table.
        absent = "/Tarn's dataset has no files for Arrow to read; pass on scanner().to_reader()"
        parquet = ds.ParquetFileFormat()
        fragment = parquet.make_fragment(absent, pyarrow.fs.LocalFileSystem())
        super().__init__([fragment], source.schema, parquet)
        self._source = source
        self._filters = list(filters)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._source, self._filters)

    def __repr__(self) -> str:
        return f"<tarn.Dataset of {self._source.table.uri}: {', '.join(self.schema.names)}>"

    def filter(self, expression: ds.Expression) -> "Dataset":
        """The same table, with only the rows that meet `expression`."""
        return Dataset(self._source, [*self._filters, expression])

    def scanner(
        self,
        columns: Projection = None,
        filter: ds.Expression = None,
        batch_size: int | None = None,
    ) -> Scanner:
        """A query, for an engine to read."""
        return self._query(columns, filter, batch_size, sql_nan=True)

    def to_batches(
        self,
        columns: Projection = None,
        filter: ds.Expression = None,
        batch_size: int | None = None,
    ) -> Iterator[pa.RecordBatch]:
        """The rows, batch by batch."""
        return self._query(columns, filter, batch_size).to_batches()

    def to_table(
        self,
        columns: Projection = None,
        filter: ds.Expression = None,
        batch_size: int | None = None,
    ) -> pa.Table:
        """The rows, in memory."""
        return self._query(columns, filter, batch_size).to_table()

    def head(
        self,
        num_rows: int,
        columns: Projection = None,
        filter: ds.Expression = None,
        batch_size: int | None = None,
    ) -> pa.Table:
        """The first rows."""
        return self._query(columns, filter, batch_size).head(num_rows)

    def take(
        self, indices: Any, columns: Projection = None, filter: ds.Expression = None
    ) -> pa.Table:
        """The rows at these positions of to_table()."""
        return self.to_table(columns, filter).take(indices)

    def count_rows(self, filter: ds.Expression = None) -> int:
        """The number of rows."""
        return self._query([], filter, None).count_rows()

    def _query(
        self,
        columns: Projection,
        given: ds.Expression,
        batch_size: int | None,
        sql_nan: bool = False,
    ) -> Scanner:
        filters = self._filters if given is None else [*self._filters, given]
        return Scanner(self._source, filters, columns, batch_size, sql_nan)
