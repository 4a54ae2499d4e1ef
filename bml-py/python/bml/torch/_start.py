"""Starts a job from PyTorch's store.

A store outlives its workers: torchrun restarts them on it, and a program may initialise twice. So
it can hold any part of an earlier start. Each rank therefore posts a new random word, and rank 0
answers that word with the name of this start, under which all other keys lie.
"""

import contextlib
import os
import secrets
import time
from collections.abc import Callable, Sequence

import torch.distributed as dist

import bml


def start_job(store: dist.Store, rank: int, size: int, timeout: float) -> bml.Job:
    make_private(store)
    exchange = Exchange(store, rank, size, timeout)
    job = bml.Job.from_all_gather(rank, size, exchange.all_gather)
    with contextlib.ExitStack() as on_failure:
        on_failure.enter_context(job)
        # The keys hold the endpoints' secrets, and a store answers anyone. They go once all ranks
        # have read them, and while the rank that serves the store is sure to be there.
        job.barrier(timeout=timeout)
        exchange.erase()
        job.barrier(timeout=timeout)
        on_failure.pop_all()
    return job


def make_private(store: dist.Store) -> None:
    """A file keeps what is deleted from it, so other users must not read it."""
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    if isinstance(store, dist.FileStore):
        with contextlib.suppress(OSError):
            os.chmod(store.path, 0o600)


def poll(is_done: Callable[[], bool], timeout: float, longest_pause: float = 0.05) -> bool:
    """A store's own `wait` cannot be interrupted."""
    deadline, pause = time.monotonic() + timeout, 0.001
    while not is_done():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
        pause = min(1.5 * pause, longest_pause)
    return True


class Exchange:
    def __init__(self, store: dist.Store, rank: int, size: int, timeout: float) -> None:
        self._store, self._rank, self._size, self._timeout = store, rank, size, timeout
        self._name = secrets.token_hex(16)
        self._rounds = 0
        self._written: set[str] = set()

    def all_gather(self, mine: bytes) -> Sequence[bytes]:
        if self._size == 1:
            return [mine]
        is_first = self._rounds == 0
        if is_first and self._rank != 0:
            self._learn_name()
        stem = f"bml/{self._name}/{self._rounds}"
        self._rounds += 1
        keys = [f"{stem}/{rank}" for rank in range(self._size)]
        self._set(keys[self._rank], mine)
        if self._store.add(f"{stem}/count", 1) == self._size:
            self._written.add(f"{stem}/count")
            self._set(f"{stem}/full", b"1")

        def is_full() -> bool:
            if is_first and self._rank == 0:
                self._tell_name()
            return self._store.check([f"{stem}/full"])

        if not poll(is_full, self._timeout):
            keys = self._greetings() if is_first and not self._has_all_greetings() else keys
            first = self._size - len(keys)
            missing = [rank for rank, key in enumerate(keys, first) if not self._store.check([key])]
            raise self._late(f"ranks {missing[:16]} did not arrive")
        return [bytes(part) for part in self._store.multi_get(keys)]

    def erase(self) -> None:
        for key in self._written:
            # A store of the program's own may be unable to delete.
            with contextlib.suppress(RuntimeError):
                self._store.delete_key(key)

    def _learn_name(self) -> None:
        word = self._name
        self._set(f"bml/hello/{self._rank}", word.encode())
        if not poll(lambda: self._store.check([f"bml/answer/{word}"]), self._timeout):
            raise self._late("rank 0 did not arrive, or still waits for another rank")
        self._name = self._store.get(f"bml/answer/{word}").decode()

    def _tell_name(self) -> None:
        if self._has_all_greetings():
            for word in self._store.multi_get(self._greetings()):
                if (key := f"bml/answer/{bytes(word).decode()}") not in self._written:
                    self._set(key, self._name.encode())

    def _greetings(self) -> list[str]:
        return [f"bml/hello/{rank}" for rank in range(1, self._size)]

    def _has_all_greetings(self) -> bool:
        return self._store.check(self._greetings())

    def _set(self, key: str, value: bytes) -> None:
        self._store.set(key, value)
        self._written.add(key)

    def _late(self, who: str) -> bml.LaunchError:
        return bml.LaunchError(
            f"{who} within the group's timeout of {self._timeout:g} s; "
            "check that every rank has started, and that all use bml"
        )
