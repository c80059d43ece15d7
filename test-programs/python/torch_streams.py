"""usage: torch_streams.py NAME [fixed]. Mistakes with streams and graphs that only `check` under --ops can see.

The line marked with a program's name is the one that its finding names. With `fixed` each is healthy, and
`healthy` holds orderly programs that look like them.
"""

import sys

import torch
from torch import nn

FIXED = "fixed" in sys.argv
SIZE = 2048
main, side = torch.cuda.current_stream(), torch.cuda.Stream()


def square() -> torch.Tensor:
    return torch.randn(SIZE, SIZE, device="cuda")


def missing_wait() -> None:
    """A race: the side stream reads a product that the main stream may still be writing."""
    product = square() @ square()
    if FIXED:
        side.wait_stream(main)
    with torch.cuda.stream(side):
        product.sum()  # missing_wait
    torch.cuda.synchronize()


def prefetch() -> None:
    """A race: the main stream reads a batch that the side stream may still be copying."""
    host, weights = torch.randn(SIZE, SIZE).pin_memory(), square()
    for _ in range(4):
        with torch.cuda.stream(side):
            batch = host.to("cuda", non_blocking=True)
        if FIXED:
            main.wait_stream(side)
            batch.record_stream(main)
        torch.mm(batch, weights)  # prefetch
    torch.cuda.synchronize()


def rebound_input() -> None:
    """A freed tensor: the graph's input is replaced, where it should be overwritten."""
    weights, x = square(), square()
    torch.mm(x, weights)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = torch.mm(x, weights)  # rebound_input
    for _ in range(3):
        x = x.copy_(square()) if FIXED else square()
        graph.replay()
        y.sum().item()


def healthy() -> None:
    whole = square()
    streams = [torch.cuda.Stream() for _ in range(4)]
    for stream, part in zip(streams, whole.chunk(4), strict=True):
        stream.wait_stream(main)
        with torch.cuda.stream(stream):
            part.mul_(2)
    torch.cuda.synchronize()

    def network() -> nn.Module:
        return nn.Sequential(nn.Linear(SIZE, SIZE), nn.Dropout(), nn.GELU(), nn.Linear(SIZE, SIZE)).cuda()

    graphed = torch.cuda.make_graphed_callables(network(), (square(),))
    for net in (graphed, torch.compile(network(), mode="reduce-overhead")):
        optimizer = torch.optim.AdamW(net.parameters())
        for _ in range(6):
            optimizer.zero_grad()
            net(square()).square().mean().backward()
            optimizer.step()
    try:
        torch.empty(1 << 40, device="cuda")
    except torch.OutOfMemoryError:
        square().sum().item()


{it.__name__: it for it in (missing_wait, prefetch, rebound_input, healthy)}[sys.argv[1]]()
