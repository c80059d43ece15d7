// Copies a graph kernel's buffers to the host in the middle of a replay. The shim embeds kernel.ptx, which
// scripts/make-ptx makes of this file. graphs.rs declares the same structs.

typedef unsigned long long u64;

constexpr unsigned BLOCKS = 64;

struct Copy {
    const char *from;
    char *to;
    u64 bytes;
};

// In pinned memory, and followed by its copies.
struct Job {
    u64 done[BLOCKS], count;
};

// `place` holds null in every replay but the one that is wanted.
extern "C" __global__ void cudatrace_snapshot_node(Job *const volatile *place) {
    __shared__ Job *job;
    if (threadIdx.x == 0) job = *place;
    __syncthreads();
    if (!job) return;
    const u64 first = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
    for (u64 i = 0; i < job->count; i++) {
        const Copy copy = ((const Copy *)(job + 1))[i];
        const u64 wide = (u64)copy.from % 16 ? 0 : copy.bytes / 16;
#pragma unroll 1
        for (u64 at = first; at < wide; at += threads) ((uint4 *)copy.to)[at] = ((const uint4 *)copy.from)[at];
#pragma unroll 1
        for (u64 at = 16 * wide + first; at < copy.bytes; at += threads) copy.to[at] = copy.from[at];
    }
    __threadfence_system();
    __syncthreads();
    if (threadIdx.x == 0) job->done[blockIdx.x] = 1;
}
