"""Keyed lake tables in Apache Paimon's format, to look up, follow and scan.

planes = tarn.create("lake/planes", schema, key=["tailnum"])
planes.upsert(frame)
planes.get("N10156")
"""

from tarn import _core, _process, spark
from tarn.errors import (
    AlreadyCommittedError,
    AlreadyExistsError,
    CancelledError,
    ConflictError,
    CorruptError,
    ExpiredError,
    InvalidError,
    NotFoundError,
    OutcomeUnknownError,
    StorageError,
    TarnError,
    TimedOutError,
    UnsupportedError,
)
from tarn.logical import LogicalTables
from tarn.lookup import Lookup
from tarn.streams import Changes, Scan
from tarn.table import Table, cache_info, clear_cache, create, drop, import_files, open
from tarn.warehouse import copy, list_tables, rename

_process.install_hooks()

__version__: str = _core.version

__all__ = [
    "AlreadyCommittedError",
    "AlreadyExistsError",
    "CancelledError",
    "Changes",
    "ConflictError",
    "CorruptError",
    "ExpiredError",
    "InvalidError",
    "LogicalTables",
    "Lookup",
    "NotFoundError",
    "OutcomeUnknownError",
    "Scan",
    "StorageError",
    "Table",
    "TarnError",
    "TimedOutError",
    "UnsupportedError",
    "cache_info",
    "clear_cache",
    "copy",
    "create",
    "drop",
    "import_files",
    "list_tables",
    "open",
    "rename",
    "spark",
]
