"""CuPy's own kernels, one that NVRTC compiles from source here, and cuBLAS."""

import json

import cupy

SOURCE = """
extern "C" __global__ void shift(float *x, float amount, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] += amount;
}
"""

x = (cupy.arange(128 * 128, dtype=cupy.float32) % 5).reshape(128, 128)
cupy.RawKernel(SOURCE, "shift")((64,), (256,), (x, cupy.float32(2), cupy.int32(x.size)))
for value in (x, (x @ x) % 7, x.max(axis=0)):
    print(json.dumps({"result": float(value.sum())}))
