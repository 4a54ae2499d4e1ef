"""PyTorch's operations in terms of bml's, under the names and signatures of `c10d::Backend`."""

import contextlib
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import bml
from bml import Group, InvalidArgumentError
from bml.torch import _sparse
from bml.torch._channel import Call, Channel
from bml.torch._monitored import monitored_barrier
from bml.torch._tensors import (
    assign,
    buffer,
    check_alike,
    combine,
    dense,
    divide,
    pack,
    reduction,
    room_for,
    unpack,
)
from bml.torch._work import Finish, Work

Tensors = list[Tensor]


class Operations:
    channel: Channel

    def broadcast(self, tensors: Tensors, opts: Any) -> Work | None:
        data = dense(tensors[opts.rootTensor])

        def finish() -> None:
            for tensor in tensors:
                if tensor is not data:
                    assign(tensor, data)

        is_in_place = len(tensors) == 1 and data is tensors[0]
        calls = [(Group.ibroadcast, buffer(data), opts.rootRank)]
        return self.channel.run(
            "broadcast", opts, calls, tensors, tensors, None if is_in_place else finish
        )

    def allreduce(self, tensors: Tensors, opts: Any) -> Work | None:
        if _some(tensors)[0].is_sparse:
            return self.allreduce_sparse(tensors, opts)
        if len(tensors) == 1:
            return self.allreduce_coalesced(tensors, opts)
        # As in Gloo, a rank's several tensors all take part, and all get the result.
        dtype, op, is_average = reduction(tensors[0].dtype, opts.reduceOp)
        data = dense(combine(tensors, op))
        finishes = [self._delivery(data, [data], is_average)]
        finishes += [partial(assign, tensor, data) for tensor in tensors]
        calls = [(Group.iall_reduce, buffer(data, dtype), op)]
        return self.channel.run("all_reduce", opts, calls, tensors, tensors, _all(finishes))

    def allreduce_coalesced(self, tensors: Tensors, opts: Any) -> Work | None:
        data = pack(_some(tensors))
        dtype, op, is_average = reduction(data.dtype, opts.reduceOp)
        calls = [(Group.iall_reduce, buffer(data, dtype), op)]
        finish = self._delivery(data, tensors, is_average)
        return self.channel.run("all_reduce", opts, calls, tensors, tensors, finish)

    def allreduce_sparse(self, tensors: Tensors, opts: Any) -> Work | None:
        return _sparse.all_reduce(self.channel, _some(tensors), opts)

    def reduce(self, tensors: Tensors, opts: Any) -> Work | None:
        data = pack(_single(tensors))
        dtype, op, is_average = reduction(data.dtype, opts.reduceOp)
        calls = [(Group.ireduce, buffer(data, dtype), opts.rootRank, op)]
        finish = self._delivery(data, tensors, is_average) if self._is_root(opts) else None
        return self.channel.run("reduce", opts, calls, tensors, tensors, finish)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work | None:
        # As in Gloo, a rank with several inputs has as many lists, each with every rank's inputs.
        each, size = len(_some(inputs)), self.channel.group.size
        if [len(parts) for parts in outputs] != [each * size] * each:
            raise InvalidArgumentError(
                f"with {size} ranks, each input needs an output list of {each * size} tensors"
            )
        parts = [part for parts in outputs for part in parts]
        check_alike(parts + inputs)
        room, sizes = room_for(outputs[0]), _sizes(outputs[0])
        counts = [sum(sizes[rank * each : (rank + 1) * each]) for rank in range(size)]
        calls = [(Group.iall_gather, buffer(pack(inputs)), buffer(room), counts)]
        finish = _all([self._delivery(room, tensors) for tensors in outputs])
        return self.channel.run("all_gather", opts, calls, inputs, parts, finish)

    def allgather_coalesced(
        self, outputs: list[Tensors], inputs: Tensors, opts: Any
    ) -> Work | None:
        if len(outputs) != self.channel.group.size:
            raise InvalidArgumentError("output lists should be equal to world size, in number")
        for each in outputs:
            if [tensor.shape for tensor in each] != [tensor.shape for tensor in _some(inputs)]:
                raise InvalidArgumentError("each output list needs the shapes of the inputs")
        parts = [tensor for each in outputs for tensor in each]
        check_alike(parts + inputs)
        room = room_for(parts)
        calls = [(Group.iall_gather, buffer(pack(inputs)), buffer(room))]
        return self.channel.run(
            "all_gather", opts, calls, inputs, parts, self._delivery(room, parts)
        )

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work | None:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any
    ) -> Work | None:
        calls: list[Call] = []
        finishes = []
        for output, input in zip(outputs, inputs, strict=True):
            self._check_share(input, output)
            room = dense(output)
            calls.append((Group.iall_gather, buffer(dense(input)), buffer(room)))
            finishes.append(self._delivery(room, [output]))
        return self.channel.run("all_gather", opts, calls, inputs, outputs, _all(finishes))

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work | None:
        mine = buffer(pack(_single(inputs)))
        if not self._is_root(opts):
            calls: list[Call] = [(Group.igather, mine, None, opts.rootRank)]
            return self.channel.run("gather", opts, calls, inputs, [])
        parts = self._one_each(_single(outputs)[0])
        check_alike(parts + inputs)
        room = room_for(parts)
        calls = [(Group.igather, mine, buffer(room), opts.rootRank, _sizes(parts))]
        return self.channel.run("gather", opts, calls, inputs, parts, self._delivery(room, parts))

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work | None:
        room, parts = room_for(_single(outputs)), []
        calls: list[Call] = [(Group.iscatter, None, buffer(room), opts.rootRank)]
        if self._is_root(opts):
            parts = self._one_each(_single(inputs)[0])
            check_alike(parts + outputs)
            calls = [
                (Group.iscatter, buffer(pack(parts)), buffer(room), opts.rootRank, _sizes(parts))
            ]
        return self.channel.run(
            "scatter", opts, calls, parts, outputs, self._delivery(room, outputs)
        )

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work | None:
        parts = self._one_each(_single(inputs)[0])
        check_alike(parts + _single(outputs))
        room = room_for(outputs)
        dtype, op, is_average = reduction(room.dtype, opts.reduceOp)
        counts = [part.numel() * (1 + part.is_complex()) for part in parts]
        calls = [
            (Group.ireduce_scatter, buffer(pack(parts), dtype), buffer(room, dtype), op, counts)
        ]
        finish = self._delivery(room, outputs, is_average)
        return self.channel.run("reduce_scatter", opts, calls, parts, outputs, finish)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any) -> Work | None:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any
    ) -> Work | None:
        calls: list[Call] = []
        finishes = []
        for output, input in zip(outputs, inputs, strict=True):
            self._check_share(output, input)
            room = dense(output)
            dtype, op, is_average = reduction(room.dtype, opts.reduceOp)
            calls.append(
                (Group.ireduce_scatter, buffer(dense(input), dtype), buffer(room, dtype), op)
            )
            finishes.append(self._delivery(room, [output], is_average))
        return self.channel.run("reduce_scatter", opts, calls, inputs, outputs, _all(finishes))

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_splits: Sequence[int],
        input_splits: Sequence[int],
        opts: Any,
    ) -> Work | None:
        check_alike([output, input])
        room = dense(output)
        counts = self._split(input, input_splits), self._split(output, output_splits)
        calls = [(Group.iall_to_all, buffer(dense(input)), buffer(room), *counts)]
        finish = self._delivery(room, [output])
        return self.channel.run("all_to_all", opts, calls, [input], [output], finish)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work | None:
        check_alike(self._one_each(outputs) + self._one_each(inputs))
        room = room_for(outputs)
        counts = _sizes(inputs), _sizes(outputs)
        calls = [(Group.iall_to_all, buffer(pack(inputs)), buffer(room), *counts)]
        finish = self._delivery(room, outputs)
        return self.channel.run("all_to_all", opts, calls, inputs, outputs, finish)

    def barrier(self, opts: Any) -> Work | None:
        # As in Gloo, the results of earlier collectives are in place after a barrier.
        earlier = self.channel.unfinished()

        def finish() -> None:
            for work in earlier:
                with contextlib.suppress(bml.Error):
                    work.wait()

        return self.channel.run(
            "barrier", opts, [(Group.ibarrier,)], [], [], finish if earlier else None
        )

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool = False) -> None:
        channel, timeout = self.channel, opts.timeout.total_seconds()
        timeout = timeout if timeout >= 0 else channel.timeout
        monitored_barrier(channel.private, next(channel.barrier_tags), timeout, wait_all_ranks)

    def send(self, tensors: Tensors, destination: int, tag: int) -> Work:
        data = buffer(pack(_single(tensors)))
        request = self.channel.group.isend(data, destination, _tag(tag))
        return self.channel.transfer("send", request, tensors[0], None)

    def recv(self, tensors: Tensors, source: int | None, tag: int) -> Work:
        room = room_for(_single(tensors))
        request = self.channel.group.irecv(buffer(room), source, _tag(tag))
        title = "recvAnySource" if source is None else "recv"
        return self.channel.transfer(title, request, tensors[0], self._delivery(room, tensors))

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self.recv(tensors, None, tag)

    def _delivery(self, room: Tensor, outputs: Tensors, is_average: bool = False) -> Finish | None:
        """What remains to be done once bml has filled `room`."""
        if not is_average:
            return None if room is outputs[0] else partial(unpack, room, outputs)
        return _all([partial(divide, room, self.channel.group.size), self._delivery(room, outputs)])

    def _is_root(self, opts: Any) -> bool:
        return bool(opts.rootRank == self.channel.group.rank)

    def _one_each(self, tensors: Tensors) -> Tensors:
        if len(tensors) != (size := self.channel.group.size):
            raise InvalidArgumentError(
                f"the list needs a tensor for each of {size} ranks, and has {len(tensors)}"
            )
        return list(tensors)

    def _check_share(self, share: Tensor, whole: Tensor) -> None:
        check_alike([share, whole])
        if share.numel() * (size := self.channel.group.size) != whole.numel():
            raise InvalidArgumentError(
                f"{size} ranks with {share.numel()} elements each need a tensor of "
                f"{size * share.numel()}, not {whole.numel()}"
            )

    def _split(self, tensor: Tensor, rows: Sequence[int]) -> list[int]:
        """The bytes for each rank, which gets that many rows, or else an equal share."""
        size, shape = self.channel.group.size, torch.atleast_1d(tensor).shape
        rows = rows or [shape[0] // size] * size
        if len(rows) != size or sum(rows) != shape[0] or min(rows) < 0:
            raise InvalidArgumentError(
                f"{shape[0]} rows cannot be split among {size} ranks as {list(rows)}"
            )
        return [count * math.prod(shape[1:]) * tensor.element_size() for count in rows]


def _single(items: list[Any]) -> list[Any]:
    if len(items) != 1:
        raise InvalidArgumentError(f"this operation takes a list of one item, not {len(items)}")
    return items


def _some(tensors: Tensors) -> Tensors:
    if not tensors:
        raise InvalidArgumentError("this operation needs at least one tensor")
    return tensors


def _sizes(tensors: Tensors) -> list[int]:
    return [tensor.nbytes for tensor in tensors]


def _tag(tag: int) -> int:
    if tag < 0:
        raise InvalidArgumentError(f"a tag cannot be negative, and this one is {tag}")
    return tag


def _all(finishes: Sequence[Finish | None]) -> Finish | None:
    needed = [finish for finish in finishes if finish is not None]

    def finish_all() -> None:
        for finish in needed:
            finish()

    return finish_all if needed else None
