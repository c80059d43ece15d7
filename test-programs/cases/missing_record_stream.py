# Answer: the fill (marked "cause") reuses the memory of weights while the side stream still copies it; record_stream
# is missing.
import sys

import torch

size = 64 << 20
saved = torch.empty(size, pin_memory=True)
side = torch.cuda.Stream()
for _step in range(3):
    weights = torch.ones(size, device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        saved.copy_(weights, non_blocking=True)
    if "fixed" in sys.argv:
        weights.record_stream(side)
    del weights
    scratch = torch.full((size,), float("nan"), device="cuda")  # cause
    torch.cuda.synchronize()
    del scratch
spoiled = int(saved.isnan().sum())
print(spoiled, "saved weights are NaN")
sys.exit(spoiled != 0)
