// The other launch calls, and the default stream seen from two threads. Clusters need sm_90.
#include <thread>

#include "witness.cuh"

__global__ void extended(int *total, int amount) { atomicAdd(total, amount); }
__global__ void clustered(int *total, int amount) { atomicAdd(total, amount); }
__global__ void cooperative(int *total, int amount) { atomicAdd(total, amount); }
__global__ void on_default_stream(int *total, int amount) { atomicAdd(total, amount); }

static void launch_ex(const char *name, void (*kernel)(int *, int), int *total, cudaLaunchAttribute attribute) {
    Shape shape = {{4, 2}, 32, 512};
    cudaLaunchConfig_t config = {shape.grid, shape.block, shape.shared_bytes, 0, &attribute, 1};
    launched(name, shape, cudaLaunchKernelEx(&config, kernel, total, 3), total, 3);
}

int main() {
    int *total = ones<int>(1);

    cudaLaunchAttribute attribute = {};
    attribute.id = cudaLaunchAttributePriority;
    launch_ex("extended", extended, total, attribute);
    attribute.id = cudaLaunchAttributeClusterDimension;
    attribute.val.clusterDim = {2, 1, 1};
    launch_ex("clustered", clustered, total, attribute);
    attribute.id = cudaLaunchAttributeCooperative;
    attribute.val.cooperative = 1;
    launch_ex("cooperative", cooperative, total, attribute);

    int amount = 5;
    void *args[] = {&total, &amount};
    cudaError_t status = cudaLaunchCooperativeKernel((void *)cooperative, 2, 64, args, 0, 0);
    launched("cooperative", {2, 64}, status, total, amount);

    auto on_this_thread = [total] { launch("on_default_stream", on_default_stream, {1, 1}, total, 7); };
    on_this_thread();
    std::thread(on_this_thread).join();

    print_sum(total, 1);
}
