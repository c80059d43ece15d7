// usage: launch_loop REQUESTS REPLIES
// A launch-bound loop that runs in turns. For each line "KIND COUNT" on the first pipe it launches
// COUNT four-argument kernels and writes the seconds that they took to the second.
//   runtime    with <<<>>>
//   hooked     with the cuLaunchKernel that dlsym gives, which is a preload's wrapper if there is one
//   unhooked   with the driver's own cuLaunchKernel
//   graph      in replays of a graph of 1,000, each of which is waited for
#include <chrono>

#include <cuda.h>
#include <dlfcn.h>

#include "witness.cuh"

__global__ void saxpy(int n, float a, float *x, float *y) {
    if (threadIdx.x < n) y[threadIdx.x] += a * x[threadIdx.x];
}

int main(int argc, char **argv) {
    CHECK(argc != 3);
    int n = 32;
    float a = 0, *x = ones<float>(n), *y = ones<float>(n);
    void *args[] = {&n, &a, &x, &y};
    cudaStream_t stream;
    cudaFunction_t function;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK(cudaGetFuncBySymbol(&function, (void *)saxpy));

    cudaGraphExec_t executable = nullptr;
    auto capture = [&] {
        cudaGraph_t graph;
        CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        for (int i = 0; i < 1000; i++) saxpy<<<1, 32, 0, stream>>>(n, a, x, y);
        CHECK(cudaStreamEndCapture(stream, &graph));
        CHECK(cudaGraphInstantiate(&executable, graph));
    };

    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    // A preload's dlsym has no version, so asking for one finds glibc's.
    auto glibc_dlsym = reinterpret_cast<decltype(&dlsym)>(dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.2.5"));
    CHECK(!driver || !glibc_dlsym);
    auto hooked = reinterpret_cast<decltype(&cuLaunchKernel)>(dlsym(driver, "cuLaunchKernel"));
    auto unhooked = reinterpret_cast<decltype(&cuLaunchKernel)>(glibc_dlsym(driver, "cuLaunchKernel"));

    FILE *requests = fopen(argv[1], "r"), *replies = fopen(argv[2], "w");
    CHECK(!requests || !replies);
    char word[16];
    for (int count; fscanf(requests, "%15s %d", word, &count) == 2 && count > 0;) {
        const std::string kind = word;
        auto direct = kind == "hooked" ? hooked : unhooked;
        if (kind == "graph" && !executable) capture();
        auto start = std::chrono::steady_clock::now();
        if (kind == "runtime") {
            for (int i = 0; i < count; i++) saxpy<<<1, 32, 0, stream>>>(n, a, x, y);
        } else if (kind == "graph") {
            for (int i = 0; i < count; i += 1000) {
                CHECK(cudaGraphLaunch(executable, stream));
                CHECK(cudaStreamSynchronize(stream));
            }
        } else {
            for (int i = 0; i < count; i++) CHECK(direct(function, 1, 1, 1, 32, 1, 1, 0, stream, args, nullptr));
        }
        CHECK(cudaStreamSynchronize(stream));
        std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
        CHECK(cudaGetLastError());
        fprintf(replies, "%.9f\n", taken.count());
        fflush(replies);
    }
}
