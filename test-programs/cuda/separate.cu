// With separate_other.cu: separate compilation, where one linked image serves every object.
#include "witness.cuh"

extern __device__ float twice(float value);
void launch_other(float *y);

__global__ void apply(float *y, int n) {
    if (threadIdx.x < n) y[threadIdx.x] = twice(y[threadIdx.x]);
}

// nvcc gives the symbols of these two a prefix that changes from build to build.
static __global__ void local(float *y, float amount) { *y += amount; }
namespace {
__global__ void hidden(float *y) { *y = twice(*y); }
} // namespace

int main() {
    float *y = ones<float>(32);
    launch("apply(float*, int)", apply, {1, 32}, y, 32);
    launch("local(float*, float)", local, {1, 1}, y, 1.5f);
    launch("hidden(float*)", hidden, {1, 1}, y);
    launch_other(y);
    print_sum(y, 32);
}
