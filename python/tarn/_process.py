"""What must happen when the process forks or ends."""

import atexit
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
