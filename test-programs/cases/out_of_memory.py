# Answer: the memory is held by activations made at the line marked "cause", and grows by the same amount each step.
# The allocator's own cap refuses it, so no CUDA call fails.
import sys

import torch
from torch import nn

torch.cuda.set_per_process_memory_fraction(0.1)
net = (
    nn.Sequential(*[nn.Sequential(nn.Linear(2048, 8192), nn.GELU(), nn.Linear(8192, 2048)) for _ in range(4)])
    .cuda()
    .bfloat16()
)
optimizer, history = torch.optim.AdamW(net.parameters()), []
for _step in range(40):
    x = torch.randn(4096, 2048, device="cuda", dtype=torch.bfloat16)
    net(x).float().pow(2).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    with torch.set_grad_enabled("fixed" not in sys.argv):
        history.append(net(x).float().pow(2).mean())  # cause
