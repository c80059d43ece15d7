"""Indexes a tensor out of range, which trips an assert on the GPU some launches before the error is seen."""

import json
import sys

import torch


def forward(table: torch.Tensor, good: torch.Tensor, bad: torch.Tensor) -> float:
    rows = table[good].sin()
    print(json.dumps({"line": sys._getframe().f_lineno + 1}))
    rows = rows + table[bad]
    for _ in range(10):
        rows = rows.cos() + table[good]
    return rows.sum().item()


table = torch.randn(100, 64, device="cuda")
good = torch.arange(8, device="cuda")
bad = good + 95
# The first pass loads every kernel, which waits for the GPU.
forward(table, good, good)
torch.cuda._sleep(200_000_000)
forward(table, good, bad)
