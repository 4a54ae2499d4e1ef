"""One rank of tests/bench/torch.sh, which prints its figures as JSON lines.

    torch_speed.py all_reduce|step ROUNDS BACKEND...

The backends take turns within the one process, on a group each.
"""

import json
import os
import sys
import time
from statistics import median

import torch
import torch.distributed as dist
from torch import nn

MODE, ROUNDS, *BACKENDS = sys.argv[1:]


def timed(action, times):
    """The median, after a quarter as many to warm up."""
    seconds = []
    for _ in range(times + times // 4):
        start = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - start)
    return median(seconds[-times:])


def all_reduces(group):
    def measure():
        for nbytes, times in ((8, 400), (1 << 16, 200), (1 << 24, 8)):
            tensor = torch.zeros(nbytes // 4)
            seconds = timed(lambda tensor=tensor: dist.all_reduce(tensor, group=group), times)
            yield {"metric": "all_reduce_us", "bytes": nbytes, "value": seconds * 1e6}

    return measure


def steps(group):
    # Gloo gives each bucket to one rail, so equal buckets in an even number suit it best.
    layers = nn.Sequential(*(nn.Linear(1024, 1024, bias=False) for _ in range(4)))
    model = nn.parallel.DistributedDataParallel(layers, process_group=group, bucket_cap_mb=4)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)

    def step():
        optimiser.zero_grad()
        model(torch.randn(16, 1024)).square().mean().backward()
        optimiser.step()

    def measure():
        yield {"metric": "step_ms", "bytes": 1 << 24, "value": timed(step, 8) * 1e3}

    timed(step, 3)
    return measure


dist.init_process_group(BACKENDS[0])
prepare = {"all_reduce": all_reduces, "step": steps}[MODE]
turns = [(who, prepare(dist.new_group(backend=who))) for who in BACKENDS]
print("FLOWING", file=sys.stderr, flush=True)
while os.path.exists("hold"):
    time.sleep(0.01)
for number in range(int(ROUNDS)):
    for who, measure in turns:
        for figure in measure():
            print(json.dumps(figure | {"who": who, "round": number}))
    turns.append(turns.pop(0))
dist.barrier()
dist.destroy_process_group()
