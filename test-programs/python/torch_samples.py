"""usage: torch_samples.py SAMPLER SECONDS

Samples launch-bound training and decoding with bench/sampler.c, and says where in the shim the samples fell.
"""

import ctypes
import json
import sys
import time
from collections import Counter
from pathlib import Path

import torch
import workloads

MOST_SAMPLES = 1 << 20
INTERVAL_NS = 197_000

sampler, seconds = ctypes.CDLL(sys.argv[1]), float(sys.argv[2])
addresses = (ctypes.c_size_t * MOST_SAMPLES)()
mappings = [line.split()[0] for line in Path("/proc/self/maps").read_text().splitlines() if "cudatrace-shim" in line]
shim = range(int(mappings[0].split("-")[0], 16), int(mappings[-1].split("-")[1], 16))
# The backward pass then runs on the thread that is sampled.
torch.autograd.set_multithreading_enabled(False)

for name, step in (("training", workloads.llama()), ("decoding", workloads.generation())):
    for _ in range(10):
        step()
    if sampler.start_sampling(addresses, ctypes.c_size_t(MOST_SAMPLES), ctypes.c_long(INTERVAL_NS)):
        sys.exit("no timer could be started")
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        step()
    samples = addresses[: sampler.stop_sampling()]
    offsets = Counter(hex(address - shim.start) for address in samples if address in shim)
    print(json.dumps({"work": name, "samples": len(samples), "in_shim": offsets.total(), "offsets": offsets}))
