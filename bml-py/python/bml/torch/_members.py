"""Which job carries a process group, and when that job ends."""

import collections
import contextlib
import hashlib
from collections.abc import Sequence
from typing import Any

import bml
from bml.torch._start import start_job


class Members:
    """A job, from which groups of PyTorch's global ranks are made without communication."""

    world: "Members | None" = None
    """The default group's, if bml carries that."""

    def __init__(self, job: bml.Job, ranks: Sequence[int]) -> None:
        self._job = job
        self._rank_in_job = {rank: index for index, rank in enumerate(ranks)}
        self._made: collections.Counter[tuple[int, ...]] = collections.Counter()
        self._open: list[bml.Group] = []
        self._first: bml.Group | None = None

    @classmethod
    def of(cls, options: Any, ranks: Sequence[int]) -> "Members":
        is_default = not options.global_ranks_in_group
        if cls.world is not None and not is_default:
            return cls.world
        timeout = options.timeout.total_seconds()
        members = cls(start_job(options.store, options.group_rank, len(ranks), timeout), ranks)
        if is_default:
            cls.world = members
        return members

    def open(self, ranks: Sequence[int]) -> bml.Group:
        # PyTorch's own name for a group counts the groups that this rank has made, in which members
        # can differ. They cannot differ in how often they have made one with just these ranks.
        key = tuple(ranks)
        self._made[key] += 1
        who = str(key) if len(key) <= 8 else hashlib.sha256(str(key).encode()).hexdigest()[:32]
        name = f"torch {self._made[key]} of {who}"
        group = self._job.group(name, [self._rank_in_job[rank] for rank in ranks])
        self._open.append(group)
        self._first = self._first or group
        return group

    def release(self, group: bml.Group) -> None:
        self._open.remove(group)
        if group is self._first and Members.world is self:
            Members.world = None
        if not self._open:
            # PyTorch's `shutdown` must not raise, and a rank that has gone needs nothing more.
            with contextlib.suppress(bml.Error):
                self._job.close()
