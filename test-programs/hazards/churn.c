// churn WHAT CYCLES: makes, uses and ends something again and again, as a server does. WHAT is graphs, large_graphs,
// streams, threads or ranges (which it never ends). What it makes a tenth of the way in lasts, and its last four
// kernels use that: a graph of three, and one that is given memory which it has just freed.
#include "graphs.h"
#include "memory_use.h"

#include <nvtx3/nvToolsExt.h>

static CUcontext context;
static CUfunction saxpy;

static void use_a_graph(int kernels) {
    CUgraph graph = chain(saxpy, 1, kernels, NULL);
    CUgraphExec executable = instantiate(graph);
    replay(executable);
    MUST(cuGraphExecDestroy, executable);
    MUST(cuGraphDestroy, graph);
}

static void *use_own_stream(void *unused) {
    MUST(cuCtxSetCurrent, context);
    launch_saxpy(saxpy, 1, 0, CU_STREAM_PER_THREAD);
    return NULL;
}

static void cycle(const char *what, int number) {
    if (IS(what, "graphs")) use_a_graph(50);
    if (IS(what, "large_graphs")) use_a_graph(1000);
    if (IS(what, "threads")) pthread_join(spawn(use_own_stream, NULL), NULL);
    if (IS(what, "streams")) {
        CUstream stream = new_stream();
        launch_saxpy(saxpy, number, 0, stream);
        MUST(cuStreamDestroy, stream);
    }
    if (IS(what, "ranges")) {
        char name[32];
        snprintf(name, sizeof name, "request %d", number);
        nvtxRangeStartA(name);
        launch_saxpy(saxpy, number, 0, NULL);
    }
}

int main(int argc, char **argv) {
    int cycles = atoi(argv[2]);
    context = use_device(0);
    saxpy = load_saxpy();
    for (int number = 1; number <= cycles / 10; number++) cycle(argv[1], number);

    CUdeviceptr memory;
    CUstream stream = new_stream();
    CUfunction fill = load_kernel("_Z4fillPf", SIZES(8), NULL);
    CUgraphExec lasting = instantiate(chain(load_kernel("lasting", SAXPY_SIZES, NULL), 1, 3, NULL));
    MUST(cuMemAlloc, &memory, 4000);
    MUST(cuGraphLaunch, lasting, stream);
    MUST(cuLaunchKernel, fill, 1, 1, 1, 32, 1, 1, 0, stream, (void *[]){&memory}, NULL);
    MUST(cuCtxSynchronize);
    for (int number = cycles / 10 + 1; number <= cycles; number++) {
        cycle(argv[1], number);
        if (number == cycles / 2) note_memory_use();
    }
    note_memory_use();

    MUST(cuGraphLaunch, lasting, stream);
    MUST(cuMemFree, memory);
    MUST(cuLaunchKernel, fill, 1, 1, 1, 32, 1, 1, 0, stream, (void *[]){&memory}, NULL);
    MUST(cuCtxSynchronize);
}
