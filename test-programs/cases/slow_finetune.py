# Answer: five causes, each on a line marked "cause". `fixed` removes them all.
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset
from transformers import LlamaConfig, LlamaForCausalLM

slow = "fixed" not in sys.argv
BATCH, LENGTH, WORDS, WIDTH, STEPS = 8, 512, 32000, 1024, 20


class Documents(Dataset):
    def __len__(self):
        return BATCH * STEPS

    def __getitem__(self, index):
        time.sleep(0.06 if slow else 0)  # cause: every second step waits for the loader
        return torch.randint(WORDS, (LENGTH,), generator=torch.Generator().manual_seed(index))


class Adapter(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.up, self.down = inner, nn.Linear(WIDTH, 8 * WIDTH), nn.Linear(8 * WIDTH, WIDTH)

    def forward(self, x):
        hidden = self.up(x)
        if slow:
            hidden = hidden.transpose(1, 2).contiguous().transpose(1, 2)  # cause: a needless copy
        return self.inner(x) + 0.1 * self.down(hidden)


class Segments(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.zeros(2, WIDTH))

    def forward(self, segment):
        if slow:
            return self.table[segment]  # cause: repeated indices make its backward kernel slow
        return nn.functional.one_hot(segment, 2).float() @ self.table


def log_norm(module, inputs, output):
    norm = (output[0] if isinstance(output, tuple) else output).detach().norm()
    norms.append(norm.item() if slow else norm)  # cause: a wait in every layer


norms = []
torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=WORDS,
    hidden_size=WIDTH,
    intermediate_size=2816,
    num_hidden_layers=8,
    num_attention_heads=16,
    use_cache=False,
)
with torch.device("cuda"):
    model, segments = LlamaForCausalLM(config), Segments()
    for layer in model.model.layers:
        layer.mlp = Adapter(layer.mlp)
        layer.register_forward_hook(log_norm)
teacher = torch.randn(BATCH, LENGTH, 4 * WIDTH, pin_memory=not slow)
optimizer = torch.optim.AdamW([*model.parameters(), *segments.parameters()], lr=1e-4)
scaler = torch.amp.GradScaler()
for ids in DataLoader(Documents(), batch_size=BATCH, num_workers=2, pin_memory=True):
    ids = ids.cuda(non_blocking=True)  # the loader's pause shows here
    target = teacher.to("cuda", non_blocking=True)  # cause: 64 MiB from pageable memory
    with torch.autocast("cuda", torch.float16):
        embedded = model.get_input_embeddings()(ids) + segments((ids > WORDS - 100).long())
        out = model(inputs_embeds=embedded, labels=ids)
        loss = out.loss + 1e-3 * (out.logits[..., : 4 * WIDTH] - target).pow(2).mean()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
print(loss.item())
