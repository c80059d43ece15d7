// What the programs that make one call from inside another share.
#pragma once
#include "graphs.h"

#include <signal.h>

// The graph's kernels are saxpy's launches 1 to GRAPH_KERNELS by GRAPH_CALLER.
enum { GRAPH_KERNELS = 5, GRAPH_CALLER = 9 };
static CUfunction saxpy;
static CUgraphExec executable;
static CUdeviceptr memory;
static int last_number;

static inline void set_up(void) {
    use_device(0);
    saxpy = load_saxpy();
    MUST(cuMemAlloc, &memory, 64);
    CUgraph graph = new_graph();
    CUgraphNode last = NULL;
    for (int n = 1; n <= GRAPH_KERNELS; n++) {
        CUDA_KERNEL_NODE_PARAMS node = {saxpy, 1 + n % 3, 1, 1, 256, 1, 1, 0, SAXPY_ARGS(n, GRAPH_CALLER)};
        MUST(cuGraphAddKernelNode, &last, graph, &(CUgraphNode){last}, last != NULL, &node);
    }
    executable = instantiate(graph);
}

// Launches saxpy with the next number, and prints that number and the result.
static inline void launch_next(unsigned threads, bool extended) {
    int n = ++last_number;
    CUlaunchConfig config = {1 + n % 3, 1, 1, threads, 1, 1};
    CUresult result = extended ? cuLaunchKernelEx(&config, saxpy, SAXPY_ARGS(n, 0), NULL)
                               : cuLaunchKernel(saxpy, 1 + n % 3, 1, 1, threads, 1, 1, 0, NULL, SAXPY_ARGS(n, 0), NULL);
    SAY("[%d, %d]\n", n, result);
}

static inline void launch_well(void) { launch_next(256, false); }
static inline void launch_extended(void) { launch_next(256, true); }
static inline void launch_too_wide(void) { launch_next(2048, false); }
static inline void replay_graph(void) { ENSURE(!cuGraphLaunch(executable, NULL)); }
static inline void wait_for_stream(void) { ENSURE(!cuStreamSynchronize(NULL)); }
static inline void copy_to_device(void) { ENSURE(!cuMemcpyHtoD(memory, "bytes", 6)); }

static inline void load_another(void) {
    CUmodule module;
    ENSURE(!cuModuleLoadData(&module, ".version 8.1\n.target sm_75\n.visible .entry another()\n{\nret;\n}\n"));
}

// A tracer asks for the context in the midst of recording a launch on the default stream. If none
// does, the program asks.
static inline void launch_and_ask(void) {
    CUcontext context;
    int n = ++last_number;
    CUresult result = cuLaunchKernel(saxpy, 1 + n % 3, 1, 1, 256, 1, 1, 0, NULL, SAXPY_ARGS(n, 0), NULL);
    ENSURE(!cuCtxGetCurrent(&context));
    SAY("[%d, %d]\n", n, result);
}

// Makes the call that `name` stands for, and has the driver run `callback` inside it.
static inline void call_with_inside(const char *name, void (*callback)(void)) {
    static const struct {
        const char *name, *entry_point;
        void (*make)(void);
    } CALLS[] = {
        {"wait", "cuStreamSynchronize", wait_for_stream},  {"copy", "cuMemcpyHtoD", copy_to_device},
        {"load", "cuModuleLoadData", load_another},        {"launch", "cuLaunchKernel", launch_well},
        {"refused", "cuLaunchKernel", launch_too_wide},    {"extended", "cuLaunchKernelEx", launch_extended},
        {"replay", "cuGraphLaunch", replay_graph},         {"tracer", "cuCtxGetCurrent", launch_and_ask},
    };
    size_t i = 0;
    while (!IS(CALLS[i].name, name)) ENSURE(++i < COUNT(CALLS));
    standInInsideNext(CALLS[i].entry_point, callback);
    CALLS[i].make();
}

static inline void raise_signal(void) { raise(SIGUSR1); }

static inline void on_signal(int number, void (*handler)(int), int flags) {
    ENSURE(!sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL));
}
