// Prints, for each launch, the line and the function that make it.
#include <cstdio>

#define SAID(...) (printf("%d %s\n", __LINE__, __func__), __VA_ARGS__)

__global__ void plain(int) {}
__global__ void forward(int) {}
__global__ void forward_by_a_long(int) {}
static __global__ void local(int) {}
extern "C" __global__ void unmangled(int) {}
namespace {
__global__ void anonymous(int) {}
}
namespace ops {
template <typename T> __global__ void generic(T) {}
}

static inline __attribute__((always_inline)) void inlined() { SAID(plain<<<1, 1>>>(1)); }

__attribute__((noinline)) void forward() {
    SAID(plain<<<1, 1>>>(2));
    SAID(local<<<1, 1>>>(3));
    SAID(unmangled<<<1, 1>>>(4));
    SAID(ops::generic<<<1, 1>>>(5.0f));
    int value = 6;
    void *args[] = {&value};
    SAID(cudaLaunchKernel(plain, 1, 1, args));
    cudaLaunchConfig_t config = {1, 1};
    SAID(cudaLaunchKernelEx(&config, plain, 7));
    SAID(anonymous<<<1, 1>>>(8));
    // Kernels whose names could be taken for this function's.
    SAID(forward<<<1, 1>>>(9));
    SAID(forward_by_a_long<<<1, 1>>>(10));
    inlined();
    fflush(stdout);
}

int main() { forward(); }
