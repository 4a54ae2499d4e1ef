"""`await request`."""

import asyncio
import weakref
from collections.abc import Generator
from typing import Any, TypeVar

from ._native import Request, _Wakeups

T = TypeVar("T")

# Only a loop's reader keeps its descriptor open, so the two close together.
_wakeups: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.ref[_Wakeups]] = (
    weakref.WeakKeyDictionary()
)


def _wake(wakeups: _Wakeups) -> None:
    for future in wakeups.take():
        if not future.done():
            future.set_result(None)


def _wakeups_of(loop: asyncio.AbstractEventLoop) -> _Wakeups:
    known = _wakeups.get(loop)
    wakeups = known() if known else None
    if wakeups is None:
        wakeups = _Wakeups()
        loop.add_reader(wakeups.fileno(), _wake, wakeups)
        _wakeups[loop] = weakref.ref(wakeups)
    return wakeups


def wait(request: Request[T]) -> Generator[Any, None, T]:
    """Only the awaiting task polls, so a message is taken in the very step that returns it.

    A cancellation therefore comes either before the message is taken, or after it was returned.
    """
    loop = asyncio.get_running_loop()
    wakeups = _wakeups_of(loop)
    while not request._poll(wakeups, woken := loop.create_future()):
        try:
            yield from woken.__await__()
        except asyncio.CancelledError:
            request._stop_awaiting()
            raise
    return request.wait()


def step(request: Request[Any]) -> object:
    """One step of a task that runs the request. It raises `StopIteration` with the result."""
    return next(wait(request))
