"""usage: healthy.py JOB. Healthy jobs that hold Inf, stale NaN or passing NaN. Each prints its exact results."""

import hashlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from litter import litter
from torch import nn

sys.path.append(str(Path(__file__).parents[1] / "python"))
import workloads

Results = Iterator[torch.Tensor]


def masks() -> Results:
    layer = nn.TransformerEncoderLayer(128, 4, 256, dropout=0.1, batch_first=True).cuda()
    causal = nn.Transformer.generate_square_subsequent_mask(33, device="cuda")
    optimizer = torch.optim.AdamW(layer.parameters())
    for _ in range(4):
        litter()
        with torch.autocast("cuda", torch.half), nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            x = layer(torch.randn(4, 33, 128, device="cuda"), causal)
            loss = ((x @ x.mT + causal).softmax(-1) @ x).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield loss


def scaler() -> Results:
    model = nn.Sequential(nn.Linear(128, 256), nn.GELU(), nn.LayerNorm(256), nn.Linear(256, 10)).cuda()
    optimizer, scaling = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler(init_scale=2.0**28)
    for _ in range(14):
        with torch.autocast("cuda", torch.half):
            loss = model(torch.randn(64, 128, device="cuda")).square().mean()
        scaling.scale(loss).backward()
        scaling.unscale_(optimizer)
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaling.step(optimizer)
        scaling.update()
        optimizer.zero_grad()
        yield torch.stack([loss, norm])
    assert scaling.get_scale() < 2.0**27, "no step was skipped"


def empty() -> Results:
    for rows in (3, 17, 100):
        litter()
        out = torch.empty(128, 256, dtype=torch.half, device="cuda")
        out[:rows] = torch.randn(rows, 256, device="cuda")
        out[:rows].mul_(2)
        padded = torch.cat([out, out]).float()
        yield padded[:rows].sum()
        x = torch.randn(rows, 64, device="cuda")
        yield torch.where(x > 0, x.log(), 0).sum()


def deterministic() -> Results:
    """PyTorch then fills each `torch.empty` with NaN."""
    torch.use_deterministic_algorithms(mode=True)
    yield from empty()
    yield from kv_cache()


def kv_cache() -> Results:
    """The first tokens are decoded at once, and the rest by replays of a graph."""
    litter()
    project = nn.Linear(64, 192, dtype=torch.half, device="cuda").requires_grad_(requires_grad=False)
    keys, values = (torch.empty(2, 4, 256, 64, dtype=torch.half, device="cuda") for _ in range(2))
    x = torch.randn(2, 4, 1, 64, dtype=torch.half, device="cuda")

    def decode(length: int) -> None:
        query, keys[:, :, length - 1 : length], values[:, :, length - 1 : length] = project(x).chunk(3, -1)
        x.copy_(nn.functional.scaled_dot_product_attention(query, keys[:, :, :length], values[:, :, :length]))

    for length in range(1, 9):
        decode(length)
        yield x
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        decode(9)
        decode(10)
    for _ in range(3):
        graph.replay()
        torch.cuda.empty_cache()
        yield x


def steps(step: workloads.Step) -> Results:
    torch.backends.cudnn.deterministic = True
    return (step() for _ in range(3))


JOBS = {
    "masks": masks,
    "scaler": scaler,
    "empty": empty,
    "deterministic": deterministic,
    "kv-cache": kv_cache,
    "resnet": lambda: steps(workloads.training(8, "fp16")),
    "llama": lambda: steps(workloads.llama()),
    "generation": lambda: steps(workloads.generation(3)),
}

torch.manual_seed(0)
for result in JOBS[sys.argv[1]]():
    raw = result.detach().cpu().reshape(-1).view(torch.uint8).numpy().tobytes()
    print(json.dumps({"result": hashlib.sha256(raw).hexdigest()}))
