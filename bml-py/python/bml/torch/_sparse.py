"""A sparse tensor as one message, and the sum of such messages."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import bml


def _header(tensor: Tensor) -> list[int]:
    """What all ranks' tensors must have in common."""
    dtype = int.from_bytes(str(tensor.dtype).encode()[6:], "little") % (2**61 - 1)
    return [dtype, tensor.sparse_dim(), tensor.dense_dim(), *tensor.shape]


def encode(tensor: Tensor) -> Tensor:
    tensor = tensor.detach().coalesce()
    header = torch.tensor([*_header(tensor), tensor._nnz()], device="cpu")
    parts = (header, tensor.indices(), tensor.values())
    flat = (part.contiguous().as_strided((part.numel(),), (1,)) for part in parts)
    return torch.cat([part.view(torch.uint8) for part in flat])


def add_up(like: Tensor, messages: Sequence[Any]) -> Tensor:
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
