"""What must happen when the process forks or ends."""

import atexit
import multiprocessing.util
import os
import threading
from functools import cache

import pyarrow as pa

from tarn import _core

_importing = threading.RLock()


def install_hooks() -> None:
    atexit.register(_ShutdownHook())
    release = _importing.release
    os.register_at_fork(before=_importing.acquire, after_in_parent=release, after_in_child=release)
    # A child of multiprocessing leaves by os._exit(), and starts with no finalizers.
    multiprocessing.util.register_after_fork(_core, _finish_upkeep_when_child_ends)
    if multiprocessing.parent_process() is not None:
        _finish_upkeep_when_child_ends(_core)


def _finish_upkeep_when_child_ends(_: object) -> None:
    multiprocessing.util.Finalize(None, _core.finish_upkeep, exitpriority=0)


@cache
def prepare_conversions() -> None:
    """Has pyarrow import pandas, as it does for the first Python value that it converts.

    A fork waits for this, since the child would wait for ever for an import that was under way.
    """
    with _importing:
        pa.array([0])


class _ShutdownHook:
    """Shuts other threads out of the library once every exit handler has run.

    A handler may still wait for a thread that writes. atexit drops its handlers after calling them
    all, so the work is done in __del__.
    """

    _called = False  # multiprocessing may drop the handlers without calling them.

    def __call__(self) -> None:
        self._called = True

    def __del__(self) -> None:
        if self._called:
            _core.begin_shutdown()
