// See separate.cu.
#include "witness.cuh"

__device__ float twice(float value) { return 2 * value; }

static __global__ void local(float *y, double amount, int index) { y[index] += twice(amount); }

void launch_other(float *y) { launch("local(float*, double, int)", local, {1, 1}, y, 2.5, 7); }
