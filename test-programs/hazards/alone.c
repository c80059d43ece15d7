// usage: alone WAY. Three launches of `apply`, which really computes, for snapshots. It prints its result.
// Built with -DKERNEL_ONLY, it is a library that gives any process on the stand-in that kernel's behaviour.
#include "graphs.h"

enum { N = 1000, STEADY = 0, UNSTEADY, READS_BESIDE, WRITES_BESIDE };

// The input is reached only through a table of pointers, and `scale` only through the module's variable.
typedef struct {
    float **table, *scale;
    int mood, count;
} Input;

static void compute(const StandInKernel *kernel) {
    static int runs;
    if (kernel->end_ns == STAND_IN_NEVER) return;
    float *out = *(float **)kernel->arguments[0], offset = *(float *)kernel->arguments[2], *state = standInState();
    Input in;
    memcpy(&in, kernel->arguments[1], sizeof in);
    for (int i = 0; i < in.count; i++) out[i] += in.table[0][i] * *in.scale + offset;
    state[1]++;
    if (in.mood == UNSTEADY) out[7] = getpid() + ++runs;
    if (in.mood == READS_BESIDE) out[7] = out[N + 10];
    if (in.mood == WRITES_BESIDE) out[N + 10] = 1;
}

__attribute__((constructor)) static void teach(void) { standInOnKernel(compute); }

#ifndef KERNEL_ONLY
int main(int argc, char **argv) {
    static const char APPLY[] = "_Z5applyPf5Inputf";
    const char *way = argv[1];
    use_device(0);
    char *image;
    ENSURE(asprintf(&image, "%s.global .align 8 .b8 state[16];\n", ptx(APPLY, SIZES(8, sizeof(Input), 4))) > 0);
    CUfunction apply = load_image(IS(way, "unreadable") ? opaque(image) : image, APPLY, NULL);
    CUdeviceptr out, values, table, unrelated;
    float host[N], *state = standInState();
    CUdeviceptr *buffers[] = {&out, &values, &unrelated};
    for (size_t i = 0; i < COUNT(buffers); i++) MUST(cuMemAlloc, buffers[i], sizeof host);
    MUST(cuMemAlloc, &table, sizeof values);
    for (int i = 0; i < N; i++) host[i] = i;
    MUST(cuMemcpyHtoD, values, host, sizeof host);
    MUST(cuMemcpyHtoD, table, &values, sizeof values);
    state[0] = 2;
    int mood = IS(way, "unsteady") ? UNSTEADY : IS(way, "reads") ? READS_BESIDE : IS(way, "writes") ? WRITES_BESIDE : STEADY;
    if (mood == READS_BESIDE) ((float *)out)[N + 10] = 5;
    Input in = {(float **)table, state, mood, N};
    CUstream stream = new_stream();
    CUgraph graph;
    if (IS(way, "graph")) MUST(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    for (int i = 0; i < 3; i++)
        CALL(cuLaunchKernel, apply, 4, 1, 1, 256, 1, 1, 0, stream, (void *[]){&out, &in, &(float){0.5f}}, NULL);
    if (IS(way, "graph")) {
        MUST(cuStreamEndCapture, stream, &graph);
        CUgraphExec executable = instantiate(graph);
        for (int i = 0; i < 2; i++) CALL(cuGraphLaunch, executable, stream);
    }
    if (!CALL(cuStreamSynchronize, stream)) printf("%g after %g launches\n", ((float *)out)[N - 1], state[1]);
}
#endif
