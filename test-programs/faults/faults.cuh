// What the programs in this folder share. Every kernel's last argument is a tag, and a program prints
// {"culprit": TAG} for the launch that it means to go wrong, so the expected answer owes nothing to cudatrace.
#pragma once
#include <map>

#include "../cuda/gpu_clock.cuh"
#include "../cuda/witness.cuh"

constexpr int COUNT = 1 << 20;
constexpr size_t BYTES = COUNT * sizeof(float);

__global__ void scale(float *x, int n, int tag) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] *= 2;  // faults in scale
}

// Holds its stream, so that the host is far ahead by the time that anything faults.
__global__ void hold(int microseconds, int tag) {
    unsigned long long end = now_ns() + 1000ull * microseconds;
    while (now_ns() < end) {}
}

// Few threads, since the driver takes its time over each one that is resident when it writes a dump.
static void scale_on(cudaStream_t stream, float *x, int tag) { scale<<<4, 64, 0, stream>>>(x, 256, tag); }

static cudaStream_t new_stream() {
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

template <class Launches> static cudaGraphExec_t capture(cudaStream_t stream, Launches launches) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    launches();
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph, 0));
    return executable;
}

// `nth` counts from 1 among the launches that share the tag.
static void culprit(int tag, int nth = 1) {
    printf("{\"culprit\":%d,\"nth\":%d}\n", tag, nth);
    fflush(stdout);
}

static void got(cudaError_t status) {
    printf("{\"error\":\"%s\"}\n", cudaGetErrorName(status));
    fflush(stdout);
}

static int run_named(int argc, char **argv, const std::map<std::string, void (*)()> &programs) {
    auto program = argc == 2 ? programs.find(argv[1]) : programs.end();
    if (program == programs.end()) {
        fprintf(stderr, "usage: %s NAME, one of:", argv[0]);
        for (auto &each : programs) fprintf(stderr, " %s", each.first.c_str());
        fprintf(stderr, "\n");
        return 2;
    }
    // Loading a kernel at its first launch would wait for the GPU.
    setenv("CUDA_MODULE_LOADING", "EAGER", 1);
    program->second();
    return 0;
}
