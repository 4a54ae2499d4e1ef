"""Runs each `test_*` function of a module on three forked ranks, with a store of its own."""

import multiprocessing
import multiprocessing.connection
import sys
import tempfile
import unittest
from datetime import timedelta

import torch.distributed as dist

SIZE = 3
FORK = multiprocessing.get_context("fork")
raises = unittest.TestCase().assertRaisesRegex
_meeting = None


def meet():
    """A barrier that bml has no part in."""
    _meeting.wait()


def start(store, rank, backend="bml", seconds=100):
    timeout = timedelta(seconds=seconds)
    dist.init_process_group(backend, store=store, rank=rank, world_size=SIZE, timeout=timeout)


def _run(test, rank, path):
    """A test that takes the store starts the group itself."""
    store = dist.FileStore(path, -1)
    if "store" in test.__code__.co_varnames[: test.__code__.co_argcount]:
        test(rank, store)
    else:
        start(store, rank)
        test(rank)
    if dist.is_initialized():
        dist.destroy_process_group()


def main(tests):
    global _meeting
    for name in sys.argv[1:] or [name for name in tests if name.startswith("test_")]:
        _meeting = FORK.Barrier(SIZE)
        with tempfile.TemporaryDirectory() as folder:
            arguments = [(tests[name], rank, f"{folder}/store") for rank in range(SIZE)]
            ranks = [FORK.Process(target=_run, args=each, daemon=True) for each in arguments]
            for rank in ranks:
                rank.start()
            while ranks:
                ended = multiprocessing.connection.wait([rank.sentinel for rank in ranks])[0]
                rank = ranks.pop([rank.sentinel for rank in ranks].index(ended))
                rank.join()
                if rank.exitcode:
                    sys.exit(f"{name} failed: a rank ended with status {rank.exitcode}")
        print("ok", name, flush=True)
