// Its 38th launch never ends. It goes on to make, use and destroy 500 graphs, and is then killed.
#include <csignal>

#include "witness.cuh"

__global__ void work(volatile int *held, bool is_stuck) {
    while (is_stuck && *held) {}
}

static cudaStream_t new_stream() {
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

int main() {
    int *held = ones<int>(1);
    cudaStream_t own = new_stream(), other = new_stream();
    for (int launch = 1; launch <= 100; launch++) work<<<1, 1, 0, own>>>(held, launch == 38);
    for (int cycle = 0; cycle < 500; cycle++) {
        cudaGraph_t graph;
        cudaGraphExec_t executable;
        CHECK(cudaStreamBeginCapture(other, cudaStreamCaptureModeGlobal));
        for (int node = 0; node < 50; node++) work<<<1, 1, 0, other>>>(held, false);
        CHECK(cudaStreamEndCapture(other, &graph));
        CHECK(cudaGraphInstantiate(&executable, graph));
        CHECK(cudaGraphLaunch(executable, other));
        CHECK(cudaStreamSynchronize(other));
        CHECK(cudaGraphExecDestroy(executable));
        CHECK(cudaGraphDestroy(graph));
    }
    printf("{\"stuck\":38}\n");
    fflush(stdout);
    raise(SIGKILL);
}
