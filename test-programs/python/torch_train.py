"""A deterministic ResNet-18 training run that prints each step's loss."""

import argparse
import json
import os

import torch
import workloads

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--precision", choices=workloads.PRECISIONS, default="fp32")
parser.add_argument("--batch-size", type=int, default=32)
parser.add_argument("--steps", type=int, default=3)
options = parser.parse_args()

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.use_deterministic_algorithms(True, warn_only=True)
step = workloads.training(options.batch_size, options.precision)
for _ in range(options.steps):
    print(json.dumps({"result": step().item()}))
