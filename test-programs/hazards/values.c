// usage: values WAY [RATE]. Three rounds of two kernels that really compute: `scale` multiplies by a rate, and
// `cancel` takes each value from itself. In the last round the rate is RATE, by default one that overflows, so
// `cancel` makes NaN. WAY says how they are launched, or what else goes on. It prints what it gets back.
#include "graphs.h"

#include <math.h>
#include <signal.h>

enum { N = 1001, BYTES = N * sizeof(float), THREADS = 4 };

// scale(float const*, float*, float, void*), which leaves its last argument alone, and cancel(float const*, float*).
static const char SCALE[] = "_Z5scalePKfPffPv", CANCEL[] = "_Z6cancelPKfPf";
static CUfunction scale, cancel, untyped_scale;
static CUdeviceptr x, y, other_y, z, unused;
static CUcontext context;
static const char *way;

static void compute(const StandInKernel *kernel) {
    if (kernel->end_ns == STAND_IN_NEVER) return;
    const float *from = *(float **)kernel->arguments[0];
    float *to = *(float **)kernel->arguments[1];
    for (int i = 0; from && i < N; i++)
        to[i] = IS(kernel->name, CANCEL) ? from[i] - from[i] + i : from[i] * *(float *)kernel->arguments[2];
    if (IS(way, "unsteady") && IS(kernel->name, CANCEL)) to[7] = getpid();
}

#define SCALING(to, rate) ((void *[]){&x, &(CUdeviceptr){to}, &(float){rate}, &unused})
#define CANCELLING(from) ((void *[]){&(CUdeviceptr){from}, &z})
#define KERNEL_NODE(function, arguments) (&(CUDA_KERNEL_NODE_PARAMS){function, 1, 1, 1, 32, 1, 1, 0, arguments})

static void launch(CUfunction function, CUstream stream, void **arguments) {
    CALL(cuLaunchKernel, function, 1, 1, 1, 32, 1, 1, 0, stream, arguments, NULL);
}

static void launch_both(CUstream stream, CUdeviceptr middle, float rate) {
    launch(IS(way, "untyped") ? untyped_scale : scale, stream, SCALING(middle, rate));
    launch(cancel, IS(way, "unordered") ? new_stream() : stream, CANCELLING(middle));
}

static CUgraph captured(CUdeviceptr middle, float rate) {
    CUstream stream = new_stream();
    CUdeviceptr scratch;
    CUgraph graph;
    MUST(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    if (IS(way, "allocating")) MUST(cuMemAllocAsync, &scratch, 64, stream);
    launch_both(stream, middle, rate);
    MUST(cuStreamEndCapture, stream, &graph);
    return graph;
}

static void replay_rounds(float last_rate) {
    const bool is_built = IS(way, "built") || IS(way, "enabled");
    CUgraph graph = is_built || IS(way, "child") ? new_graph() : captured(y, 2);
    CUgraphNode first, second, beside;
    if (IS(way, "child") || is_built)
        MUST(cuGraphAddKernelNode, &beside, graph, NULL, 0, KERNEL_NODE(cancel, CANCELLING(0)));
    if (IS(way, "child")) MUST(cuGraphAddChildGraphNode, &first, graph, &beside, 1, captured(y, 2));
    if (is_built) {
        float rate = IS(way, "enabled") ? last_rate : 2;
        MUST(cuGraphAddKernelNode, &first, graph, NULL, 0, KERNEL_NODE(scale, SCALING(y, rate)));
        MUST(cuGraphAddKernelNode, &second, graph, (CUgraphNode[]){first, beside}, 2, KERNEL_NODE(cancel, CANCELLING(y)));
    }
    CUgraphExec executable = instantiate(graph);
    CUgraphExecUpdateResultInfo outcome;
    for (int round = 0; round < 3; round++) {
        if (IS(way, "enabled")) MUST(cuGraphNodeSetEnabled, executable, first, round == 2);
        if (IS(way, "freed") && round == 1) MUST(cuMemFree, unused);
        if (round == 2 && IS(way, "child")) {
            MUST(cuGraphExecChildGraphNodeSetParams, executable, first, captured(other_y, last_rate));
        } else if (round == 2 && IS(way, "built")) {
            MUST(cuGraphExecKernelNodeSetParams, executable, first, KERNEL_NODE(scale, SCALING(other_y, last_rate)));
            MUST(cuGraphExecKernelNodeSetParams, executable, second, KERNEL_NODE(cancel, CANCELLING(other_y)));
        } else if (round == 2 && !is_built) {
            MUST(cuGraphExecUpdate, executable, captured(other_y, last_rate), &outcome);
        }
        MUST(cuGraphLaunch, executable, round % 2 ? new_stream() : NULL);
    }
    describe(graph);
    MUST(cuGraphExecDestroy, executable);
}

// More readings than the scan's log holds, with no wait, on memory that comes and goes.
static void *flood(void *count) {
    MUST(cuCtxSetCurrent, context);
    CUstream stream = new_stream();
    for (long i = 0; i < (long)count; i++) {
        CUdeviceptr small;
        MUST(cuMemAllocAsync, &small, 4, stream);
        MUST(cuLaunchKernel, cancel, 1, 1, 1, 32, 1, 1, 0, stream, (void *[]){&(CUdeviceptr){0}, &small}, NULL);
        MUST(cuMemFreeAsync, small, stream);
    }
    return NULL;
}

int main(int argc, char **argv) {
    way = argv[1];
    const float last_rate = argc > 2 ? atof(argv[2]) : 1e38f;
    context = use_device(0);
    // All but a MiB of what the stand-in has.
    if (IS(way, "crowded")) MUST(cuMemAlloc, &unused, (16ull << 30) - (1 << 20));
    scale = load_kernel(SCALE, SIZES(8, 8, 4, 8), NULL);
    untyped_scale = load_kernel("scale", SIZES(8, 8, 4, 8), NULL);
    cancel = load_kernel(CANCEL, SIZES(8, 8), NULL);
    standInOnKernel(compute);
    CUdeviceptr *buffers[] = {&x, &y, &other_y, &z, &unused};
    for (size_t i = 0; i < COUNT(buffers); i++) MUST(cuMemAlloc, buffers[i], i < 4 ? BYTES : 2 * BYTES);
    float values[N];
    for (int i = 0; i < N; i++) values[i] = i % 5;
    if (IS(way, "from-host")) values[3] = values[N - 1] = NAN;
    if (IS(way, "other-input")) values[3] = getpid();
    MUST(cuMemcpyHtoD, x, values, BYTES);

    pthread_t threads[THREADS];
    for (int i = 0; IS(way, "flood") && i < THREADS; i++) threads[i] = spawn(flood, (void *)35000);
    for (int i = 0; IS(way, "flood") && i < THREADS; i++) pthread_join(threads[i], NULL);
    if (strstr("captured built child enabled freed allocating", way)) replay_rounds(last_rate);
    else
        for (int round = 0; round < 3; round++) launch_both(NULL, y, round == 2 ? last_rate : 2);
    for (int i = 0; IS(way, "long") && i < 20000; i++) MUST(cuLaunchKernel, cancel, 1, 1, 1, 32, 1, 1, 0, NULL, CANCELLING(z), NULL);

    CALL(cuCtxSynchronize);
    if (IS(way, "killed")) raise(SIGKILL);
    CALL(cuMemcpyDtoH, values, z, BYTES);
    int nan = 0;
    for (int i = 0; i < N; i++) nan += isnan(values[i]) != 0;
    SAY("%d NaN\n", nan);
}
