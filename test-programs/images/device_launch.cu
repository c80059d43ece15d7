// Kernels named launches_* can start work from the device; the others cannot. Needs -rdc=true.
#include <cstdio>

extern "C" __global__ void child(int *out) { *out = 1; }

__device__ __noinline__ void start_child(int *out) { child<<<1, 1>>>(out); }
__device__ __noinline__ int square(int x) { return x * x; }
__device__ void (*starter)(int *) = start_child;

extern "C" __global__ void launches_directly(int *out) { child<<<1, 1>>>(out); }
extern "C" __global__ void launches_in_callee(int *out) { start_child(out); }
extern "C" __global__ void launches_through_pointer(int *out) { starter(out); }
extern "C" __global__ void launches_graph(cudaGraphExec_t graph) { cudaGraphLaunch(graph, cudaStreamGraphTailLaunch); }
extern "C" __global__ void only_calls(int *out) { printf("%d\n", square(*out)); }

int main() {
    launches_directly<<<1, 1>>>(nullptr);
    launches_in_callee<<<1, 1>>>(nullptr);
    launches_through_pointer<<<1, 1>>>(nullptr);
    launches_graph<<<1, 1>>>(nullptr);
    only_calls<<<1, 1>>>(nullptr);
}
