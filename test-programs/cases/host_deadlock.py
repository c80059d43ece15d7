# Under torchrun, two ranks. Answer: in step 9 only rank 1 enters the gloo all_reduce marked "cause"; both then wait on
# the host.
import datetime
import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=70))
torch.manual_seed(0)
net = torch.nn.parallel.DistributedDataParallel(
    torch.nn.Sequential(*[torch.nn.Linear(512, 512) for _ in range(4)]).cuda()
)
optimizer, side = torch.optim.AdamW(net.parameters()), dist.new_group(backend="gloo")
for step in range(20):
    loss = net(torch.randn(64, 512, device="cuda")).pow(2).mean()
    if step == 9 and (dist.get_rank() == 1 or "fixed" in sys.argv):
        dist.all_reduce(loss.detach().abs().max(), group=side)  # cause
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(dist.get_rank(), step, loss.item(), flush=True)
