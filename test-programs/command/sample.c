// A little of everything that a recording holds. The samples in src/trace/tests come from it.
#include "../hazards/graphs.h"

#include <nvtx3/nvToolsExt.h>

static CUfunction saxpy;

static void *launch_three(void *caller) {
    use_device(0);
    CUstream stream = new_stream();
    for (int n = 1; n <= 3; n++) launch_saxpy(saxpy, n, (intptr_t)caller, stream);
    return NULL;
}

static void replay_with_changes(void) {
    CUgraphNode nodes[2];
    CUgraphExec executable = instantiate(chain(saxpy, 10, 2, nodes));
    replay(executable);
    MUST(cuGraphExecKernelNodeSetParams, executable, nodes[1], NODE(saxpy, 12));
    replay(executable);
    MUST(cuGraphNodeSetEnabled, executable, nodes[0], 0);
    replay(executable);
}

static void capture(void) {
    CUgraph graph;
    CUstream stream = new_stream();
    MUST(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    launch_saxpy(saxpy, 20, 0, stream);
    MUST(cuStreamEndCapture, stream, &graph);
}

int main(void) {
    CUdeviceptr memory;
    CUmodule module;
    use_device(0);
    saxpy = load_saxpy();
    MUST(cuMemAlloc, &memory, 64);
    MUST(cuMemcpyHtoD, memory, (char[64]){0}, 64);
    pthread_t threads[] = {spawn(launch_three, (void *)1), spawn(launch_three, (void *)2)};
    for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);

    nvtxRangePushA("step");
    replay_with_changes();
    nvtxRangePop();
    capture();

    CALL(cuLaunchKernel, saxpy, 1, 1, 1, 4096, 1, 1, 0, NULL, SAXPY_ARGS(30, 0), NULL);
    CALL(cuModuleLoadData, &module, "no image");
    MUST(cuCtxSynchronize);
    MUST(cuMemFree, memory);
}
