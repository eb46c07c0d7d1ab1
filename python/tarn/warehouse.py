"""Copying, renaming and listing tables."""

import os
from functools import partial

from tarn import _core
from tarn._arguments import Facts, Path, When, interruptibly, when


def copy(path: Path, new: Path, *, at: When = None, dry_run: bool = False) -> Facts:
    """Makes an independent table at `new` from one snapshot, which is the way to back one up."""
    return interruptibly(partial(_core.copy, os.fspath(path), os.fspath(new), when(at), dry_run))


def rename(path: Path, new: Path, *, dry_run: bool = False) -> None:
    """Moves a table on its disk, or renames a logical table. Open handles then fail."""
    _core.rename(os.fspath(path), os.fspath(new), dry_run)


def list_tables(warehouse: Path) -> list[str]:
    """The tables under a folder, as paths from it."""
    return _core.list_tables(os.fspath(warehouse))
