// usage: device_launch kernel|graph
// A kernel launches a kernel, or a graph, which the host never sees. Needs -rdc=true.
#include "witness.cuh"

__global__ void child(int *total) { atomicAdd(total, 10); }
__global__ void launch_kernel(int *total) { child<<<1, 1>>>(total); }
__global__ void launch_graph(cudaGraphExec_t graph) { cudaGraphLaunch(graph, cudaStreamGraphFireAndForget); }

template <class Body> static cudaGraphExec_t capture(cudaStream_t stream, unsigned long long flags, Body body) {
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    body();
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&exec, graph, flags));
    return exec;
}

int main(int argc, char **argv) {
    CHECK(argc != 2);
    cudaStream_t stream;
    CHECK(cudaStreamCreate(&stream));
    int *total = ones<int>(1);
    if (std::string(argv[1]) == "kernel") {
        launch_kernel<<<1, 1, 0, stream>>>(total);
        CHECK(cudaGetLastError());
    } else {
        auto inner = capture(stream, cudaGraphInstantiateFlagDeviceLaunch, [&] { child<<<1, 1, 0, stream>>>(total); });
        CHECK(cudaGraphUpload(inner, stream));
        // Only a kernel that is itself in a graph may launch one.
        CHECK(cudaGraphLaunch(capture(stream, 0, [&] { launch_graph<<<1, 1, 0, stream>>>(inner); }), stream));
    }
    print_sum(total, 1);
}
