"""usage: torch_turns.py [--profiler [--with-stack] | --anomaly] WORKLOAD... REQUESTS REPLIES

Runs workloads in turns, so that processes under different tools can be compared without sharing
the GPU. For each line "WORKLOAD COUNT" on the first pipe it does COUNT steps and writes the
seconds that they took to the second. A count of 0 ends it.
"""

import argparse
import contextlib
import functools
import time

import torch
import workloads

MAKERS = {
    "training": workloads.training,
    "llama": workloads.llama,
    "large-training": lambda: workloads.training(batch_size=128),
    "large-llama": lambda: workloads.llama(width=2048, length=512),
    "generation": workloads.generation,
    "replay": workloads.replay,
    "long-replay": lambda: workloads.replay(rows=8192),
}

parser = argparse.ArgumentParser()
parser.add_argument("--profiler", action="store_true")
parser.add_argument("--with-stack", action="store_true")
parser.add_argument("--anomaly", action="store_true")
parser.add_argument("workloads", nargs="+", choices=MAKERS)
parser.add_argument("requests")
parser.add_argument("replies")
options = parser.parse_args()

steps = {name: MAKERS[name]() for name in options.workloads}
torch.autograd.set_detect_anomaly(options.anomaly)
profile = functools.partial(torch.profiler.profile, with_stack=options.with_stack)
tool = profile if options.profiler else contextlib.nullcontext
with open(options.requests) as requests, open(options.replies, "w", buffering=1) as replies:
    for request in requests:
        name, count = request.split()
        if count == "0":
            break
        with tool():
            # Untimed: the caches and the GPU were another process's a moment ago.
            steps[name]()
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(int(count)):
                steps[name]()
            torch.cuda.synchronize()
            taken = time.perf_counter() - start
        print(taken, file=replies)
