# Answer: the sixth scale_rows launch (marked "cause") faults: argument 4, out_stride, is 2,097,152 where the five
# before had 1,024.
import sys

import torch
import triton
import triton.language as tl


@triton.jit
def scale_rows(x, out, columns, x_stride, out_stride, alpha, BLOCK: tl.constexpr):
    row, at = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    tl.store(
        out + row * out_stride + at, alpha * tl.load(x + row * x_stride + at, mask=at < columns), mask=at < columns
    )


torch.set_grad_enabled(False)
net = torch.nn.Sequential(*[torch.nn.Linear(1024, 1024) for _ in range(8)]).cuda()
for step in range(8):
    x = net(torch.randn(512, 1024, device="cuda"))
    y, stride = torch.empty_like(x), 4 * x.numel() if step == 5 and "fixed" not in sys.argv else 1024
    scale_rows[(512,)](x, y, 1024, 1024, stride, 0.5, BLOCK=1024)  # cause
    print(step, net(y).relu().softmax(-1).sum().item(), flush=True)
