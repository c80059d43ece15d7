// Kernels that are hard to run alone, and some that cannot be. usage: kernels WAY. It prints a hash of its results.
#include <cooperative_groups.h>
#include <cstdio>
#include <cstring>

constexpr int N = 1 << 16;

__constant__ float weights[4];
__device__ unsigned calls;
__device__ float table[256];
__device__ float *row = table + 128;

struct Link {
    float *values;
    Link *next;
};

__global__ void ramp(float *out) { out[blockIdx.x * 256 + threadIdx.x] = 1.0f / (1 + blockIdx.x + threadIdx.x); }

__global__ void weigh(float *out, const float *in) {
    const int at = blockIdx.x * 256 + threadIdx.x;
    out[at] = in[at] * weights[at % 4];
    if (at == 0) calls++;
}

__global__ void through_variables(float *out, float *own) {
    row[threadIdx.x] = own[threadIdx.x] + out[threadIdx.x];
}

__global__ void walk(Link first) {
    for (const Link *link = first.next; link; link = link->next) first.values[threadIdx.x] += link->values[threadIdx.x];
}

__global__ void reverse(float *values) {
    extern __shared__ float staged[];
    for (int at = threadIdx.x; at < 24576; at += 256) staged[at] = values[at];
    __syncthreads();
    for (int at = threadIdx.x; at < 24576; at += 256) values[at] = staged[24575 - at];
}

__global__ void together(float *values) {
    const float other = values[(blockIdx.x + 1) % gridDim.x];
    cooperative_groups::this_grid().sync();
    if (threadIdx.x == 0) values[blockIdx.x] = other;
}

__global__ void scale(float *values, float by) { values[blockIdx.x * 256 + threadIdx.x] *= by; }

__global__ void stamp(long long *out) { *out = clock64(); }

__global__ void spin(volatile int *flag) {
    while (!*flag) {
    }
}

__global__ void sample(float *out, cudaTextureObject_t texture) { out[threadIdx.x] = tex1Dfetch<float>(texture, threadIdx.x); }

__device__ __noinline__ float twice(float value) { return 2 * value; }
__device__ __noinline__ float half_of(float value) { return value / 2; }
__device__ float (*functions[2])(float) = {twice, half_of};
__global__ void indirect(float *out, int which) { out[threadIdx.x] = functions[which](out[threadIdx.x]); }

template <typename T> static T *allocate(size_t count) {
    T *pointer;
    cudaMalloc(&pointer, count * sizeof(T));
    cudaMemset(pointer, 0, count * sizeof(T));
    return pointer;
}

static void plain(float *a, float *b) {
    const float own[4] = {0.5f, 2, -1, 3};
    cudaMemcpyToSymbol(weights, own, sizeof own);
    for (int i = 0; i < 3; i++) weigh<<<N / 256, 256>>>(b, a);
    float *start, *managed, *pinned, *pooled;
    cudaGetSymbolAddress((void **)&start, table);
    through_variables<<<1, 128>>>(b, start);
    cudaMallocManaged(&managed, 1024);
    cudaMallocHost(&pinned, 1024);
    cudaMallocAsync(&pooled, 1024, 0);
    for (float *each : {managed, pinned, pooled}) cudaMemcpy(each, a, 1024, cudaMemcpyDefault);
    Link *links = allocate<Link>(3);
    const Link chain[3] = {{managed, links + 1}, {pinned, links + 2}, {pooled, nullptr}};
    cudaMemcpy(links, chain, sizeof chain, cudaMemcpyDefault);
    walk<<<1, 256>>>({b, links});
    cudaFuncSetAttribute(reverse, cudaFuncAttributeMaxDynamicSharedMemorySize, 98304);
    reverse<<<1, 256, 98304>>>(b);
    void *arguments[] = {&b};
    cudaLaunchCooperativeKernel((void *)together, 64, 32, arguments);
}

static void graph(float *values) {
    cudaStream_t stream;
    cudaGraph_t captured;
    cudaGraphExec_t ready;
    cudaStreamCreate(&stream);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    for (float by : {2.0f, 3.0f, 5.0f}) scale<<<N / 256, 256, 0, stream>>>(values, by);
    cudaStreamEndCapture(stream, &captured);
    cudaGraphInstantiate(&ready, captured, 0);
    for (int i = 0; i < 3; i++) cudaGraphLaunch(ready, stream);
}

static void foreign(float *a, float *b) {
    cudaResourceDesc resource = {};
    resource.resType = cudaResourceTypeLinear;
    resource.res.linear = {a, cudaCreateChannelDesc<float>(), 1024};
    const cudaTextureDesc description = {};
    cudaTextureObject_t texture;
    cudaCreateTextureObject(&texture, &resource, &description, nullptr);
    sample<<<1, 256>>>(b, texture);
    indirect<<<1, 256>>>(b, 1);
}

int main(int, char **argv) {
    float *a = allocate<float>(N), *b = allocate<float>(N);
    ramp<<<N / 256, 256>>>(a);
    if (!strcmp(argv[1], "plain")) plain(a, b);
    if (!strcmp(argv[1], "graph")) graph(b = a);
    if (!strcmp(argv[1], "foreign")) foreign(a, b);
    if (!strcmp(argv[1], "clock")) stamp<<<1, 1>>>(allocate<long long>(1));
    if (!strcmp(argv[1], "hang")) {
        spin<<<1, 1>>>(allocate<int>(1));
        _Exit(0);
    }
    static unsigned results[N];
    const cudaError_t status = cudaMemcpy(results, b, sizeof results, cudaMemcpyDefault);
    unsigned hash = 0;
    for (unsigned word : results) hash = hash * 31 + word;
    printf("{\"result\": %u}\n", hash);
    return status != cudaSuccess;
}
