import asyncio
import gc
import os
import random

import numpy as np
import pytest
from support import LARGE, in_threads

import bml


def test_many_tasks_each_get_their_own_message(pair):
    a, to_b, b, _ = pair

    async def main():
        receives = asyncio.gather(*(b.irecv(tag=tag) for tag in range(1000)))
        await asyncio.sleep(0.01)
        for tag in reversed(range(1000)):
            await a.isend(str(tag).encode(), to_b, tag)
        await a.iflush()
        return [int(message.data) for message in await receives]

    assert asyncio.run(main()) == list(range(1000))


def test_collectives_probes_and_errors_can_be_awaited():
    async def main(job):
        arrays = [np.full(count, job.rank + 1) for count in (1, 300_000)]
        await asyncio.gather(*map(job.iall_reduce, arrays), job.ibarrier())
        assert [set(it) for it in arrays] == [{3}, {3}]
        await job.isend(b"four", 1 - job.rank)
        assert (await job.iprobe()).nbytes == 4
        with pytest.raises(bml.TruncatedError):
            await job.irecv(bytearray(1))

    in_threads(2, lambda job: asyncio.run(main(job)))


@pytest.mark.parametrize("has_buffer", [True, False])
@pytest.mark.parametrize("length", [8, LARGE])
def test_a_task_that_is_cancelled_after_the_arrival_leaves_the_message(pair, has_buffer, length):
    a, to_b, b, _ = pair

    async def main():
        request = b.irecv(bytearray(length) if has_buffer else None)
        task = asyncio.ensure_future(request)
        await asyncio.sleep(0.01)
        # These block the loop, so the task cannot see the message.
        a.send(b"x" * length, to_b)
        a.flush()
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()
        with pytest.raises(bml.CancelledError):
            request.wait()
        return (await b.irecv()).data

    assert asyncio.run(main()) == b"x" * length


def test_cancellations_at_random_moments_lose_and_reorder_nothing(pair):
    a, to_b, b, _ = pair
    dice, seen, cancelled = random.Random(1), [], 0

    async def main():
        nonlocal cancelled
        loop = asyncio.get_running_loop()
        for number in range(300):
            loop.call_later(dice.uniform(0, 0.001), a.send, b"", to_b, number)
            while len(seen) == number:
                try:
                    async with asyncio.timeout(dice.uniform(0, 0.001)):
                        seen.append((await b.irecv()).tag)
                except TimeoutError:
                    cancelled += 1

    asyncio.run(main())
    assert seen == list(range(300))
    assert cancelled > 0


def test_a_cancelled_send_goes_on(pair):
    a, to_b, b, _ = pair

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(a.isend(b"y" * LARGE, to_b), 0.01)
        return (await b.irecv()).data

    assert asyncio.run(main()) == b"y" * LARGE


def test_a_closed_loop_leaves_no_descriptor(job):
    async def main():
        asyncio.get_running_loop().call_later(0.001, job.send, b"", 0)
        await job.irecv()

    def descriptors_after(loops):
        for _ in range(loops):
            asyncio.run(main())
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    before = descriptors_after(1)
    assert descriptors_after(20) < before + 10


def test_a_task_that_is_cancelled_before_it_starts_leaves_the_message(pair):
    a, to_b, b, _ = pair

    async def main():
        task = asyncio.ensure_future(b.irecv())
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()
        later = asyncio.create_task(b.irecv())
        await asyncio.sleep(0.01)
        a.send(b"first", to_b)
        assert (await asyncio.wait_for(later, 60)).data == b"first"

    asyncio.run(main())
