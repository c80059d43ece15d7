// Orders work in each way that CUDA has: stream flags, events, a wait of one stream for another, queries,
// and a captured graph that forks and joins. It then resets the device. Each kernel's argument is its tag.
#include <cstdio>

__global__ void work(int tag) {}

int main() {
    cudaStream_t blocking, apart;
    cudaEvent_t forked, joined;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    void *memory;
    cudaMalloc(&memory, 4096);
    cudaStreamCreate(&blocking);
    cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking);
    cudaEventCreate(&forked);
    cudaEventCreate(&joined);

    work<<<1, 1>>>(1);
    work<<<1, 1, 0, blocking>>>(2);
    cudaEventRecord(forked, blocking);
    cudaStreamWaitEvent(apart, forked);
    work<<<1, 1, 0, apart>>>(3);
    for (int repeat = 0; repeat < 3; repeat++) {
        while (cudaEventQuery(forked) == cudaErrorNotReady) continue;
        while (cudaStreamQuery(apart) == cudaErrorNotReady) continue;
    }

    cudaStreamBeginCapture(blocking, cudaStreamCaptureModeGlobal);
    work<<<1, 1, 0, blocking>>>(4);
    cudaEventRecord(forked, blocking);
    cudaStreamWaitEvent(apart, forked);
    work<<<1, 1, 0, blocking>>>(5);
    cudaMemsetAsync(memory, 0, 4096, apart);
    work<<<1, 1, 0, apart>>>(6);
    cudaEventRecord(joined, apart);
    cudaStreamWaitEvent(blocking, joined);
    work<<<1, 1, 0, blocking>>>(7);
    cudaStreamEndCapture(blocking, &graph);
    cudaGraphInstantiate(&executable, graph);
    cudaGraphLaunch(executable, blocking);
    cudaError_t status = cudaDeviceSynchronize();
    cudaDeviceReset();
    return status;
}
