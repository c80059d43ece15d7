# Answer: indexing by a mask (marked "cause") waits for the stream while it is being captured, which ends the capture.
import sys

import torch

counts = torch.tensor([4.0, 0.0, 7.0, 2.0], device="cuda")
x = torch.ones(1024, device="cuda")


def step():
    present = counts > 0
    kept = counts * present if "fixed" in sys.argv else counts[present]  # cause
    return x / kept.sum()


step()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = step()
graph.replay()
print(y.sum().item())
