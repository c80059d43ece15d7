"""usage: operators.py ALLOCATOR SCENARIO. PyTorch on the CPU, with allocator.cpp launching for each tensor."""

import contextlib
import ctypes
import json
import sys
import threading

import torch
from torch import nn
from torch._C._profiler import RecordScope, _EventType, _TensorMetadata
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

allocator = ctypes.CDLL(sys.argv[1])
allocator.peak_bytes.restype = ctypes.c_size_t
allocator.install()
torch.set_num_threads(1)
torch.manual_seed(0)


def say(**facts):
    print(json.dumps(facts), flush=True)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(8, 8))

    def forward(self, x):
        x = x @ self.weight  # MmBackward0
        x = torch.sigmoid(x)  # SigmoidBackward0
        return x.cumsum(0)  # CumsumBackward0


def train(backward=torch.Tensor.backward):
    model = nn.Sequential(nn.Linear(6, 8), Block(), nn.LayerNorm(8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for rows in (4, 5):
        loss = model(torch.randn(rows, 6)).pow(3).mean()
        backward(loss)
        optimizer.step()
        optimizer.zero_grad()
    say(loss=loss.item())


def on_another_thread():
    """As for a GPU, where the backward pass has a thread of its own."""

    def backward(loss):
        thread = threading.Thread(target=loss.backward)
        thread.start()
        thread.join()

    train(backward)


def checkpointed():
    checkpoint(Block(), torch.randn(4, 8, requires_grad=True), use_reentrant=False).sum().backward()


def profiled():
    """Says what torch.profiler saw around each allocation."""

    def visit(event, around):
        fields = event.extra_fields
        if event.tag == _EventType.Allocation and fields.alloc_size > 0:
            say(address=hex(fields.ptr), bytes=fields.alloc_size, ops=around)
        elif event.tag == _EventType.TorchOp and fields.scope in (RecordScope.FUNCTION, RecordScope.BACKWARD_FUNCTION):
            shapes = [it.sizes if isinstance(it, _TensorMetadata) else None for it in fields.inputs]
            around = [*around, {"name": event.name, "shapes": shapes if fields.scope == RecordScope.FUNCTION else []}]
        for child in event.children:
            visit(child, around)

    # The shim learns how tensors are laid out from the first one.
    torch.empty(3)
    with torch.profiler.profile(profile_memory=True, record_shapes=True) as profile:
        train()
    for root in sorted(profile.profiler.kineto_results.experimental_event_tree(), key=lambda it: it.start_time_ns):
        visit(root, [])


def tensors():
    kinds = [(torch.half, [8, 128]), (torch.bfloat16, [3]), (torch.int64, []), (torch.float, [2, 1, 2, 1, 2, 1, 3])]
    kept = [torch.empty(shape, dtype=dtype) for dtype, shape in kinds]
    kept.append(torch.empty_strided([4, 5], [1, 4], dtype=torch.float8_e4m3fn))
    for tensor in kept:
        say(address=hex(tensor.data_ptr()), dtype=str(tensor.dtype), shape=tensor.shape)
    kept[3].neg()
    with contextlib.suppress(RuntimeError):
        torch.empty(1 << 20, 1 << 10)
    del kept[0]
    torch.empty(7).neg()
    say(peak=allocator.peak_bytes())


def odd_tensors():
    """Inputs whose sizes PyTorch cannot give, or gives only by calling Python."""
    from torch._subclasses.fake_tensor import FakeTensorMode

    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
            return torch.ones(2)

    dense = torch.randn(4, 4)
    for _ in range(20):
        dense + dense
    results = [
        dense.to_sparse() @ dense,
        dense.to_sparse_csr().to_dense(),
        torch.nested.nested_tensor([dense, dense[:2]]).to_padded_tensor(0),
        nn.functional.layer_norm(dense, [4]),
        torch.quantize_per_tensor(dense, 0.1, 0, torch.qint8).dequantize(),
        torch.vmap(torch.dot)(dense, dense),
        torch.Tensor._make_wrapper_subclass(Wrapper, [3], dispatch_sizes_strides_policy="sizes").neg(),
        torch.compile(lambda x: x.sin() * 2, backend="aot_eager", dynamic=True)(dense),
    ]
    with FakeTensorMode():
        torch.empty(5, 5) @ torch.empty(5, 5)
    with contextlib.suppress(RuntimeError):
        dense @ torch.ones(3, 3)
    say(sums=[result.sum().item() for result in results])
    dense.tan()


def workers():
    say(total=sum(batch.sum().item() for batch in DataLoader(range(40), batch_size=4, num_workers=2)))
    torch.ones(3).tan()


globals()[sys.argv[2]]()
