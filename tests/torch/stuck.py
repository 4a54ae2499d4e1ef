"""Rank 1 is late for an all-reduce, until the file `hold` has gone. Nothing here names bml."""

import os
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
dist.barrier()
while dist.get_rank() == 1 and os.path.exists("hold"):
    time.sleep(0.02)
values = torch.ones(1000)
dist.all_reduce(values)
assert (values == 2).all()
dist.destroy_process_group()
