"""Runs one process group's operations on bml: at once, or behind a `Work`."""

import contextlib
import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import bml
from bml.torch._work import Finish, Span, Transfer, Work, explain

Call = tuple[Any, ...]
"""A method of `bml.Group` that starts a collective, and then its arguments."""

is_profiling = torch._C._autograd._profiler_enabled


class Latest(threading.local):
    """The work that this thread made last."""

    work: Callable[[], Work | None] | None = None


latest = Latest()


class Channel:
    def __init__(self, group: bml.Group, timeout: float, label: str) -> None:
        self.group, self.timeout, self.label = group, timeout, label
        # The backend's own messages, which a program's receive must not take.
        self.private = group.context("private")
        self.sparse_tags, self.barrier_tags = itertools.count(0, 2), itertools.count(1, 2)
        self.collectives = 0
        self._started: weakref.WeakSet[Work] = weakref.WeakSet()
        # Collectives end in order, so this stands for those whose work the program has dropped.
        self._last: Sequence[bml.Request[Any]] = ()
        self._lock = threading.Lock()

    def limit(self, options: Any) -> float:
        own: float = options.timeout.total_seconds()
        return own if own > 0 else self.timeout

    def run(
        self,
        title: str,
        options: Any,
        calls: Sequence[Call],
        inputs: Sequence[Tensor],
        outputs: list[Tensor],
        finish: Finish | None = None,
    ) -> Work | None:
        """Gives None for a blocking call, as PyTorch allows."""
        group, timeout = self.group, self.limit(options)
        self.collectives += 1
        span = self.span(title, inputs)
        try:
            # A blocking call is a request too, so that a signal handler that interrupts it can
            # call further collectives, as one that saves a checkpoint does.
            requests = [start(group, *rest, timeout=timeout) for start, *rest in calls]
            if span is None and not options.asyncOp:
                for request in requests:
                    request.wait()
                if finish is not None:
                    finish()
                return None
        except bml.Error as error:
            raise explain(error, title, timeout) from None
        self._last = requests
        return self.issue(Work(title, requests, outputs, timeout, finish, span), options)

    def issue(self, work: Work, options: Any) -> Work | None:
        if not options.asyncOp:
            work.wait()
            return None
        with self._lock:
            self._started.add(work)
        latest.work = weakref.ref(work)
        return work

    def transfer(
        self, title: str, request: bml.Request[Any], tensor: Tensor, finish: Finish | None
    ) -> Work:
        work = Transfer(title, request, [tensor], self.timeout, finish, self.span(title, [tensor]))
        latest.work = weakref.ref(work)
        return work

    def span(self, title: str, inputs: Sequence[Tensor]) -> Span | None:
        return Span(f"{self.label}:{title}", inputs) if is_profiling() else None

    def unfinished(self) -> list[Work]:
        if not self._started:
            return []
        with self._lock:
            started = list(self._started)
        return [work for work in started if not work.is_completed()]

    def close(self) -> None:
        """Lets the collectives that have started end first, since other ranks may need them."""
        unfinished: list[Any] = [*self._last, *self.unfinished()]
        for work in unfinished:
            with contextlib.suppress(bml.Error):
                work.wait()
        for group in (self.private, self.group):
            with contextlib.suppress(bml.Error):
                group.close()

    def abort(self) -> None:
        for group in (self.private, self.group):
            with contextlib.suppress(bml.Error):
                group.revoke("the process group was aborted")
