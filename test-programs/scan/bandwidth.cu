// Times a kernel that does nothing with a large buffer, which --scan=full reads twice, and a copy of that buffer,
// which reads it once and writes it once. For each type it prints the milliseconds of both, round by round.
// A copy is scanned too, so its time is to be taken from an untraced run.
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

template <class T> static void measure(const char *type, void *buffer, void *other) {
    for (int round = 0; round < 9; round++) {
        float scanned = milliseconds([&] { idle<<<1, 1>>>((T *)buffer); });
        float copied = milliseconds([&] { CHECK(cudaMemcpyAsync(other, buffer, BYTES, cudaMemcpyDeviceToDevice)); });
        printf("{\"type\":\"%s\",\"bytes\":%zu,\"scan_ms\":%f,\"copy_ms\":%f}\n", type, BYTES, scanned, copied);
    }
}

int main() {
    void *buffer, *other;
    CHECK(cudaMalloc(&buffer, BYTES) || cudaMalloc(&other, BYTES));
    fill<<<BYTES / 4 / 256, 256>>>((unsigned *)buffer);
    measure<__half>("half", buffer, other);
    measure<float>("float", buffer, other);
    measure<double>("double", buffer, other);
    measure<void>("unknown", buffer, other);
}
