// usage: healthy allocations. A correct program that gives kernels every kind of pointer that could be taken for a bad one.
#include "faults.cuh"

__device__ float looked_up[COUNT], never_looked_up[COUNT];
__managed__ float managed_global[COUNT];

__global__ void find_pointers(float **found, int tag) {
    found[0] = never_looked_up;
    found[1] = static_cast<float *>(malloc(1024 * sizeof(float)));
}

__global__ void clear(float *begin, float *end, float *optional, int tag) {
    if (begin + threadIdx.x < end) begin[threadIdx.x] = optional ? *optional : 0;
}

static void allocations() {
    cudaStream_t stream = new_stream();
    float *plain, *pitched, *managed, *pinned, *pooled, *global, *registered;
    size_t pitch;
    std::vector<float> host(COUNT);
    CHECK(cudaMalloc(&plain, BYTES));
    CHECK(cudaMallocPitch(&pitched, &pitch, 1000 * sizeof(float), 2000));
    CHECK(cudaMallocManaged(&managed, BYTES));
    CHECK(cudaMallocHost(&pinned, BYTES));
    CHECK(cudaMallocAsync(&pooled, BYTES, stream));
    CHECK(cudaGetSymbolAddress(reinterpret_cast<void **>(&global), looked_up));
    CHECK(cudaHostRegister(host.data(), BYTES, cudaHostRegisterMapped));
    CHECK(cudaHostGetDevicePointer(&registered, host.data(), 0));
    int tag = 0;
    for (float *x : {plain, pitched, managed, pinned, pooled, global, registered, +managed_global}) scale_on(stream, x, ++tag);
    clear<<<1, 32, 0, stream>>>(plain + COUNT - 32, plain + COUNT, nullptr, ++tag);

    // Freed in stream order, perhaps before the launch above has run, and then given out again.
    CHECK(cudaFreeAsync(pooled, stream));
    CHECK(cudaMallocAsync(&pooled, BYTES, stream));
    scale_on(stream, pooled, ++tag);
    CHECK(cudaFree(plain));
    CHECK(cudaMalloc(&plain, BYTES));
    scale_on(stream, plain, ++tag);

    float **found = reinterpret_cast<float **>(pinned);
    find_pointers<<<1, 1, 0, stream>>>(found, ++tag);
    CHECK(cudaStreamSynchronize(stream));
    scale_on(stream, found[0], ++tag);
    scale<<<4, 256, 0, stream>>>(found[1], 1024, ++tag);

    cudaGraphExec_t graph = capture(stream, [&] {
        float *owned;
        CHECK(cudaMallocAsync(&owned, BYTES, stream));
        scale_on(stream, owned, ++tag);
        CHECK(cudaFreeAsync(owned, stream));
    });
    for (int replay = 0; replay < 3; replay++) CHECK(cudaGraphLaunch(graph, stream));
    got(cudaStreamSynchronize(stream));
    CHECK(cudaHostUnregister(host.data()));
}

int main(int argc, char **argv) { return run_named(argc, argv, {{"allocations", allocations}}); }
