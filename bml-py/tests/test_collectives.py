import functools
import threading

import numpy as np
import pytest
from support import in_processes, in_threads

import bml

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "bool"]
FLOATS = ["float16", "float32", "float64"]
OPS = {"sum": np.add, "product": np.multiply, "min": np.minimum, "max": np.maximum}
BIT_OPS = {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}


def numbers(rank, count, dtype):
    """Small enough for any order of a reduction to be exact, and negative if the type allows."""
    return np.random.default_rng(rank).integers(-3, 4, count).astype(dtype)


@pytest.fixture(params=["blocking", "request"])
def call(request):
    def call(group, name, *arguments, **options):
        if request.param == "blocking":
            return getattr(group, name)(*arguments, **options)
        return getattr(group, "i" + name)(*arguments, **options).wait()

    return call


def test_every_type_and_operation_agrees_with_numpy(call):
    cases = [(dtype, op, OPS[op]) for dtype in INTEGERS + FLOATS for op in OPS]
    cases += [(dtype, op, BIT_OPS[op]) for dtype in INTEGERS for op in BIT_OPS]
    cases += [("complex64", "sum", np.add), ("complex128", "sum", np.add)]

    def rank_main(job):
        for dtype, op, reference in cases:
            array = numbers(job.rank, 100, dtype)
            call(job, "all_reduce", array, op)
            expected = functools.reduce(reference, (numbers(it, 100, dtype) for it in range(3)))
            assert np.array_equal(array, expected), (dtype, op)

    in_threads(3, rank_main)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("unit", [2, 50_000])
@pytest.mark.parametrize("is_even", [True, False])
def test_every_collective_agrees_with_numpy(call, size, unit, is_even):
    lengths = [unit if is_even else unit * rank for rank in range(size)]
    counts, total, root = None if is_even else lengths, sum(lengths), size - 1
    whole = [numbers(rank, total, "float32") for rank in range(size)]
    blocks = [np.split(it, np.cumsum(lengths)[:-1]) for it in whole]
    diagonal = np.concatenate([blocks[rank][rank] for rank in range(size)])

    def rank_main(job):
        me, is_root = job.rank, job.rank == root
        call(job, "barrier")

        array = whole[me].copy()
        call(job, "broadcast", array, root)
        assert np.array_equal(array, whole[root])

        array = whole[me].copy()
        call(job, "reduce", array, root, "max")
        assert np.array_equal(array, np.max(whole, 0) if is_root else whole[me])

        array = np.zeros(total, "float32")
        call(job, "gather", blocks[me][me], array if is_root else None, root, counts)
        assert not is_root or np.array_equal(array, diagonal)

        array = np.zeros(total, "float32")
        call(job, "all_gather", blocks[me][me], array, counts)
        assert np.array_equal(array, diagonal)

        array = np.zeros(lengths[me], "float32")
        call(job, "scatter", whole[me] if is_root else None, array, root, counts)
        assert np.array_equal(array, blocks[root][me])

        call(job, "reduce_scatter", whole[me], array, counts=counts)
        assert np.array_equal(array, sum(it[me] for it in blocks))

        array = np.zeros(lengths[me] * size, "float32")
        call(job, "all_to_all", whole[me], array, counts, counts and [lengths[me]] * size)
        assert np.array_equal(array, np.concatenate([it[me] for it in blocks]))

    in_threads(size, rank_main)


def test_unusual_buffers(call):
    def bfloat16(*values):
        return (np.array(values, "float32").view("uint32") >> 16).astype("uint16")

    def rank_main(job):
        array = bfloat16(1.5, job.rank)
        call(job, "all_reduce", array, dtype="bfloat16")
        call(job, "all_reduce", bml.RawBuffer(array, array.ctypes.data, 4, "bfloat16"))
        assert np.array_equal(array, bfloat16(6, 2))

        misaligned = np.frombuffer(bytearray(8001), "float64", offset=1)
        misaligned[:] = job.rank + 1
        call(job, "all_reduce", misaligned)
        assert not misaligned.flags.aligned and set(misaligned) == {3}

        read_only_on_the_root = bytearray(3) if job.rank else b"abc"
        call(job, "broadcast", read_only_on_the_root)
        assert read_only_on_the_root == b"abc"

        in_place = np.full(4, job.rank)
        call(job, "all_gather", in_place[2 * job.rank :][:2], in_place)
        assert list(in_place) == [0, 0, 1, 1]

        records = np.zeros(3, "S5")
        call(job, "all_gather", np.array([b"one"] * (job.rank + 1), "S5"), records, [1, 2])
        assert list(records) == [b"one"] * 3

    in_threads(2, rank_main)


@pytest.mark.parametrize(
    ("name", "arguments", "text"),
    [
        ("all_reduce", (bytes(8),), "read-only"),
        ("all_reduce", (np.zeros(4)[::2],), "not C-contiguous"),
        ("all_reduce", (np.zeros(2, ">f4"),), "byte order"),
        ("all_reduce", (np.zeros(2, "complex64"), "max"), "only be summed"),
        ("all_reduce", (np.zeros(2), "mean"), 'no op "mean"; use one of sum'),
        ("all_reduce", (np.zeros(2), "band"), "not defined"),
        ("all_reduce", (bytearray(3), "sum", "float16"), "whole number"),
        ("all_reduce", (np.zeros(3),), "."),
        ("all_reduce", (np.zeros(2, "int64"),), "."),
        ("broadcast", (np.zeros(2), 2), "no rank 2"),
        ("all_gather", (np.zeros(1), np.zeros(2, "int64")), "float64 and `recv` holds int64"),
        ("all_gather", (np.zeros(1), np.zeros(2), [-1, 3]), "-1 is not a count"),
    ],
)
def test_one_ranks_mistake_is_an_error_on_all_and_the_next_call_works(call, name, arguments, text):
    def rank_main(job):
        with pytest.raises(bml.InvalidArgumentError, match=text if job.rank else None):
            call(job, name, *arguments) if job.rank else call(job, "all_reduce", np.zeros(2))
        array = np.ones(2)
        call(job, "all_reduce", array)
        return list(array)

    assert in_threads(2, rank_main) == [[2, 2], [2, 2]]


def test_a_timeout_revokes_the_group_and_no_other(call):
    def rank_main(job):
        group = job.context("late")
        if job.rank == 0:
            with pytest.raises(bml.TimedOutError):
                call(group, "all_reduce", np.ones(1), timeout=0.02)
        job.barrier()
        with pytest.raises(bml.Error):
            call(group, "all_reduce", np.ones(1))
            call(group, "all_reduce", np.ones(1))

    in_threads(2, rank_main)


def test_a_timeout_holds_behind_too_many_unfinished_calls():
    def rank_main(job):
        group = job.context("full")
        if job.rank == 0:
            requests = [group.ibarrier() for _ in range(1024)]
            with pytest.raises(bml.TimedOutError, match="no more collectives can start"):
                group.ibarrier(timeout=0.02)
            with pytest.raises(bml.RevokedError):
                requests[-1].wait()
        job.barrier()

    in_threads(2, rank_main)


def test_revoke_ends_another_ranks_receive():
    def rank_main(job):
        group = job.context("doomed")
        if job.rank == 0:
            group.revoke("out of patience")
        with pytest.raises(bml.RevokedError, match="out of patience"):
            group.recv()

    in_threads(2, rank_main)


def test_a_collective_ends_while_no_rank_is_in_a_call():
    def rank_main(job):
        array, done = np.ones(1 << 20, "float32"), threading.Event()
        job.iall_reduce(array).add_done_callback(lambda _: done.set())
        done.wait()
        return set(array)

    assert in_threads(2, rank_main) == [{2}, {2}]


def test_a_dead_rank_is_an_error_on_the_others():
    def program():
        import os

        job = bml.Job()
        job.barrier()
        if job.rank == 2:
            job.recv(), job.recv()
            os._exit(0)
        job.send(b"", 2)
        try:
            job.all_reduce(bytearray(8))
        except (bml.PeerFailedError, bml.RevokedError, bml.PeerClosedError):
            os.write(1, b"told ")

    assert in_processes(3, program).stdout == "told told "
