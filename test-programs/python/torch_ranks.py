"""Data-parallel training under torchrun, with every rank on one GPU. One rank can be told to leave the others.

NCCL refuses two ranks on a device, so gloo carries the gradients. Gloo waits on the host; a spinning kernel and a
synchronize stand for the NCCL kernel that would wait on the GPU.
"""

import argparse
import json
import os
import time

import torch
import torch.distributed as dist

STEPS = 6
STRAY_STEP = 4
SPIN_CYCLES = 30_000_000_000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--stray", type=int, help="the rank that takes a branch of its own and never joins the collective")
options = parser.parse_args()


def say(**facts: object) -> None:
    """One write, so that the ranks' lines do not mix."""
    os.write(1, f"{json.dumps(facts)}\n".encode())


dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
layers = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.Dropout(), torch.nn.Linear(512, 10))
model = torch.nn.parallel.DistributedDataParallel(layers.cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for step in range(STEPS):
    optimizer.zero_grad()
    loss = model(torch.randn(64, 256, device="cuda")).square().mean()
    loss.backward()
    optimizer.step()
    if options.stray is not None and step == STRAY_STEP:
        if rank == options.stray:
            torch.erfinv(loss.detach()).item()
            say(stuck=os.getpid())
            time.sleep(60)
        else:
            # Late enough that no spinning kernel holds up a rank that is still at work.
            time.sleep(1)
            torch.cuda._sleep(SPIN_CYCLES)
            say(stuck=os.getpid())
            torch.cuda.synchronize()
dist.destroy_process_group()
