# Answer: rotate (marked "cause") is compiled and loaded again in every step, because the length is a compile-time
# constant.
import os
import sys
import tempfile
import time

import torch
import triton
import triton.language as tl


@triton.jit
def rotate(x, length, WIDTH: tl.constexpr):
    row = tl.program_id(0)
    cells = x + row * WIDTH + tl.arange(0, WIDTH)
    tl.store(cells, tl.load(cells) * tl.cos((row % length).to(tl.float32)))


with tempfile.TemporaryDirectory() as os.environ["TRITON_CACHE_DIR"]:
    weight = torch.randn(1024, 1024, device="cuda")
    for length in range(501, 533, 2):
        start = time.perf_counter()
        x = torch.randn(8 * length, 1024, device="cuda") @ weight
        rotate[(8 * length,)](x, length if "fixed" in sys.argv else tl.constexpr(length), WIDTH=1024)  # cause
        (x.relu() @ weight).sum().item()
        print(f"{(time.perf_counter() - start) * 1000:.1f} ms")
