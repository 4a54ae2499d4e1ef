"""A barrier in which rank 0 names the ranks that did not come.

Programs match the wording of Gloo's errors, so these keep its key phrases.
"""

import time

import bml


def monitored_barrier(group: bml.Group, tag: int, timeout: float, wait_all_ranks: bool) -> None:
    if group.rank == 0:
        _monitor(group, tag, timeout, wait_all_ranks)
        return
    try:
        group.send(b"", 0, tag, timeout=timeout)
        # Rank 0 may have come later, and its time runs from then.
        group.recv(None, 0, tag, timeout=2 * timeout)
    except bml.Error as error:
        raise type(error)(
            f"Rank {group.rank} successfully reached monitoredBarrier, but received errors while "
            f"waiting for send/recv from rank 0, whose error names the rank at fault: {error}"
        ) from None


def _monitor(group: bml.Group, tag: int, timeout: float, wait_all_ranks: bool) -> None:
    if timeout <= 0 and group.size > 1:
        raise bml.TimedOutError("Rank 0 timed out in monitoredBarrier, whose timeout is 0 ms")
    deadline = time.monotonic() + timeout
    failures: dict[int, bml.Error] = {}
    for rank in range(1, group.size):
        try:
            group.recv(None, rank, tag, timeout=max(deadline - time.monotonic(), 0.001))
        except bml.Error as error:
            failures[rank] = error
            if not wait_all_ranks:
                break
    if failures:
        who = f"Rank{'s' * wait_all_ranks} {', '.join(map(str, failures))}"
        cause = next(iter(failures.values()))
        raise type(cause)(f"{who} failed to pass monitoredBarrier in {timeout * 1e3:g} ms: {cause}")
    for rank in range(1, group.size):
        group.send(b"", rank, tag, timeout=timeout)
