"""Tensors as bml's buffers. A contiguous tensor is used in place, and any other through a copy."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from bml import InvalidArgumentError, RawBuffer

_NUMBERS = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64"
_DTYPES = {getattr(torch, name): name for name in _NUMBERS.split()}
_PARTS = {torch.complex32: "float16", torch.complex64: "float32", torch.complex128: "float64"}

_FUNCTIONS = {
    "sum": torch.add,
    "product": torch.mul,
    "min": torch.minimum,
    "max": torch.maximum,
    "band": torch.bitwise_and,
    "bor": torch.bitwise_or,
    "bxor": torch.bitwise_xor,
}
AVERAGE = int(ReduceOp.AVG)
_OPERATIONS = {int(getattr(ReduceOp, name.upper())): name for name in _FUNCTIONS} | {AVERAGE: "sum"}


def check(tensor: Tensor) -> None:
    if not tensor.is_cpu:
        raise InvalidArgumentError(
            f"bml carries only CPU tensors, and this one is on {tensor.device}; call .cpu() on it, "
            'or give that device a backend of its own, as in backend="cpu:bml,cuda:nccl"'
        )
    if tensor.layout is not torch.strided:
        raise InvalidArgumentError(
            f"this operation takes dense tensors, not {tensor.layout}; call .to_dense() on it"
        )


def check_alike(tensors: Sequence[Tensor]) -> None:
    for tensor in tensors:
        check(tensor)
        if tensor.dtype != tensors[0].dtype:
            raise InvalidArgumentError(
                f"the tensors of one call need one type, not {tensors[0].dtype} and {tensor.dtype}"
            )


def dense(tensor: Tensor) -> Tensor:
    """The tensor itself if its memory holds its values in order, or else a copy that does."""
    check(tensor)
    if tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg():
        return tensor
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def buffer(tensor: Tensor, dtype: Any = "uint8") -> RawBuffer:
    """The memory of a tensor that `dense` gave."""
    address, nbytes = tensor.data_ptr(), tensor.nbytes
    if nbytes and not address:
        raise InvalidArgumentError(
            f"this {type(tensor).__name__} has no memory of its own; pass the tensor that it wraps"
        )
    return RawBuffer(tensor, address, nbytes, dtype)


def reduction(dtype: torch.dtype, op: ReduceOp) -> tuple[Any, Any, bool]:
    """bml's names for the type and the operation, and whether a division must follow."""
    code = op.op.value
    operation, name = _OPERATIONS.get(code), _DTYPES.get(dtype)
    if operation is None:
        raise InvalidArgumentError(f"bml has no {op.op.name}; scale the tensor, and use SUM")
    if name is None and operation == "sum":
        name = _PARTS.get(dtype)
    if name is None or (code == AVERAGE and name == "bool"):
        raise InvalidArgumentError(f"bml cannot reduce {dtype} with {op.op.name}; convert it first")
    return name, operation, code == AVERAGE


def combine(tensors: Sequence[Tensor], operation: str) -> Tensor:
    """The reduction of one rank's tensors."""
    check_alike(tensors)
    if any(tensor.shape != tensors[0].shape for tensor in tensors):
        raise InvalidArgumentError("the tensors of one reduction need one shape")
    return functools.reduce(_FUNCTIONS[operation], (tensor.detach() for tensor in tensors))


def divide(tensor: Tensor, by: int) -> None:
    is_integer = not (tensor.is_floating_point() or tensor.is_complex())
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        tensor.div_(by, rounding_mode="trunc" if is_integer else None)


def assign(target: Tensor, source: Tensor) -> None:
    # This may run on another thread, which has modes of its own.
    with torch.inference_mode(target.is_inference()), torch.no_grad():
        target.copy_(source)


def pack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors' values end to end. One tensor that is dense stands for itself."""
    if len(tensors) == 1:
        return dense(tensors[0])
    check_alike(tensors)
    return torch.cat([dense(tensor).detach().reshape(-1) for tensor in tensors])


def room_for(tensors: Sequence[Tensor]) -> Tensor:
    """As `pack`, for values that will be overwritten."""
    if len(tensors) == 1:
        return dense(tensors[0])
    check_alike(tensors)
    return tensors[0].new_empty(sum(tensor.numel() for tensor in tensors))


def unpack(packed: Tensor, tensors: Sequence[Tensor]) -> None:
    if packed is not tensors[0]:
        parts = packed.reshape(-1).split([tensor.numel() for tensor in tensors])
        for tensor, part in zip(tensors, parts, strict=True):
            assign(tensor, part.view(tensor.shape))
