"""Imports PyTorch, takes one training step, and prints the monotonic clock and its peak memory."""

import json
import time
from pathlib import Path

import workloads

workloads.training()().item()
done = time.monotonic()
peak_kib = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
print(json.dumps({"done": done, "peak_bytes": peak_kib * 1024}))
