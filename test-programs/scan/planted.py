"""Tensors of each floating-point type and of odd lengths, with what PyTorch itself counts in them.

Each is random bytes with NaN and Inf planted at both ends. It is copied to the GPU, given to a kernel, and
copied back from its second element on, which is not aligned.
"""

import json

import torch

NAMES = ["half", "bfloat16", "float", "double", "complex64"]
NAMES += ["float8_e5m2", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz", "float8_e8m0fnu"]
LENGTHS = [1, 3, 7, 17, 1023, 4097, 65_537, 5_000_011]


def counts(values: torch.Tensor) -> dict[str, int]:
    parts = torch.view_as_real(values) if values.is_complex() else values.double()
    return {"nan": int(parts.isnan().sum()), "inf": int(parts.isinf().sum())}


torch.manual_seed(0)
kept = []
for name in NAMES:
    dtype = getattr(torch, name)
    for length in LENGTHS:
        values = torch.randint(256, (length * dtype.itemsize,), dtype=torch.uint8).view(dtype)
        values[::5] = torch.tensor(float("-inf")).to(dtype)
        values[-1] = torch.tensor(float("nan")).to(dtype)
        kept.append(values.cuda())
        kept[-1].view(torch.uint8).max()
        kept[-1][1:].cpu()
        facts = {"dtype": name, "whole": counts(values), "rest": counts(values[1:]), "length": length}
        print(json.dumps({"planted": hex(kept[-1].data_ptr()), "step": dtype.itemsize, **facts}))

# A bare storage has no type.
for length in (512, 4096, 1 << 21):
    values = torch.randint(256, (length,), dtype=torch.uint8)
    values.view(torch.double)[::7], values.view(torch.float)[::11] = float("inf"), float("inf")
    storage = torch.UntypedStorage(length, device="cuda")
    kept.append(torch.empty(0, dtype=torch.uint8, device="cuda").set_(storage).copy_(values))
    kept[-1].add_(0)
    readings = {name: counts(values.view(getattr(torch, name))) for name in NAMES[:4]}
    print(json.dumps({"untyped": hex(kept[-1].data_ptr()), "as": readings}))
torch.cuda.synchronize()
