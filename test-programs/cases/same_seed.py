# Answer: two runs part at the line marked with the argument given: mixup, reseed or atomics. With `fixed` they do not.
import os
import sys

import numpy
import torch

torch.manual_seed(0)
generator = numpy.random.default_rng(None if "mixup" in sys.argv else 0)
first, second = torch.nn.Linear(256, 256).cuda(), torch.nn.Linear(256, 256).cuda()
optimizer = torch.optim.AdamW([*first.parameters(), *second.parameters()], 1e-3)
x, bins = torch.randn(100_000, 256, device="cuda"), torch.randint(64, (100_000,), device="cuda")
if "reseed" in sys.argv:
    torch.cuda.manual_seed(os.getpid())
for _step in range(8):
    share = float(generator.beta(2, 2))
    mixed = share * x + (1 - share) * x.flip(0)  # mixup
    hidden = second(torch.nn.functional.dropout(first(mixed), 0.1))  # reseed
    if "atomics" in sys.argv:
        hidden = torch.zeros(64, 256, device="cuda").index_add_(0, bins, hidden)  # atomics
    hidden.pow(2).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
print(repr(first.weight.double().sum().item()))
