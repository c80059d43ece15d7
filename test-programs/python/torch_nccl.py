"""Healthy data-parallel training under torchrun: NCCL ranks that share one GPU, each with a DataLoader's workers."""

import os

import torch
import torch.distributed as dist

# NCCL lets two ranks share a GPU if it takes them for two hosts.
os.environ.update(NCCL_HOSTID=f"host{os.environ['RANK']}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
torch.manual_seed(dist.get_rank())
layers = torch.nn.Sequential(torch.nn.Embedding(100, 256), torch.nn.GELU(), torch.nn.Linear(256, 10))
model = torch.nn.parallel.DistributedDataParallel(layers.cuda())
optimizer = torch.optim.AdamW(model.parameters())
examples = torch.utils.data.TensorDataset(torch.randint(100, (400,)), torch.randint(10, (400,)))
for _ in range(2):
    for words, labels in torch.utils.data.DataLoader(examples, batch_size=64, num_workers=2, pin_memory=True):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(words.cuda(non_blocking=True)), labels.cuda(non_blocking=True))
        torch.autograd.backward(loss)
        optimizer.step()
dist.destroy_process_group()
