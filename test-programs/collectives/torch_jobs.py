"""Jobs for real NCCL ranks that share one GPU, under torchrun. The argument names one of the functions below.

A comment marks each line that an answer should name.
"""

import ctypes
import os
import signal
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
STEPS, BAD_STEP, DELAY_S = 8, 5, 0.05
# NCCL lets two ranks share a GPU if it takes them for two hosts.
os.environ.update(NCCL_HOSTID=f"host{RANK}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")


def is_odd(step: int) -> bool:
    return RANK == 1 and step == BAD_STEP


def sum_up(x: torch.Tensor) -> None:
    dist.all_reduce(x)  # sum
    x.fill_(1)[0].item()


def ddp(x: torch.Tensor) -> None:
    layers = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(4)), torch.nn.BatchNorm1d(512))
    model = torch.nn.parallel.DistributedDataParallel(layers.cuda(), bucket_cap_mb=1)
    for _ in range(STEPS):
        torch.autograd.backward(model(x[: 1 << 15].view(-1, 512)).sum())
    dist.barrier()


def pipeline(x: torch.Tensor) -> None:
    """The two stages launch different kernels."""
    for step in range(STEPS):
        part = x[: 1024 * (step + 1)]
        if RANK == 0:
            dist.send(part.sin(), 1)
            dist.recv(part, 1)
        else:
            dist.recv(part, 0)
            dist.send(part.softmax(0).cos(), 0)
        crossing = [dist.P2POp(dist.isend, x[:256], 1 - RANK), dist.P2POp(dist.irecv, x[256:512], 1 - RANK)]
        for work in dist.batch_isend_irecv(crossing):
            work.wait()


def every_kind(x: torch.Tensor) -> None:
    """Each of PyTorch's collectives, on communicators that are split from the first."""
    half, share = x.half(), len(x) // RANKS
    for group in (dist.new_group(), dist.split_group(split_ranks=[list(range(RANKS))])):
        dist.all_reduce(half, dist.ReduceOp.MAX, group=group)
        dist.all_reduce(x, dist._make_nccl_premul_sum(0.5), group=group)
        dist.reduce(x, 1, group=group)
        dist.broadcast(x.long(), 1, group=group)
        dist.all_gather_into_tensor(x, x[:share].clone(), group=group)
        dist.reduce_scatter_tensor(half[:share].clone(), half, dist.ReduceOp.AVG, group=group)
        dist.all_to_all_single(x, x.clone(), group=group)
        dist.gather(x[:64], [x[:64].clone() for _ in range(RANKS)] if RANK == 0 else None, 0, group=group)
    alone = [dist.new_group([rank]) for rank in range(RANKS)]
    dist.all_reduce(x, group=alone[RANK])


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_byte * 128),)


def by_ctypes(x: torch.Tensor) -> None:
    """As vLLM calls NCCL. Rank 1 takes no part in the shrink."""
    nccl, unique_id = ctypes.CDLL("libnccl.so.2"), UniqueId()
    world, split, shrunk = (ctypes.c_void_p() for _ in range(3))
    results = [nccl.ncclGetUniqueId(ctypes.byref(unique_id))]
    shared = [bytes(unique_id)]
    dist.broadcast_object_list(shared)
    results.append(nccl.ncclCommInitRank(ctypes.byref(world), RANKS, UniqueId.from_buffer_copy(shared[0]), RANK))
    results.append(nccl.ncclCommSplit(world, RANK // 2, -RANK, ctypes.byref(split), None))
    if RANK != 1:
        results.append(nccl.ncclCommShrink(world, ctypes.byref(ctypes.c_int(1)), 1, ctypes.byref(shrunk), None, 0))
    data, count, float32 = ctypes.c_void_p(x.data_ptr()), ctypes.c_size_t(256), 7
    for communicator in filter(None, (world, split, shrunk)):
        results.append(nccl.ncclAllReduce(data, data, count, float32, 0, communicator, None))
        results.append(nccl.ncclBcast(data, count, float32, 0, communicator, None))
    assert not any(results), results


def replay(x: torch.Tensor, count: int) -> None:
    sum_up(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(x.mul_(0.5))
        dist.all_reduce(x[:count])  # captured
    for _ in range(STEPS):
        graph.replay()
        sum_up(x)


def graph(x: torch.Tensor) -> None:
    replay(x, len(x))


def graph_size(x: torch.Tensor) -> None:
    replay(x, len(x) >> RANK)


def dtype(x: torch.Tensor) -> None:
    for step in range(STEPS):
        dist.all_reduce(x.bfloat16() if is_odd(step) else x.half())  # dtype


def killed(x: torch.Tensor) -> None:
    for step in range(STEPS):
        if is_odd(step):
            time.sleep(0.5)
            os.kill(os.getpid(), signal.SIGKILL)
        sum_up(x)


def stalls(x: torch.Tensor) -> None:
    for step in range(STEPS):
        if is_odd(step):
            time.sleep(600)
        sum_up(x)


def times_out(x: torch.Tensor) -> None:
    sum_up(x)
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=6))
    stalls(x)


def leaves(x: torch.Tensor) -> None:
    for _ in range(BAD_STEP if RANK == 1 else STEPS):
        sum_up(x)


def both_send(x: torch.Tensor) -> None:
    large = x.repeat(64)
    for step in range(STEPS):
        for call in (dist.send, dist.recv)[:: 1 if RANK == 0 or is_odd(step) else -1]:
            call(large, 1 - RANK)  # send
        x[0].item()


def spins(x: torch.Tensor) -> None:
    for step in range(STEPS):
        if is_odd(step):
            torch.cuda._sleep(1 << 42)  # spin
        sum_up(x)


def faults(x: torch.Tensor) -> None:
    for step in range(STEPS):
        x[torch.full((1,), 1 << 30 if is_odd(step) else 0, device="cuda")].item()  # fault
        sum_up(x)


def opposite(x: torch.Tensor) -> None:
    groups = [dist.new_group(), dist.new_group()]
    for step in range(STEPS):
        for group in groups[:: -1 if is_odd(step) else 1]:
            dist.all_reduce(x, group=group)  # order
        x.fill_(1)[0].item()


def straggles(x: torch.Tensor) -> None:
    for _ in range(3 * STEPS):
        time.sleep(DELAY_S * RANK)
        sum_up(x)


dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
globals()[sys.argv[1]](torch.ones(1 << 20, device="cuda"))
torch.cuda.synchronize()
dist.destroy_process_group()
