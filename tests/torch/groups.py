"""How groups start, overlap with the program, time out and end."""

import linecache
import os
import signal
import sys
import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from ranks import SIZE, main, meet, raises, start
from torch import nn

import bml

BRIEF = timedelta(seconds=0.2)


def count_ranks(group=None):
    dist.all_reduce(tensor := torch.ones(1), group=group)
    return tensor.item()


def test_a_store_serves_again_and_keeps_no_secret(rank, store):
    for _ in range(3):
        start(store, rank)
        assert count_ranks() == SIZE
        assert [key for key in store.list_keys() if "bml" in key] == []
        assert os.stat(store.path).st_mode & 0o077 == 0
        dist.barrier()
        dist.destroy_process_group()


def test_a_start_that_failed_does_not_spoil_the_next(rank, store):
    def fail_to_start(named):
        with raises(bml.LaunchError, f"{named} did not arrive"):
            start(store, rank, seconds=0.3)
        # PyTorch counts the group that failed, and a restarted worker would not.
        dist.distributed_c10d._world.group_count = 0

    if rank == 1:
        fail_to_start("rank 0")
    meet()
    if rank == 0:
        fail_to_start(r"ranks \[2\]")
    meet()
    if rank == 2:
        fail_to_start("rank 0")
    meet()
    # Rank 0 now answers two ranks that have gone, and leaves a whole start half done.
    if rank == 0:
        fail_to_start(r"ranks \[1, 2\]")
    meet()
    start(store, rank)
    assert count_ranks() == SIZE


def test_groups_need_no_store(rank, store):
    start(store, rank)
    before = set(store.list_keys())
    # Only members make these, so PyTorch's own count of groups differs between ranks.
    for ranks in ([0, 1], [0, 1], [1, 2], [0, 2]):
        if rank in ranks:
            pair = dist.new_group(ranks, use_local_synchronization=True)
            assert count_ranks(pair) == 2
            dist.destroy_process_group(pair)
    backwards = dist.new_group([2, 1, 0], sort_ranks=False)
    dist.all_gather_single(order := torch.zeros(SIZE), torch.tensor([1.0 * rank]), backwards)
    assert order.tolist() == [2, 1, 0]
    if torch.__version__ >= (2, 14):
        part = dist.group.WORLD.split_group([0, 2] if rank != 1 else [1], group_name=f"{rank % 2}p")
        part.allreduce(tensor := torch.ones(1)).wait()
        assert tensor.item() == (2 if rank != 1 else 1)
        part.shutdown()
    assert set(store.list_keys()) == before
    meet()


def test_a_subgroup_of_another_backend(rank, store):
    start(store, rank, "gloo")
    pair = dist.new_group([1, 2], backend="bml")
    if rank != 0:
        assert pair._get_backend(torch.device("cpu")).name() == "bml" and count_ranks(pair) == 2
    assert count_ranks() == SIZE


def test_a_group_shared_with_another_backend(rank, store):
    if torch.__version__ < (2, 14):
        return print("NOT TESTED: PyTorch before 2.14 cannot share a group")
    start(store, rank, "cpu:bml,cuda:gloo")
    names = [dist.group.WORLD._get_backend(torch.device(each)).name() for each in ("cpu", "cuda")]
    assert names == ["bml", "gloo"] and count_ranks() == SIZE


def test_work_ends_while_its_rank_does_not_call(rank):
    for tensor in (torch.ones(1 << 20), torch.ones(1 << 10, 1 << 10).t()):
        if rank != 0:
            meet()
        work = dist.all_reduce(tensor, async_op=True)
        if rank == 0:
            assert not work.is_completed()
            meet()
        while tensor.min() != SIZE:
            time.sleep(0.01)
        work.wait()


def test_gradients_are_reduced_during_the_backward_pass(rank):
    layers = nn.Sequential(*(nn.Linear(512, 512, bias=False) for _ in range(4)))
    model = nn.parallel.DistributedDataParallel(
        layers, bucket_cap_mb=1, gradient_as_bucket_view=True
    )
    for _ in range(2):
        model(torch.randn(2, 512)).sum().backward()
    reduced = []

    def hook(_, bucket):
        future = dist.all_reduce(bucket.buffer(), async_op=True).get_future()
        return future.then(lambda done: reduced.append(1) or done.value()[0])

    def stall(_):
        while not reduced:
            time.sleep(0.01)

    model.register_comm_hook(None, hook)
    # The first layer's gradient comes last, and only once a later layer's has been reduced.
    layers[0].weight.register_hook(stall)
    model(torch.randn(2, 512)).sum().backward()
    assert len(reduced) == 4


def test_a_callback_may_wait_for_further_work(rank):
    def add_sparse(_):
        work = dist.all_reduce(torch.ones(2).to_sparse(), async_op=True)
        return work.get_future().wait()[0].to_dense()

    if rank != 0:
        meet()
    future = dist.barrier(async_op=True).get_future().then(add_sparse)
    if rank == 0:
        meet()
    assert future.wait().tolist() == [SIZE, SIZE]


def test_a_programs_own_kind_of_group_is_left_alone(rank):
    class Own(dist.ProcessGroup):
        def allreduce(self, *args):
            return super().allreduce(*args)

    with raises(RuntimeError, "No backend type associated"):
        Own(0, 1).allreduce([torch.ones(1)], dist.AllreduceOptions())


def test_signals_during_a_collective(rank):
    counts = []

    def count_in_handler(*_):
        meet()
        counts.append(count_ranks())

    def interrupt_once_started():
        while not is_waiting(main_thread):
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGUSR1)

    if rank != 0:
        meet()
        assert [count_ranks(), count_ranks()] == [SIZE, SIZE]
        return meet()
    main_thread = threading.get_ident()
    signal.signal(signal.SIGUSR1, count_in_handler)
    threading.Thread(target=interrupt_once_started).start()
    assert [count_ranks(), *counts] == [SIZE, SIZE]
    # Ctrl-C in a call that the others never make, and then an orderly end.
    signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Thread(target=interrupt_once_started).start()
    with raises(KeyboardInterrupt, ""):
        count_ranks()
    dist.destroy_process_group()
    meet()


def is_waiting(thread):
    frame = sys._current_frames()[thread]
    return "request.wait()" in linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0)


def test_timeouts(rank):
    hasty = dist.new_group(timeout=BRIEF)
    if rank == 0:
        with raises(TimeoutError, "recv reached its timeout of 0.2 s"):
            dist.recv(torch.zeros(1), 1, hasty)
        with raises(TimeoutError, "all_reduce reached its timeout of 0.2 s"):
            count_ranks(hasty)
        with raises(TimeoutError, "recv reached its timeout"):
            dist.irecv(torch.zeros(1), 1).wait(BRIEF)
        work = dist.all_reduce(tensor := torch.ones(1), async_op=True)
        with raises(TimeoutError, "still under way"):
            work.wait(BRIEF)
        meet()
        work.wait()
        assert tensor.item() == SIZE
        # The receive that timed out has not taken this.
        dist.recv(tensor, 1)
        assert tensor.item() == 7
    else:
        meet()
        assert count_ranks() == SIZE
        if rank == 1:
            dist.send(torch.tensor([7.0]), 0)
        with raises(bml.Error, "all_reduce"):
            count_ranks(hasty)


def test_a_dead_rank_fails_the_backward_pass(rank):
    model = nn.parallel.DistributedDataParallel(nn.Linear(4, 4))
    loss = model(torch.ones(4)).sum()
    meet()
    if rank == 2:
        os._exit(0)
    with raises(RuntimeError, "bml: all_reduce failed"):
        loss.backward()
    survivors = dist.new_group([0, 1], use_local_synchronization=True)
    assert count_ranks(survivors) == 2


def test_the_end_of_a_group_lets_its_work_end(rank):
    dist.all_reduce(tensor := torch.ones(1 << 20), async_op=True)
    world = dist.group.WORLD
    dist.destroy_process_group()
    assert tensor.min() == tensor.max() == SIZE
    with raises(bml.ClosedError, "closed"):
        world.allreduce([tensor]).wait()


def test_messages_that_nobody_receives_do_not_hold_up_the_end(rank):
    works = [dist.isend(torch.ones(1 << 20), (rank + 1) % SIZE, tag=1)]
    works += [dist.irecv(torch.ones(1), (rank + 1) % SIZE, tag=2)]
    dist.destroy_process_group()
    with raises(bml.Error, "recv failed"):
        works[1].wait()


def test_abort_frees_the_other_ranks(rank):
    group = dist.new_group()
    if rank == 0:
        group.abort()
    else:
        with raises(bml.Error, "all_reduce failed"):
            count_ranks(group)
    assert count_ranks() == SIZE


main(globals())
