// usage: durations once|killed
// Kernels of known length, each launched on an idle GPU: a few of three lengths, or a steady run of
// them that ends in SIGKILL.
#include <chrono>
#include <csignal>
#include <thread>

#include "gpu_clock.cuh"
#include "witness.cuh"

template <int Microseconds> __global__ void busy() {
    for (unsigned long long end = now_ns() + Microseconds * 1000; now_ns() < end;) {}
}

template <int Microseconds> static void run() {
    busy<Microseconds><<<1, 1>>>();
    CHECK(cudaDeviceSynchronize());
}

int main(int argc, char **argv) {
    using namespace std::chrono;
    CHECK(argc != 2);
    if (std::string(argv[1]) == "once") {
        for (int i = 0; i < 30; i++) run<20>(), run<100>(), run<1000>();
        return 0;
    }
    run<20>();
    // Too slow to fill any buffer, so only a tracer that flushes by the clock keeps the times.
    for (auto end = steady_clock::now() + seconds(4); steady_clock::now() < end;) {
        run<20>();
        std::this_thread::sleep_for(milliseconds(10));
    }
    raise(SIGKILL);
}
