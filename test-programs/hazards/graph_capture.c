// Captures a graph over two streams in each capture mode, while another thread launches for real,
// and replays it twice. Captured launches are caller 1's.
#include "graphs.h"

static CUfunction saxpy;

static void *launch_meanwhile(void *unused) {
    use_device(0);
    CUstream stream = new_stream();
    launch_saxpy(load_saxpy(), 1, 2, stream);
    launch_saxpy(saxpy, 2, 2, stream);
    return NULL;
}

static void capture(CUstreamCaptureMode mode, CUstream origin, CUdeviceptr memory) {
    CUstream side = new_stream();
    CUevent event;
    CUgraph graph;
    MUST(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    launch_saxpy(saxpy, 1, 0, side);

    MUST(cuStreamBeginCapture, origin, mode);
    launch_saxpy(saxpy, 1, 1, origin);
    MUST(cuEventRecord, event, origin);
    MUST(cuStreamWaitEvent, side, event, 0);
    launch_saxpy(load_kernel("first_seen_in_capture", SAXPY_SIZES, NULL), 2, 1, side);
    pthread_join(spawn(launch_meanwhile, NULL), NULL);
    MUST(cuMemsetD8Async, memory, 0, 16, side);
    MUST(cuEventRecord, event, side);
    MUST(cuStreamWaitEvent, origin, event, 0);
    launch_saxpy(saxpy, 3, 1, origin);
    MUST(cuStreamEndCapture, origin, &graph);

    describe(graph);
    CUgraphExec executable = instantiate(graph);
    MUST(cuGraphDestroy, graph);
    launch_saxpy(saxpy, 2, 0, side);
    MUST(cuGraphLaunch, executable, origin);
    MUST(cuGraphLaunch, executable, side);
    MUST(cuGraphExecDestroy, executable);
}

int main(void) {
    CUdeviceptr memory;
    use_device(0);
    saxpy = load_saxpy();
    MUST(cuMemAlloc, &memory, 16);
    capture(CU_STREAM_CAPTURE_MODE_GLOBAL, new_stream(), memory);
    capture(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, new_stream(), memory);
    capture(CU_STREAM_CAPTURE_MODE_RELAXED, CU_STREAM_PER_THREAD, memory);
    CALL(cuCtxSynchronize);
}
