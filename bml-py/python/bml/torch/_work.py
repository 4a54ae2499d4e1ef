"""An operation under way, as PyTorch sees it."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

import bml

Finish = Callable[[], None]


def explain(error: Exception, title: str, timeout: float) -> Exception:
    """An error of the same kind that names PyTorch's operation."""
    if not isinstance(error, bml.Error):
        return error
    is_late = isinstance(error, bml.TimedOutError)
    what = f"reached its timeout of {timeout:g} s" if is_late else "failed"
    explained = type(error)(f"bml: {title} {what}: {error}")
    explained.peer = error.peer
    return explained


class Span:
    """An operation's entry in the profiler's trace."""

    def __init__(self, name: str, inputs: Sequence[Tensor]) -> None:
        record = torch._C._autograd._record_function_with_args_enter(name, *inputs)
        self._ended: Future[None] = Future()
        torch.ops.profiler._call_end_callbacks_on_jit_fut(record, self._ended)

    def end(self) -> None:
        # The profiler takes a span for asynchronous only if another thread ends it. It would
        # otherwise charge the span with all that its thread computed meanwhile.
        thread = threading.Thread(target=self._ended.set_result, args=(None,))
        thread.start()
        thread.join()


class Work(dist.Work):
    """Ends when its requests have, or one fails. `finish` then runs once, on any thread."""

    def __init__(
        self,
        title: str,
        requests: Sequence[bml.Request[Any]],
        outputs: list[Tensor],
        timeout: float,
        finish: Finish | None = None,
        span: Span | None = None,
    ) -> None:
        super().__init__()
        self._title, self._requests, self._outputs = title, requests, outputs
        self._timeout, self._finish, self._span = timeout, finish, span
        self._lock = threading.Lock()
        self._is_over = False
        self._error: Exception | None = None
        self._promise: Future[None] | None = None
        self._future: Future[list[Tensor]] | None = None
        if finish is not None or span is not None:
            # The result must appear even if nobody waits for this work.
            self._watch()

    def wait(self, timeout: timedelta | None = None) -> bool:
        self._wait(timeout.total_seconds() if timeout and timeout > timedelta(0) else None)
        if self._error is not None:
            raise self._error
        return True

    def is_completed(self) -> bool:
        return self._advance() is None

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        self._advance()
        return self._error

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def get_future(self) -> Future[list[Tensor]]:
        with self._lock:
            if self._future is not None:
                return self._future
            # C++, and so DDP, takes what `set_exception` stores for a value. Only an exception
            # that leaves a callback fails the future for both languages.
            promise: Future[Any] = Future()
            future = self._future = promise.then(_outputs_or_raise)
            is_over = self._is_over
            self._promise = None if is_over else promise
        if is_over:
            promise.set_result(self._error or self._outputs)
        else:
            self._watch()
        return future

    def _wait(self, limit: float | None) -> None:
        """A collective keeps its own deadline, so it needs no limit here."""
        deadline = None if limit is None else time.monotonic() + limit
        while (request := self._advance()) is not None:
            left = None if deadline is None else deadline - time.monotonic()
            if left is not None and left <= 0:
                self._give_up(limit or 0)
                return
            with contextlib.suppress(bml.Error):
                request.wait(left)

    def _give_up(self, limit: float) -> None:
        raise explain(bml.TimedOutError("it is still under way"), self._title, limit)

    def _watch(self) -> None:
        # All from this thread, which may then block: bml chooses another one for its callbacks.
        for request in self._requests:
            request.add_done_callback(lambda _: self._advance())

    def _advance(self) -> bml.Request[Any] | None:
        """Ends the work if it can, or else gives the request that it waits for."""
        try:
            for request in self._requests:
                if not request.done():
                    return request
                request.wait()
        except bml.Error as error:
            self._end(explain(error, self._title, self._timeout))
        else:
            self._end(None)
        return None

    def _end(self, error: Exception | None) -> None:
        with self._lock:
            if self._is_over:
                return
            if error is None and self._finish is not None:
                try:
                    self._finish()
                except Exception as failure:
                    error = failure
            if self._span is not None:
                self._span.end()
            self._error, self._is_over = error, True
            self._requests, self._finish = (), None
            promise: Any = self._promise
        # Outside the lock, since this runs the program's callbacks.
        if promise is not None:
            promise.set_result(error or self._outputs)


def _outputs_or_raise(promise: Future[Any]) -> list[Tensor]:
    outcome: list[Tensor] | Exception = promise.value()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


class Transfer(Work):
    """A send or a receive. As in Gloo, its timeout runs only while the program waits."""

    def __init__(self, title: str, request: bml.Request[Any], *rest: Any) -> None:
        self._request = request
        super().__init__(title, [request], *rest)

    def _source_rank(self) -> int:
        self.wait()
        message: bml.Message | None = self._request.wait()
        if message is None:
            raise bml.InvalidArgumentError("only a receive has a source rank")
        return message.source

    source_rank = _source_rank

    def _wait(self, limit: float | None) -> None:
        super()._wait(self._timeout if limit is None else limit)

    def _give_up(self, limit: float) -> None:
        # A receive that stayed posted would take a later message.
        if not self._request.cancel():
            super()._give_up(limit)
        self._end(explain(bml.TimedOutError("it was withdrawn"), self._title, limit))
