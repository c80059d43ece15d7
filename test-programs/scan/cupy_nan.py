# Answer: the exponential (marked "source") overflows, and the division (marked "cause") makes NaN of it.
import sys

import cupy

x = cupy.linspace(0, 10 if "fixed" in sys.argv else 100, 1001, dtype=cupy.float32)
weights = cupy.exp(x)  # source
shares = weights / (weights + 1)  # cause
print(float(shares.sum()))
