// cold_loop LAUNCHES BYTES: launches as a framework does. There are 200 shapes with 400 bytes of arguments, each launch
// comes with four questions for the device, and between launches the program walks through BYTES of its own memory.
// Prints the nanoseconds that one launch took, and the address that it writes to on each side of the last.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

struct Operands {
    void *pointers[3];
    int strides[93];
};

__global__ void elementwise(int n, Operands operands) {
    if (threadIdx.x < n) static_cast<int *>(operands.pointers[0])[threadIdx.x] = operands.strides[0];
}

static volatile int edge;

int main(int argc, char **argv) {
    int launches = atoi(argv[1]), device;
    std::vector<char> own(atol(argv[2]));
    std::chrono::duration<double, std::nano> took{};
    Operands operands{};
    // The first launches load the kernel, meet each shape and make the thread a busy one.
    for (int n = -3000; n < launches; n++) {
        for (size_t at = 0; at < own.size() && n >= 0; at += 64) own[at]++;
        auto start = std::chrono::steady_clock::now();
        if (n == launches - 1) edge = 1;
        for (int i = 0; i < 4; i++) cudaGetDevice(&device);
        elementwise<<<1 + (n + 3000) % 200, 128>>>(n, operands);
        if (n == launches - 1) edge = 2;
        if (n >= 0) took += std::chrono::steady_clock::now() - start;
    }
    printf("%f %p\n", took.count() / launches, &edge);
}
