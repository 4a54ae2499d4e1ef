"""`Request.add_done_callback`."""

import os
import select
import sys
import threading
from typing import Any

from ._native import Request, _Wakeups


class _Runner(threading.Thread):
    """Polls the requests that bml wakes, and runs their callbacks one at a time."""

    def __init__(self) -> None:
        super().__init__(name="bml-callbacks", daemon=True)
        self.wakeups = _Wakeups()

    def run(self) -> None:
        bell = select.poll()
        bell.register(self.wakeups, select.POLLIN)
        while bell.poll():
            self._poll_woken()

    # A function of its own, so that no request stays referenced while the thread sleeps.
    def _poll_woken(self) -> None:
        for request in self.wakeups.take():
            self.poll(request)

    def poll(self, request: Request[Any]) -> None:
        if not request._poll(self.wakeups, request):
            return
        for callback in request._take_callbacks():
            try:
                callback(request)
            except BaseException as error:
                if threading.current_thread() is not self and not isinstance(error, Exception):
                    raise
                _report(self)


def _report(thread: threading.Thread) -> None:
    kind, error, traceback = sys.exc_info()
    threading.excepthook(threading.ExceptHookArgs([kind, error, traceback, thread]))


_runners: dict[bool, _Runner] = {}
os.register_at_fork(after_in_child=_runners.clear)


def watch(request: Request[Any]) -> None:
    # A callback may block on what a callback of its own request will do, as PyTorch's PowerSGD
    # hook does. So each of two threads hands such requests to the other.
    is_nested = threading.current_thread() is _runners.get(False)
    runner = _runners.get(is_nested)
    if runner is None:
        new = _Runner()
        runner = _runners.setdefault(is_nested, new)
        if runner is new:
            runner.start()
    runner.poll(request)
