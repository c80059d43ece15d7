// runtime_loop LAUNCHES: launches with <<<>>>, and prints the nanoseconds that one launch took.
#include <chrono>
#include <cstdio>
#include <cstdlib>

__global__ void saxpy(int n, float a, float *x, float *y) {
    if (threadIdx.x < n) y[threadIdx.x] += a * x[threadIdx.x];
}

int main(int argc, char **argv) {
    int launches = atoi(argv[1]);
    auto start = std::chrono::steady_clock::now();
    for (int n = 0; n < launches; n++) saxpy<<<4097, 256>>>(n, 2, (float *)0x7f3c5e000000, (float *)0x7f3c5e400000);
    std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
    printf("%f\n", took.count() / launches);
}
