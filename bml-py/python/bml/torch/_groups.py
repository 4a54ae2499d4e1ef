"""The objects that PyTorch gets: a `Backend` from 2.14, and before that a whole `ProcessGroup`."""

import functools
from collections.abc import Callable, Sequence
from datetime import timedelta
from types import MethodType
from typing import Any

import torch
import torch.distributed as dist

from bml.torch._channel import Channel, latest
from bml.torch._members import Members
from bml.torch._operations import Operations

c10d: Any = torch._C._distributed_c10d

# Each operation of `ProcessGroup` that takes options, with their class.
OPTIONS = {
    "all_gather_single": "AllgatherOptions",
    "all_gather_single_coalesced": "AllgatherOptions",
    "all_to_all_single": "AllToAllOptions",
    "allgather": "AllgatherOptions",
    "allgather_coalesced": "AllgatherOptions",
    "allreduce": "AllreduceOptions",
    "allreduce_coalesced": "AllreduceCoalescedOptions",
    "alltoall": "AllToAllOptions",
    "barrier": "BarrierOptions",
    "broadcast": "BroadcastOptions",
    "gather": "GatherOptions",
    "reduce": "ReduceOptions",
    "reduce_scatter": "ReduceScatterOptions",
    "reduce_scatter_single": "ReduceScatterOptions",
    "reduce_scatter_single_coalesced": "ReduceScatterOptions",
    "scatter": "ScatterOptions",
}
OLDER_NAMES = {
    "_allgather_base": "all_gather_single",
    "_reduce_scatter_base": "reduce_scatter_single",
    "allgather_into_tensor_coalesced": "all_gather_single_coalesced",
    "alltoall_base": "all_to_all_single",
    "reduce_scatter_tensor_coalesced": "reduce_scatter_single_coalesced",
}


def create(options: Any, asked_for: str) -> object:
    ranks = options.global_ranks_in_group or list(range(options.group_size))
    members = Members.of(options, ranks)
    if not hasattr(dist.Backend, "_ensure_backend_registered"):
        return WholeGroup(members, ranks, options.timeout, asked_for, options.store)
    adapt_pytorch()
    return Backend(members, ranks, options.timeout, asked_for)


class Member(Operations):
    """One rank's part in a group, from its making to its end."""

    def _join(self, members: Members, ranks: Sequence[int], timeout: timedelta, label: str) -> None:
        self._members, self._ranks, self._is_open = members, ranks, True
        self.channel = Channel(members.open(ranks), timeout.total_seconds(), label)

    def getBackendName(self) -> str:
        return "bml"

    def _get_sequence_number_for_group(self) -> int:
        return self.channel.collectives

    def set_timeout(self, timeout: timedelta) -> None:
        self.channel.timeout = timeout.total_seconds()

    def shutdown(self) -> None:
        if self._is_open:
            self._is_open = False
            self.channel.close()
            self._members.release(self.channel.group)

    def abort(self) -> None:
        self.channel.abort()
        self.shutdown()


class Backend(Member, c10d.Backend):
    # PyTorch recurses until it crashes on any of these that a subclass leaves out.
    supports_splitting = True
    supports_coalescing = supports_time_estimate = supports_shrinking = False
    supports_reconfigure = supports_window = False

    def __init__(
        self, members: Members, ranks: Sequence[int], timeout: timedelta, label: str
    ) -> None:
        self._join(members, ranks, timeout, label)
        c10d.Backend.__init__(self, self.channel.group.rank, len(ranks))

    @property
    def options(self) -> Any:
        return c10d.Backend.Options("bml", timedelta(seconds=self.channel.timeout))

    def split(self, _store: dist.Store, ranks: Sequence[int], options: Any) -> "Backend | None":
        if self.rank() not in ranks:
            return None
        ranks = [self._ranks[rank] for rank in ranks]
        return Backend(self._members, ranks, options._timeout, self.channel.label)


@functools.cache
def adapt_pytorch() -> None:
    """Fills the gaps in PyTorch's support for a backend in Python. No other backend is affected."""
    for name in (*OPTIONS, *OLDER_NAMES, "send", "recv", "recv_anysource"):
        setattr(dist.ProcessGroup, name, GivingOwnWork(getattr(dist.ProcessGroup, name)))

    # TORCH_DISTRIBUTED_DEBUG=DETAIL compares the ranks' calls over Gloo, which would hang on a dead
    # rail. bml compares them itself.
    module: Any = dist.distributed_c10d
    wrap = module._create_process_group_wrapper

    def wrap_others(wrapped_pg: object, *args: Any, **kwargs: Any) -> object:
        return wrapped_pg if isinstance(wrapped_pg, Backend) else wrap(wrapped_pg, *args, **kwargs)

    module._create_process_group_wrapper = wrap_others

    # DDP's log calls every backend that is not PyTorch's own "custom".
    ddp: Any = torch.nn.parallel.DistributedDataParallel
    read_log = ddp._get_ddp_logging_data

    def read_log_with_name(model: Any) -> dict[str, Any]:
        log, group = read_log(model), model.process_group
        backends = [group._get_backend(device) for device in group._device_types]
        if backends and all(isinstance(backend, Backend) for backend in backends):
            log["backend_name"] = "bml"
        return log

    ddp._get_ddp_logging_data = functools.wraps(read_log)(read_log_with_name)


class GivingOwnWork:
    """A method of `ProcessGroup` that gives bml's work itself, and not PyTorch's wrapper of it.

    That has only `wait` and `get_future`: its `is_completed` is never true, and a receive from any
    rank cannot tell its source.
    """

    def __init__(self, method: Any) -> None:
        def call(*args: Any, **kwargs: Any) -> Any:
            latest.work = None
            wrapper = method(*args, **kwargs)
            made: Any = latest.work
            return (made and made()) or wrapper

        self._method, self._call = method, call

    def __get__(self, group: object, owner: type | None = None) -> Any:
        # With a frame in between, PyTorch would not know a subclass's call of `super()` for one.
        if type(group) is c10d.ProcessGroup:
            return MethodType(self._call, group)
        return self._method if group is None else MethodType(self._method, group)


class WholeGroup(Member, c10d.ProcessGroup):
    """PyTorch 2.13 lets Python replace only the whole group, which has no backends inside."""

    def __init__(
        self,
        members: Members,
        ranks: Sequence[int],
        timeout: timedelta,
        label: str,
        store: dist.Store,
    ) -> None:
        self._join(members, ranks, timeout, label)
        c10d.ProcessGroup.__init__(self, self.channel.group.rank, len(ranks))
        self._store, self._name, self._description = store, "", ""

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> dist.Store:
        return self._store

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]

    def _get_backend(self, _device: torch.device) -> "WholeGroup":
        return self

    supports_coalescing = supports_splitting = False

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        options = c10d.BarrierOptions()
        if timeout is not None:
            options.timeout = timeout
        super().monitored_barrier(options, wait_all_ranks)


def with_default_options(name: str) -> Callable[..., Any]:
    """Programs call a group directly, without options, and `allreduce` with a lone tensor."""
    method, kind = getattr(Operations, name), getattr(c10d, OPTIONS[name])
    count = method.__code__.co_argcount - 2

    def call(self: WholeGroup, *args: Any, opts: Any = None) -> Any:
        operands, opts = args[:count], opts or (args[count] if len(args) > count else kind())
        if name == "allreduce" and isinstance(operands[0], torch.Tensor):
            operands = ([operands[0]],)
        if isinstance(opts, dist.ReduceOp):
            op, opts = opts, kind()
            opts.reduceOp = op
        return method(self, *operands, opts)

    return call


for _name in (*OPTIONS, *OLDER_NAMES):
    setattr(WholeGroup, _name, with_default_options(OLDER_NAMES.get(_name, _name)))
