"""Prints what calls cost, as lines for tests/bench/python.sh."""

import asyncio
import json
import timeit

import numpy as np

import bml

ROUNDS = 20_000
job, array = bml.Job(), np.zeros(1)
other = (job.rank + 1) % job.size


def report(metric, call, calls=ROUNDS, per_call=1):
    call()
    job.barrier()
    seconds = timeit.timeit(call, number=calls) / calls / per_call
    if job.rank == 0:
        print(json.dumps({"metric": metric, "bytes": array.nbytes, "value": seconds * 1e6}))


def round_trip():
    if job.rank == 0:
        job.send(array, other)
    job.recv(array, other, 0)
    if job.rank == 1:
        job.send(array, other)


async def round_trips():
    for _ in range(ROUNDS):
        if job.rank == 0:
            await job.isend(array, other)
        await job.irecv(array, other, 0)
        if job.rank == 1:
            await job.isend(array, other)


report("all_reduce_us", lambda: job.all_reduce(array))
report("iall_reduce_us", lambda: job.iall_reduce(array).wait())
if job.size == 2:
    report("latency_us", round_trip, per_call=2)
    report("asyncio_us", lambda: asyncio.run(round_trips()), 1, 2 * ROUNDS)
