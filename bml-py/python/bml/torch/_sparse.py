"""The all-reduce of sparse tensors: each rank sends its own to all others, as one message.

Messages need no lengths in advance, so the call does not wait for the other ranks.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import bml
from bml.torch._channel import Channel
from bml.torch._tensors import assign, buffer, check
from bml.torch._work import Work


def all_reduce(channel: Channel, tensors: list[Tensor], opts: Any) -> Work | None:
    for tensor in tensors:
        if not tensor.is_cpu:
            check(tensor)
    if opts.reduceOp != torch.distributed.ReduceOp.SUM:
        raise bml.InvalidArgumentError("sparse tensors can be reduced only with ReduceOp.SUM")
    span, timeout = channel.span("sparse_all_reduce", []), channel.limit(opts)
    mine = _encode(sum(tensors[1:], tensors[0]))
    tag, private = next(channel.sparse_tags), channel.private
    others = [rank for rank in range(private.size) if rank != private.rank]
    sends = [private.isend(buffer(mine), rank, tag) for rank in others]
    receives = [private.irecv(None, rank, tag) for rank in others]
    # Messages have no deadline and show no mismatch. This collective has both, and no other call
    # resembles it. Once it has ended, every rank has sent, and with this tag.
    gate = channel.group.iall_reduce(bytearray(2 + tag % 512), "bxor", "uint16", timeout=timeout)

    def finish() -> None:
        messages = [receive.wait().data for receive in receives]
        messages.insert(private.rank, mine)
        total = _add_up(tensors[0], messages)
        for tensor in tensors:
            assign(tensor, total)

    requests: list[bml.Request[Any]] = [gate, *receives, *sends]
    return channel.issue(Work("all_reduce", requests, tensors, timeout, finish, span), opts)


def _header(tensor: Tensor) -> list[int]:
    """What all ranks' tensors must have in common."""
    dtype = int.from_bytes(str(tensor.dtype).encode()[6:], "little") % (2**61 - 1)
    return [dtype, tensor.sparse_dim(), tensor.dense_dim(), *tensor.shape]


def _encode(tensor: Tensor) -> Tensor:
    tensor = tensor.detach().coalesce()
    header = torch.tensor([*_header(tensor), tensor._nnz()], device="cpu")
    parts = (header, tensor.indices(), tensor.values())
    flat = (part.contiguous().as_strided((part.numel(),), (1,)) for part in parts)
    return torch.cat([part.view(torch.uint8) for part in flat])


def _add_up(like: Tensor, messages: Sequence[Any]) -> Tensor:
    """Adds in the order of the ranks, so that each gets the same bits."""
    parts = [_decode(like, message, rank) for rank, message in enumerate(messages)]
    return sum(parts[1:], parts[0]).coalesce()


def _decode(like: Tensor, message: Any, rank: int) -> Tensor:
    if not isinstance(message, Tensor):
        message = torch.frombuffer(bytearray(message), dtype=torch.uint8)
    header, dimensions = _header(like), like.sparse_dim()
    start = 8 * (len(header) + 1)
    if len(message) < start or message[: start - 8].view(torch.int64).tolist() != header:
        raise bml.InvalidArgumentError(
            f"bml: all_reduce failed: the sparse tensor of rank {rank} has another type or shape"
        )
    count = int(message[start - 8 : start].view(torch.int64))
    end = start + 8 * dimensions * count
    indices = message[start:end].view(torch.int64).view(dimensions, count)
    values = message[end:].clone().view(like.dtype).view(count, *like.shape[dimensions:])
    return torch.sparse_coo_tensor(
        indices, values, like.shape, device="cpu", is_coalesced=True, check_invariants=True
    )
