"""Makes new tensors begin as they do in a job that has run for a while."""

import torch


def litter() -> None:
    """Leaves bytes in the allocator's free blocks that are NaN as any type."""
    blocks = [torch.full((1 << size,), -1, dtype=torch.int32, device="cuda") for size in range(7, 22) for _ in range(3)]
    del blocks
