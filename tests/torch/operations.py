"""The backend's operations, where PyTorch's own suite leaves them out for CPU tensors."""

import functools
import itertools
import operator

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import SIZE, main, meet, raises
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.distributed import ReduceOp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor

RANKS = range(SIZE)
NUMBERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
NUMBERS += [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def values(rank, rows=6, dtype=torch.float32):
    generator = torch.Generator().manual_seed(rank)
    numbers = torch.randint(0, 5, (2, rows, 4), generator=generator)
    return (numbers[0] + 1j * numbers[1] if dtype.is_complex else numbers[0]).to(dtype)


def same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def strided(tensor):
    """The same values, with gaps between them and the dimensions in another order."""
    return tensor.new_zeros(tensor.shape[1], 2 * tensor.shape[0]).t()[::2].copy_(tensor)


def each_way(function):
    """Calls it with each layout, blocking and not."""
    for lay, is_async in itertools.product((torch.clone, strided), (False, True)):

        def call(operation, *args, is_async=is_async, **kwargs):
            work = operation(*args, **kwargs, async_op=is_async)
            assert not is_async or (work.wait() and work.is_completed())

        function(lay, call)


def test_reductions_of_every_type(rank):
    arithmetic = {ReduceOp.SUM: operator.add, ReduceOp.PRODUCT: operator.mul}
    arithmetic |= {ReduceOp.MIN: torch.minimum, ReduceOp.MAX: torch.maximum}
    bits = {ReduceOp.BAND: operator.and_, ReduceOp.BOR: operator.or_, ReduceOp.BXOR: operator.xor}
    cases = [(dtype, op) for dtype in [*NUMBERS, torch.bool] for op in arithmetic]
    cases += [(dtype, op) for dtype in [*NUMBERS[:5], torch.bool] for op in bits]
    for dtype, op in [*cases, (torch.complex64, ReduceOp.SUM), (torch.complex128, ReduceOp.SUM)]:
        tensor = values(rank, dtype=dtype)
        dist.all_reduce(tensor, op)
        inputs = [values(other, dtype=dtype) for other in RANKS]
        same(tensor, functools.reduce((arithmetic | bits)[op], inputs))


def test_reductions_in_each_layout(rank):
    total = sum(values(other) for other in RANKS)

    @each_way
    def _(lay, call):
        for op, expected in ((ReduceOp.SUM, total), (ReduceOp.AVG, total / SIZE)):
            call(dist.all_reduce, tensor := lay(values(rank)), op)
            same(tensor, expected)
            call(dist.reduce, tensor := lay(values(rank)), 1, op)
            same(tensor, expected if rank == 1 else values(rank))
            mine = lay(torch.zeros(2, 4))
            call(dist.reduce_scatter_single, mine, lay(values(rank)), op)
            same(mine, expected.chunk(SIZE)[rank])
            mine, parts = lay(torch.zeros(rank + 1, 4)), values(rank).split([1, 2, 3])
            call(dist.reduce_scatter, mine, [lay(part) for part in parts], op)
            same(mine, expected.split([1, 2, 3])[rank])


def test_movements_in_each_layout(rank):
    for dtype in (torch.int16, torch.bool, torch.complex64):
        everyone = [values(other, dtype=dtype) for other in RANKS]
        blank = functools.partial(torch.zeros, dtype=dtype)

        def check(lay, call, everyone=everyone, blank=blank):
            mine = lay(everyone[rank])
            call(dist.broadcast, tensor := lay(mine), 2)
            same(tensor, everyone[2])
            call(dist.all_gather, parts := [lay(blank(6, 4)) for _ in RANKS], mine)
            same(parts, everyone)
            call(dist.all_gather_single, whole := lay(blank(18, 4)), mine)
            same(whole, torch.cat(everyone))
            parts = [lay(blank(6, 4)) for _ in RANKS] if rank == 1 else None
            call(dist.gather, mine, parts, 1)
            same(parts, everyone if rank == 1 else None)
            call(dist.scatter, tensor := lay(blank(6, 4)), parts, 1)
            same(tensor, everyone[rank])
            call(dist.all_to_all_single, tensor, mine)
            same(tensor, torch.cat([each.chunk(SIZE)[rank] for each in everyone]))
            rows, tensor = [0, 2, 4], lay(blank(2 * rank * SIZE, 4))
            expected = [each.split(rows)[rank] for each in everyone]
            call(dist.all_to_all_single, tensor, mine, [2 * rank] * SIZE, rows)
            same(tensor, torch.cat(expected))
            parts = [lay(blank(2 * rank, 4)) for _ in RANKS]
            call(dist.all_to_all, parts, list(mine.split(rows)))
            same(parts, expected)

        each_way(check)


def test_odd_tensors(rank):
    dist.all_reduce(scalar := torch.tensor(rank))
    assert scalar.item() == 3
    dist.all_reduce(torch.empty(0, 3))
    weights = strided(values(rank)).requires_grad_()
    dist.all_reduce(weights, async_op=True).wait()
    same(weights.detach(), sum(values(other) for other in RANKS))
    with torch.inference_mode():
        future = dist.broadcast(tensor := strided(values(rank)), 1, async_op=True).get_future()
    same(future.wait()[0], values(1))
    same(tensor, values(1))
    # FSDP gathers a part of the output into the whole.
    whole = torch.full((SIZE, 5), rank)
    dist.all_gather_single(whole, whole[rank : rank + 1])
    same(whole, torch.arange(SIZE).view(-1, 1).expand(SIZE, 5))


def test_sparse_sums(rank):
    def sparse(rank, dtype):
        return (values(rank, dtype=dtype) * (torch.arange(6) < 2 * rank).view(6, 1)).to_sparse(1)

    for dtype in (torch.float32, torch.int8):
        # Rank 0, whose tensor is empty, starts alone.
        if rank != 0:
            meet()
        work = dist.all_reduce(tensor := sparse(rank, dtype), async_op=True)
        if rank == 0:
            meet()
        work.wait()
        same(tensor.to_dense(), sum(sparse(other, dtype).to_dense() for other in RANKS))
    with raises(ValueError, "another type or shape"):
        dist.all_reduce(torch.ones(2 + rank).to_sparse())
    with raises(ValueError, "failed"):
        dist.barrier() if rank == 1 else dist.all_reduce(torch.ones(2).to_sparse())


def test_several_tensors_on_a_rank(rank):
    world, everyone = dist.group.WORLD, [values(seed) for seed in range(2 * SIZE)]
    mine = everyone[2 * rank : 2 * rank + 2]
    for lay in (strided, Tensor.to_sparse):
        world.allreduce(both := [lay(tensor) for tensor in mine]).wait()
        same([tensor.to_dense() for tensor in both], [sum(everyone)] * 2)
    world.allgather(lists := [[torch.zeros(6, 4) for _ in everyone] for _ in mine], mine).wait()
    same(lists, [everyone] * 2)
    options = dist.BroadcastOptions()
    options.rootRank, options.rootTensor = 2, 1
    world.broadcast(both := [tensor.clone() for tensor in mine], options).wait()
    same(both, [everyone[5]] * 2)


def test_messages(rank):
    if rank == 0:
        late = dist.irecv(second := strided(torch.zeros(6, 4)), 1, tag=7)
        assert not late.is_completed()
        meet()
        first = torch.zeros(6, 4)
        assert dist.recv(first, tag=5) == 2
        late.wait()
        same([first, second], [values(2), values(1)])
    else:
        meet()
        dist.send(strided(values(rank)), 0, tag=7 if rank == 1 else 5)
    ring = [dist.P2POp(dist.isend, values(rank, 1 << 16), (rank + 1) % SIZE)]
    ring += [dist.P2POp(dist.irecv, got := torch.zeros(1 << 16, 4), (rank - 1) % SIZE)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    same(got, values((rank - 1) % SIZE, 1 << 16))


def test_objects(rank):
    dist.all_gather_object(found := [None] * SIZE, {"rank": "x" * rank})
    assert found == [{"rank": "x" * other} for other in RANKS]
    dist.scatter_object_list(mine := [None], found, src=1)
    assert mine == [found[rank]]
    if rank == 0:
        dist.send_object_list(["sent"], 2)
    elif rank == 2:
        assert dist.recv_object_list(mine, 0) == 0 and mine == ["sent"]


def test_functional_collectives_and_meshes(rank):
    world, everyone = dist.group.WORLD, [values(other) for other in RANKS]
    total = sum(everyone)
    same(functional.all_reduce(values(rank), "avg", world) + 0, total / SIZE)
    both = functional.all_reduce_coalesced([values(rank), torch.ones(2)], "sum", world)
    same([each + 0 for each in both], [total, torch.full((2,), 3.0)])
    both = functional.all_gather_single_coalesced([values(rank), torch.ones(1)], world)
    same([each + 0 for each in both], [torch.cat(everyone), torch.ones(SIZE)])
    same(functional.broadcast(values(rank), 1, world) + 0, values(1))
    moved = functional.all_to_all_single(values(rank), None, None, world)
    same(moved + 0, torch.cat([each.chunk(SIZE)[rank] for each in everyone]))

    mesh = init_device_mesh("cpu", (1, SIZE), mesh_dim_names=("lone", "all"))["all"]
    spread = distribute_tensor(values(rank), mesh, [Shard(0)])
    same(spread.redistribute(mesh, [Shard(1)]).full_tensor(), values(0))
    partial = type(spread).from_local(values(rank), mesh, [Partial()])
    same(partial.redistribute(mesh, [Shard(0)]).full_tensor(), total)
    same(partial.redistribute(mesh, [Replicate()]).to_local() + 0, total)


def test_bad_input_is_refused_and_the_group_goes_on(rank):
    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    with FakeTensorMode():
        on_gpu = torch.ones(2, device="cuda")
    with raises(ValueError, "only CPU tensors, and this one is on cuda"):
        backend.allreduce([on_gpu], dist.AllreduceOptions())
    with raises(ValueError, "cannot reduce torch.float8_e5m2"):
        dist.all_reduce(torch.ones(2).to(torch.float8_e5m2))
    with raises(ValueError, "need a tensor of 6, not 5"):
        dist.all_gather_single(torch.ones(5), torch.ones(2))
    with raises(ValueError, "4 rows cannot be split"):
        dist.all_to_all_single(torch.ones(4), torch.ones(4))
    with raises(ValueError, "all_reduce failed"):
        dist.all_reduce(torch.ones(2 + (rank == 1)))
    with raises(RuntimeError, "all_reduce failed"):
        dist.all_reduce(torch.ones(2 + (rank == 1)), async_op=True).get_future().wait()
    dist.all_reduce(tensor := torch.ones(1))
    assert tensor.item() == SIZE


main(globals())
