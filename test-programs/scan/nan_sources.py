# Answer: NaN first appears at the line marked with the argument given, in step 5. With `fixed` too, it does not.
import os
import signal
import sys

import torch
from torch import nn

WAY, IS_FIXED = sys.argv[1], "fixed" in sys.argv


def smooth(x: torch.Tensor, floor: torch.Tensor) -> torch.Tensor:
    return (x.abs() + floor).log().tanh()


torch.manual_seed(0)
first, second = nn.Linear(128, 128).cuda(), nn.Linear(128, 128).cuda()
optimizer = torch.optim.SGD([*first.parameters(), *second.parameters()], 1e-3)
compiled = torch.compile(lambda x, floor: second(smooth(first(x), floor)), mode="reduce-overhead")  # compiled
for step in range(8):
    is_bad = step == 5 and not IS_FIXED
    batch = torch.randn(64, 128)
    batch[3, :2] = float("nan") if is_bad and WAY == "host" else 1.0
    x = batch.cuda()  # host
    if WAY == "compiled":
        y = compiled(x, torch.full((), -0.5 if is_bad else 0.5, device="cuda"))
    else:
        y = second(first(x).tanh())
    if WAY == "backward":
        # The root of 0 is finite, and its slope is not.
        y = (y * torch.full((), 0.0 if is_bad else 1.0, device="cuda")).square().sum(1)  # backward
        y = y.sqrt()  # slope
    if WAY == "masked":
        visible = torch.arange(128, device="cuda") < (0 if is_bad else 100)
        y = y.masked_fill(~visible, float("-inf"))  # mask
        y = y.softmax(1)  # masked
    if WAY == "killed":
        y = (y.abs() + (-1.0 if is_bad else 1.0)).sqrt()  # killed
    loss = y.mean()
    if WAY == "killed" and loss.isnan().item():
        os.kill(os.getpid(), signal.SIGKILL)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(first.weight.sum().item())
