// While the main thread is inside any call to the driver, a tracer's own included, another thread
// loads, launches and unloads. A lock held across the call would stop both.
#include "graphs.h"

static pthread_t main_thread;
static _Atomic bool finished;

static void work(void) {
    CUmodule module;
    CUdeviceptr memory;
    use_device(0);
    CUfunction saxpy = load_kernel(SAXPY, SAXPY_SIZES, &module);
    CUstream stream = new_stream();
    CUgraphNode node;
    launch_saxpy(saxpy, 1, 0, stream);
    launch_saxpy(saxpy, 2, 0, NULL);
    CUgraphExec executable = instantiate(chain(saxpy, 3, 1, &node));
    MUST(cuGraphExecKernelNodeSetParams, executable, node, NODE(saxpy, 4));
    replay(executable);
    MUST(cuMemAlloc, &memory, 64);
    MUST(cuMemFree, memory);
    MUST(cuStreamSynchronize, stream);
    MUST(cuGraphExecDestroy, executable);
    MUST(cuStreamDestroy, stream);
    MUST(cuModuleUnload, module);
}

static void *work_meanwhile(void *unused) {
    work();
    return NULL;
}

static void on_call(const char *call) {
    if (finished || !pthread_equal(pthread_self(), main_thread)) return;
    struct timespec deadline = {time(NULL) + 20};
    if (!pthread_timedjoin_np(spawn(work_meanwhile, NULL), NULL, &deadline)) return;
    SAY("another thread is stuck while this one is in %s\n", call);
    _exit(1);
}

int main(void) {
    main_thread = pthread_self();
    standInOnEveryCall(on_call);
    work();
    finished = true;
}
