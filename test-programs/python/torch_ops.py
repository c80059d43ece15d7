"""usage: torch_ops.py WORKLOAD [--profiler]

Three training steps in the NVTX range "measured", after three to warm up. It says the peak of its tensors and,
with --profiler, the GPU time of each operator's own kernels.
"""

import contextlib
import json
import sys
from collections import Counter

import torch
import workloads

step = {"resnet": lambda: workloads.training(128), "llama": lambda: workloads.llama(1024, 512)}[sys.argv[1]]()
for _ in range(3):
    step()
torch.cuda.synchronize()
tool = torch.profiler.profile() if "--profiler" in sys.argv else contextlib.nullcontext()
with tool as profile, torch.cuda.nvtx.range("measured"):
    for _ in range(3):
        step()
    torch.cuda.synchronize()
nanoseconds = Counter()
for event in profile.events() if profile else []:
    kernels = [kernel for kernel in event.kernels if not kernel.name.startswith(("Memcpy", "Memset"))]
    nanoseconds[event.name] += round(sum(kernel.duration for kernel in kernels) * 1000)
print(json.dumps({"peak": torch.cuda.max_memory_allocated(), "operators": +nanoseconds}))
