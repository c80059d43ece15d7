// A kernel spins until a kernel from another thread releases it. A tracer that waits for the GPU in
// between, or makes the driver load a kernel (which waits), leaves it spinning until it gives up.
// With -DAS_GRAPHS each is the one kernel of a graph.
#include <functional>
#include <thread>

#include "gpu_clock.cuh"
#include "witness.cuh"

__global__ void spin(volatile int *held, int *released) {
    unsigned long long give_up = now_ns() + 20'000'000'000;
    while (*held && now_ns() < give_up) {}
    *released = !*held;
}
__global__ void release(volatile int *held) { *held = 0; }
__global__ void never_loaded(int *held) { *held = 2; }

// What launches `work` when it is called.
static std::function<void()> prepared(cudaStream_t stream, std::function<void()> work) {
#ifdef AS_GRAPHS
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    work();
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph));
    return [=] { CHECK(cudaGraphLaunch(executable, stream)); };
#else
    return work;
#endif
}

int main() {
    setenv("CUDA_MODULE_LOADING", "LAZY", 1);
    int *held = ones<int>(1), *released = ones<int>(1);
    cudaStream_t first, second;
    CHECK(cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking));
    CHECK(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
    // Loads the kernel without launching it, as CUDA's manual asks of such programs.
    cudaFuncAttributes attributes;
    CHECK(cudaFuncGetAttributes(&attributes, release));

    auto launch_spin = prepared(first, [&] { spin<<<1, 1, 0, first>>>(held, released); });
    auto launch_release = prepared(second, [&] { release<<<1, 1, 0, second>>>(held); });
    launch_spin();
    std::thread other([&] {
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        launch_release();
        CHECK(cudaGetLastError());
    });
    // Still inside this call when the other thread launches, so a lock held across it deadlocks too.
    CHECK(cudaStreamSynchronize(first));
    other.join();
    print_sum(released, 1);
    printf("{\"kernels\":2}\n");
}
