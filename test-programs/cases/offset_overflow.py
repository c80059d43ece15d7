# Answer: the third copy_rows launch (marked "cause") faults: row * WIDTH passes 2^31 in int32, in a table (argument 0)
# over 2 GiB.
import sys

import torch
import triton
import triton.language as tl


@triton.jit
def copy_rows(table, rows, out, WIDTH: tl.constexpr):
    slot = tl.program_id(0)
    columns = tl.arange(0, WIDTH)
    values = tl.load(table + tl.load(rows + slot) * WIDTH + columns)
    tl.store(out + slot * WIDTH + columns, values)


index_type = torch.int64 if "fixed" in sys.argv else torch.int32
out = torch.empty(64, 4096, dtype=torch.int8, device="cuda")
total = torch.zeros((), device="cuda")
table = torch.ones(540_000, 4096, dtype=torch.int8, device="cuda")
for first in (0, 200_000, 530_000, 1000):
    rows = torch.arange(first, first + 64, dtype=index_type, device="cuda")
    copy_rows[(64,)](table, rows, out, WIDTH=4096)  # cause
    total += out.float().mean()
print(total.item())
