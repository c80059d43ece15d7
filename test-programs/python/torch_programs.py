"""usage: torch_programs.py NAME. Small PyTorch programs, each printing results that never vary."""

import contextlib
import json
import sys

import torch
import workloads
from workloads import DEVICE


def result(value: torch.Tensor) -> None:
    print(json.dumps({"result": value.double().sum().item()}))


def libraries() -> None:
    """Kernels of cuBLAS, cuFFT, cuSOLVER, cuSPARSE and fused attention."""
    torch.manual_seed(0)
    square = torch.randn(256, 256, device=DEVICE)
    heads = torch.randn(2, 4, 128, 64, device=DEVICE, dtype=torch.bfloat16)
    result(square @ square)
    result(square.bfloat16() @ square.bfloat16())
    result(torch.nn.functional.scaled_dot_product_attention(heads, heads, heads))
    result(torch.fft.rfft2(square).real)
    result(torch.linalg.cholesky(square @ square.T + 256 * torch.eye(256, device=DEVICE)))
    # Whole numbers, since cuSPARSE adds in no fixed order.
    result((square > 1).float().to_sparse_csr() @ square.round())


def compiled(mode: str = "default") -> None:
    # Whole numbers, so that the result does not depend on what the autotuner picks.
    @torch.compile(mode=mode)
    def mix(x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        y = (x @ weights + 1) % 7
        return (y + y.sum(dim=1, keepdim=True)) % 5

    torch.manual_seed(0)
    x, weights = torch.randint(5, (2, 256, 256), device=DEVICE).float()
    for _ in range(6):
        x = mix(x, weights).clone()
        result(x)


def graph() -> None:
    step = workloads.replay()
    for _ in range(3):
        result(step())


def profiler() -> None:
    """Ten cosines, fifty sines under torch.profiler, ten more cosines."""
    x = torch.ones(1024, device=DEVICE)
    for _ in range(10):
        x.cos_()
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(50):
            x.sin_()
        torch.cuda.synchronize()
    for _ in range(10):
        x.cos_()
    result(x)
    print(json.dumps({"profiled": sum("sin_kernel" in event.name for event in profile.events())}))


def ranges() -> None:
    """Three sines in an NVTX range, one of them in an inner one; five cosines with the profiler on."""
    x = torch.ones(1 << 18).to(DEVICE)
    x.neg_()
    with torch.cuda.nvtx.range("outer"):
        x.sin_()
        with torch.cuda.nvtx.range("inner"):
            x.sin_()
        x.sin_()
    x.neg_()
    torch.cuda.profiler.start()
    for _ in range(5):
        x.cos_()
    torch.cuda.profiler.stop()
    x.neg_()
    torch.cuda.synchronize()
    result(x.cpu())


def copies() -> None:
    """Each kind of copy, on two streams and beside a graph's. With --profiler it says how long each took."""
    pinned, pageable = torch.ones(1 << 24, pin_memory=True), torch.ones(1 << 20)
    x, y, side = pinned.to(DEVICE), pinned.to(DEVICE), torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y.copy_(x)
    graph.replay()
    torch.cuda.synchronize()
    tool = torch.profiler.profile() if "--profiler" in sys.argv else contextlib.nullcontext()
    with tool as profile, torch.cuda.nvtx.range("measured"):
        for stream in [side, torch.cuda.current_stream()] * 5:
            with torch.cuda.stream(stream):
                x.copy_(pinned, non_blocking=True)
                y.copy_(x)
                pinned.copy_(y, non_blocking=True)
                pageable.to(DEVICE)
                # A large sum begins with a memset.
                y.sum().item()
    moves = [it for it in profile.events() if it.name.startswith(("Memcpy", "Memset"))] if profile else []
    moves.sort(key=lambda it: it.time_range.start)
    print(json.dumps({"copies": [round(it.time_range.elapsed_us() * 1000) for it in moves]}))


PROGRAMS = {
    "libraries": libraries,
    "compile": compiled,
    "reduce-overhead": lambda: compiled("reduce-overhead"),
    "graph": graph,
    "profiler": profiler,
    "ranges": ranges,
    "copies": copies,
}
PROGRAMS[sys.argv[1]]()
