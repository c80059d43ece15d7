// Kernels that can and cannot fail an assertion, in one file. Those that can are named asserts_*.
#include <cassert>
#include <cstdio>

__device__ __noinline__ int checked(int value) {
    assert(value >= 0);
    return value + 1;
}

__device__ __noinline__ int checked_below(int value) { return 3 * checked(value - 7); }

__device__ __noinline__ int unchecked(int value) { return value * value; }

__device__ int (*chosen[])(int) = {checked, unchecked};

__global__ void asserts_directly(int *data) { assert(data[threadIdx.x] < 10); }

__global__ void asserts_in_callee(int *data) { data[threadIdx.x] = checked_below(data[0]); }

__global__ void asserts_through_pointer(int *data) { data[threadIdx.x] = chosen[data[1]](data[0]); }

__global__ void only_calls(int *data) { data[threadIdx.x] = unchecked(data[0]); }

__global__ void only_prints(int *data) { printf("%d\n", data[0]); }

// A trap stops the GPU too, but with another error than an assertion's.
__global__ void only_traps(int *data) {
    if (data[0]) __trap();
}

int main() { return 0; }
