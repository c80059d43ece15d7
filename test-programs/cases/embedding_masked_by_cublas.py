# Answer: the token look-up (marked "cause") asserts on ids past the vocabulary; cuBLAS only meets the dead context
# later.
import sys

import torch

tokens = torch.nn.Embedding(5000, 256).cuda()
positions = torch.nn.Embedding(128, 256).cuda()
project = torch.nn.Linear(256, 256).cuda()
ids = torch.randint(5000 if "fixed" in sys.argv else 9000, (128,), device="cuda")
places = torch.arange(128, device="cuda") + 0
warm = positions(places) + positions(places)

hidden = tokens(ids)  # cause
hidden = hidden + positions(places)
print(project(hidden).sum().item())
