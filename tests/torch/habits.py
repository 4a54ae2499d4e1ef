"""What training scripts do around their steps. It asks for gloo, and never destroys its group."""

import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.utils.data import DataLoader, DistributedSampler


def expect_agreement(model):
    mine = torch.cat([weights.detach().flatten() for weights in model.parameters()])
    dist.all_gather(everyone := [torch.empty_like(mine) for _ in range(size)], mine)
    assert all(torch.equal(mine, theirs) for theirs in everyone)
    return mine


def train(model):
    before = expect_agreement(model)
    optimiser = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.01)
    samples = torch.arange(64.0 * 32).view(64, 32).sin()
    sampler = DistributedSampler(samples)
    for batch in DataLoader(
        samples, 8, sampler=sampler, num_workers=1, multiprocessing_context="fork"
    ):
        optimiser.zero_grad()
        model(batch).square().mean().backward()
        optimiser.step()
    assert not torch.equal(expect_agreement(model), before)


def new_model():
    return nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32)))


dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()

model = new_model()
# This hook waits for collectives inside the callbacks of others.
state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
train(model)

checkpoint.async_save(model.state_dict(), checkpoint_id="saved").result()
restored = new_model()
checkpoint.load(restored.state_dict(), checkpoint_id="saved")
assert torch.equal(expect_agreement(restored), expect_agreement(model))


@torch.compile(backend="aot_eager", fullgraph=True)
def count_twice(tensor):
    dist.all_reduce(tensor)
    return 2 * tensor


assert count_twice(torch.ones(1)).item() == 2 * size

# The program ends with a future and a receive still open.
unread = dist.irecv(torch.zeros(1), (rank + 1) % size)
future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
future.wait()
sys.stdout.write("done\n")
