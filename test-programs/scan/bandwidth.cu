// Times a kernel that does nothing with a large buffer, which --scan=full reads twice, and a copy of that buffer,
// which reads it once and writes it once. For each type it prints the milliseconds of both, round by round.
#include <cuda_fp16.h>

#include "../cuda/witness.cuh"

constexpr size_t BYTES = 1ull << 30;

template <class T> __global__ void idle(T *) {}

// Finite as float and as half, and not constant, since zeros move faster.
__global__ void fill(unsigned *words) {
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    words[i] = (unsigned)(i * 0x9e3779b97f4a7c15 >> 32) & 0xbfffbfff;
}

template <class Work> static float milliseconds(Work work) {
    cudaEvent_t start, end;
    CHECK(cudaEventCreate(&start) || cudaEventCreate(&end));
    work();
    CHECK(cudaEventRecord(start));
    for (int i = 0; i < 4; i++) work();
    CHECK(cudaEventRecord(end) || cudaEventSynchronize(end));
    float taken;
    CHECK(cudaEventElapsedTime(&taken, start, end));
    return taken / 4;
}

template <class T> static void measure(const char *type, void *buffer, cudaGraphExec_t copy) {
    for (int round = 0; round < 9; round++) {
        float scanned = milliseconds([&] { idle<<<1, 1>>>((T *)buffer); });
        float copied = milliseconds([&] { CHECK(cudaGraphLaunch(copy, 0)); });
        printf("{\"type\":\"%s\",\"bytes\":%zu,\"scan_ms\":%f,\"copy_ms\":%f}\n", type, BYTES, scanned, copied);
    }
}

int main() {
    void *buffer, *other;
    CHECK(cudaMalloc(&buffer, BYTES) || cudaMalloc(&other, BYTES));
    fill<<<BYTES / 4 / 256, 256>>>((unsigned *)buffer);
    // A copy inside a graph is not scanned.
    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaGraphExec_t copy;
    CHECK(cudaGraphCreate(&graph, 0));
    CHECK(cudaGraphAddMemcpyNode1D(&node, graph, nullptr, 0, other, buffer, BYTES, cudaMemcpyDeviceToDevice));
    CHECK(cudaGraphInstantiate(&copy, graph));
    measure<__half>("half", buffer, copy);
    measure<float>("float", buffer, copy);
    measure<double>("double", buffer, copy);
    measure<void>("unknown", buffer, copy);
}
