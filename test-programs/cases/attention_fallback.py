# Answer: with enable_gqa in float32, attention (marked "cause") leaves the fused kernel for plain matmuls and a
# softmax.
import sys
import time

import torch
from torch.nn.functional import scaled_dot_product_attention as attend

grouped = "fixed" not in sys.argv
q = torch.randn(2, 16, 2048, 64, device="cuda")
kv = torch.randn(2, 8, 2048, 64, device="cuda")
weight = torch.randn(64, 64, device="cuda")
for _step in range(12):
    start = time.perf_counter()
    k = v = kv if grouped else kv.repeat_interleave(2, dim=1)
    out = attend(q @ weight, k, v, enable_gqa=grouped)  # cause
    out.sum().item()
print(f"{(time.perf_counter() - start) * 1000:.1f} ms a step")
