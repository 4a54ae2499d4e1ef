"""Delivers what was sent when a process ends without closing."""

import atexit
import sys
import threading
from collections.abc import Callable

from . import _native

atexit.register(_native._exiting)


def close_with_child(close: Callable[[], None]) -> None:
    """A child of multiprocessing may end in `os._exit`, which runs no exit handler of bml's."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None or multiprocessing.parent_process() is None:
        return
    from multiprocessing.util import Finalize

    def close_if_alone() -> None:
        # Finalizers run before other threads are joined, and those may still be using it.
        if all(it.daemon or it is threading.current_thread() for it in threading.enumerate()):
            close()

    # After the program's own finalizers.
    Finalize(None, close_if_alone, exitpriority=-1000)
