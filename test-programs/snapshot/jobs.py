"""usage: jobs.py JOB. Real jobs for `--snapshot each`. Each prints its exact results."""

import hashlib
import json
import sys
from collections.abc import Callable
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).parents[1] / "python"))
import workloads


def trained(step: workloads.Step) -> list[torch.Tensor]:
    return [step() for _ in range(2)]


def compiled(mode: str, steps: int) -> list[torch.Tensor]:
    layers = [torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.LayerNorm(512), torch.nn.Linear(512, 10)]
    model = torch.nn.Sequential(*layers).cuda()
    loss_of = torch.compile(lambda x, y: torch.nn.functional.cross_entropy(model(x), y), mode=mode)
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = loss_of(torch.randn(64, 256, device="cuda"), torch.randint(10, (64,), device="cuda"))
        loss.backward()
        optimizer.step()
        losses.append(loss.detach().clone())
    return losses


JOBS: dict[str, Callable[[], list[torch.Tensor]]] = {
    "resnet": lambda: trained(workloads.training(8, "fp16")),
    "llama": lambda: trained(workloads.llama()),
    "compiled": lambda: compiled("default", 2),
    "replayed": lambda: compiled("reduce-overhead", 5),
}
torch.manual_seed(0)
torch.backends.cudnn.deterministic = True
for result in JOBS[sys.argv[1]]():
    print(json.dumps({"result": hashlib.sha256(result.detach().float().cpu().numpy().tobytes()).hexdigest()}))
