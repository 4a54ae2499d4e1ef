"""Checks all-reduces until both ranks have seen a rail die, and prints what carried the next."""

import itertools
import json
import pathlib

import numpy as np

import bml

with bml.Job() as job:
    for step in itertools.count():
        array = np.arange(10 ** (step % 7), dtype="float64") + job.rank
        job.iall_reduce(array).wait() if step % 2 else job.all_reduce(array)
        assert np.array_equal(array, 2 * np.arange(len(array)) + 1), step
        status = job.status(1 - job.rank)
        if step == 14:
            pathlib.Path(f"started{job.rank}").touch()
        is_down = any((it.local, it.state) == ("tcp:rail0", "down") for it in status.rails)
        enough = np.array([step % 7 == 6 and is_down and pathlib.Path("cut").exists()])
        job.all_reduce(enough, "min")
        if enough[0]:
            break

    before = {rail.local: rail.bytes_sent for rail in job.status(1 - job.rank).rails}
    job.all_reduce(array)
    job.flush()
    rails = job.status(1 - job.rank).rails
    sent = {it.local: it.bytes_sent - before[it.local] for it in rails}
    lost = [it.from_rail for it in job.events() if it.kind in ("failover", "rail_down")]
    print(json.dumps({"lost": lost, "sent": sent}))
    job.barrier()
