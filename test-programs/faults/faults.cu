// usage: faults NAME. Programs in which one launch goes wrong.
#include <cassert>

#include "faults.cuh"

constexpr int BAD = 38;
constexpr int LAUNCHES = 100;
constexpr int HOLD_US = 100'000;
static float *const WILD = reinterpret_cast<float *>(0x7bad00000200);

__global__ void stride(float *x, long step, int tag) {
    x[(blockIdx.x * blockDim.x + threadIdx.x) * step] = 1;  // faults in stride
}

// Its arguments never change, and one thread faults when the count reaches `limit`.
__global__ void count_up(int *count, int limit, int tag) {
    if (blockIdx.x == 3 && threadIdx.x == 7 && ++*count == limit) count[1ll << 38] = 0;  // faults in count_up
}

__global__ void insist(const float *x, int wanted, int tag) { assert(x[threadIdx.x] == wanted); }

struct View {
    char kind;
    float *data;
    int length;
};
__global__ void fill(View view, int tag) { view.data[threadIdx.x % view.length] = 1; }

__global__ void __launch_bounds__(128) bounded(int tag) {}

// Launches 2 to 100 on one stream, held back by launch 1. `launch` is told which is to be the bad one.
template <class Launch> static void series(Launch launch) {
    cudaStream_t stream = new_stream();
    hold<<<1, 1, 0, stream>>>(HOLD_US, 1);
    for (int tag = 2; tag <= LAUNCHES; tag++) launch(stream, tag, tag == BAD);
    got(cudaStreamSynchronize(stream));
}

static void one_stream_with(float *(*bad_pointer)(float *)) {
    float *x = ones<float>(COUNT + 1);
    culprit(BAD);
    series([&](cudaStream_t stream, int tag, bool bad) { scale_on(stream, bad ? bad_pointer(x) : x, tag); });
}

static void bad_pointer() { one_stream_with([](float *) { return WILD; }); }
static void null_pointer() { one_stream_with([](float *) -> float * { return nullptr; }); }
static void misaligned() { one_stream_with([](float *x) { return reinterpret_cast<float *>(reinterpret_cast<char *>(x) + 1); }); }

static void whole_gpu() {
    float *x = ones<float>(COUNT);
    culprit(BAD);
    series([&](cudaStream_t stream, int tag, bool bad) { scale<<<COUNT / 256, 256, 0, stream>>>(bad ? WILD : x, COUNT, tag); });
}

static void four_streams() {
    cudaStream_t streams[4];
    float *buffers[4];
    for (int i = 0; i < 4; i++) streams[i] = new_stream(), buffers[i] = ones<float>(COUNT);
    culprit(BAD);
    for (int tag = 1; tag <= LAUNCHES; tag++) {
        int i = tag % 4;
        if (tag <= 4) hold<<<1, 1, 0, streams[i]>>>(HOLD_US, tag);
        else if (tag % 3 == 0) hold<<<1, 1, 0, streams[i]>>>(500, tag);
        else scale_on(streams[i], tag == BAD ? WILD : buffers[i], tag);
    }
    got(cudaDeviceSynchronize());
}

static void in_graph() {
    float *x = ones<float>(COUNT);
    cudaStream_t stream = new_stream();
    cudaGraphExec_t graph = capture(stream, [&] {
        for (int tag = 31; tag <= 45; tag++) scale_on(stream, tag == BAD ? WILD : x, tag);
    });
    culprit(BAD);
    hold<<<1, 1, 0, stream>>>(HOLD_US, 1);
    for (int replay = 0; replay < 3; replay++) cudaGraphLaunch(graph, stream);
    got(cudaStreamSynchronize(stream));
}

static void use_after_free() {
    float *x = ones<float>(COUNT), *gone = ones<float>(COUNT);
    cudaStream_t stream = new_stream();
    for (int tag = 1; tag <= 31; tag++) scale_on(stream, tag % 2 ? gone : x, tag);
    CHECK(cudaFree(gone));
    culprit(BAD);
    hold<<<1, 1, 0, stream>>>(HOLD_US, 32);
    for (int tag = 33; tag <= LAUNCHES; tag++) scale_on(stream, tag == BAD ? gone + 128 : x, tag);
    got(cudaStreamSynchronize(stream));
}

static void graph_after_free() {
    float *x = ones<float>(COUNT), *gone = ones<float>(COUNT);
    cudaStream_t stream = new_stream();
    cudaGraphExec_t graph = capture(stream, [&] {
        for (int tag = 36; tag <= 40; tag++) scale_on(stream, tag == BAD ? gone : x, tag);
    });
    for (int replay = 0; replay < 2; replay++) CHECK(cudaGraphLaunch(graph, stream));
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaFree(gone));
    culprit(BAD, 3);
    cudaGraphLaunch(graph, stream);
    got(cudaStreamSynchronize(stream));
}

// The pool keeps the memory mapped, so nothing faults and only `check` can tell.
static void silent_after_free() {
    cudaStream_t stream = new_stream();
    float *kept, *gone;
    CHECK(cudaMallocAsync(&kept, BYTES, stream));
    CHECK(cudaMallocAsync(&gone, BYTES, stream));
    scale_on(stream, gone, 1);
    CHECK(cudaFreeAsync(gone, stream));
    scale_on(stream, kept, 2);
    culprit(BAD);
    scale<<<4, 256, 0, stream>>>(gone + 128, 1024, BAD);
    got(cudaStreamSynchronize(stream));
}

static void in_struct() {
    float *x = ones<float>(COUNT), *gone = ones<float>(COUNT);
    CHECK(cudaFree(gone));
    culprit(BAD);
    series([&](cudaStream_t stream, int tag, bool bad) { fill<<<1, 32, 0, stream>>>(View{1, bad ? gone : x, 32}, tag); });
}

// The pointer is good and the index is not.
static void overrun() {
    float *x = ones<float>(COUNT);
    culprit(BAD);
    series([&](cudaStream_t stream, int tag, bool bad) { stride<<<4, 64, 0, stream>>>(x, bad ? 1l << 32 : 1, tag); });
}

// The driver makes some copies with kernels of its own, which may count among its launches.
static void repeated() {
    int *count = ones<int>(1);
    float *x = ones<float>(COUNT);
    culprit(0, BAD - 1);
    series([&](cudaStream_t stream, int tag, bool) {
        if (tag % 10 == 0) cudaMemsetAsync(x, 0, BYTES, stream);
        if (tag % 10 == 5) cudaMemcpyAsync(x, x + COUNT / 2, BYTES / 2, cudaMemcpyDeviceToDevice, stream);
        count_up<<<8, 32, 0, stream>>>(count, BAD, 0);
    });
}

static void repeated_in_graph() {
    int *count = ones<int>(1);
    float *x = ones<float>(COUNT);
    cudaStream_t stream = new_stream();
    cudaGraphExec_t graph = capture(stream, [&] {
        scale_on(stream, x, 2);
        count_up<<<8, 32, 0, stream>>>(count, 4, BAD);
        scale_on(stream, x, 3);
    });
    culprit(BAD, 3);
    hold<<<1, 1, 0, stream>>>(HOLD_US, 1);
    for (int replay = 0; replay < 5; replay++) cudaGraphLaunch(graph, stream);
    got(cudaStreamSynchronize(stream));
}

static void failed_assert() {
    float *x = ones<float>(32);
    culprit(BAD);
    series([&](cudaStream_t stream, int tag, bool bad) { insist<<<1, 2, 0, stream>>>(x, bad ? 2 : 1, tag); });
}

// To anyone who looks, it never ends. It does after 20 seconds, so that no GPU is left spinning.
static void hang() {
    float *x = ones<float>(COUNT);
    cudaStream_t stream = new_stream(), idle = new_stream();
    for (int tag = 1; tag <= LAUNCHES; tag++) {
        if (tag == BAD) hold<<<1, 1, 0, stream>>>(20'000'000, tag);
        else scale_on(tag < 10 ? idle : stream, x, tag);
    }
    culprit(BAD);
    got(cudaStreamSynchronize(stream));
}

static void rejected(void (*kernel)(int), Shape shape) {
    culprit(BAD);
    kernel<<<shape.grid, shape.block, shape.shared_bytes>>>(BAD);
    got(cudaGetLastError());
}

__global__ void nothing(int tag) {}

int main(int argc, char **argv) {
    return run_named(argc, argv, {
        {"bad-pointer", bad_pointer},
        {"null-pointer", null_pointer},
        {"misaligned", misaligned},
        {"whole-gpu", whole_gpu},
        {"four-streams", four_streams},
        {"in-graph", in_graph},
        {"use-after-free", use_after_free},
        {"graph-after-free", graph_after_free},
        {"silent-after-free", silent_after_free},
        {"in-struct", in_struct},
        {"overrun", overrun},
        {"repeated", repeated},
        {"repeated-in-graph", repeated_in_graph},
        {"assert", failed_assert},
        {"hang", hang},
        {"nothing", [] { rejected(nothing, {1, 1}); }},
        {"large-block", [] { rejected(nothing, {1, dim3(64, 32)}); }},
        {"tall-grid", [] { rejected(nothing, {dim3(1, 70'000), 1}); }},
        {"empty-grid", [] { rejected(nothing, {0, 32}); }},
        {"much-shared", [] { rejected(nothing, {1, 32, 64 << 10}); }},
        {"past-bounds", [] { rejected(bounded, {1, 256}); }},
    });
}
