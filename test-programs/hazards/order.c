// Launches a kernel that STAND_IN_HANG_ALONE keeps from ending, and orders other work behind it in each
// way that CUDA has. It prints which streams and events are held up, and never waits for those.
#include "graphs.h"

static CUfunction saxpy;

static CUevent new_event(void) {
    CUevent event;
    MUST(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    return event;
}

static void say(const char *what, CUresult query) {
    ENSURE(!query || query == CUDA_ERROR_NOT_READY);
    SAY("%s: %s\n", what, query ? "held" : "done");
}

static void launch_and_say(const char *what, CUstream stream) {
    static int n = 1;
    launch_saxpy(saxpy, ++n, 0, stream);
    say(what, CU(cuStreamQuery)(stream));
}

static void through_a_graph(CUevent behind) {
    CUgraph graph;
    CUstream stream = new_stream();
    CUevent from_graph = new_event();
    MUST(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    MUST(cuStreamWaitEvent, stream, behind, CU_EVENT_WAIT_EXTERNAL);
    MUST(cuEventRecordWithFlags, from_graph, stream, CU_EVENT_RECORD_EXTERNAL);
    MUST(cuStreamEndCapture, stream, &graph);
    launch_and_say("a stream that only captured a wait", stream);
    MUST(cuGraphLaunch, instantiate(graph), stream);
    say("an event that the graph records after its wait", CU(cuEventQuery)(from_graph));
}

int main(void) {
    unsigned flags;
    CUstream blocking;
    CUcontext second = use_device(1);
    CUfunction on_second = load_saxpy();
    CUstream second_stream = new_stream();
    CUcontext first = use_device(0);
    saxpy = load_saxpy();
    MUST(cuStreamCreate, &blocking, CU_STREAM_DEFAULT);
    CUstream apart = new_stream(), joined = new_stream();
    ENSURE(!CU(cuStreamGetFlags)(blocking, &flags) && flags == CU_STREAM_DEFAULT);
    ENSURE(!CU(cuStreamGetFlags)(apart, &flags) && flags == CU_STREAM_NON_BLOCKING);

    CUevent before = new_event(), behind = new_event(), reused = new_event();
    MUST(cuEventRecord, before, blocking);
    MUST(cuEventRecord, reused, blocking);
    launch_saxpy(saxpy, 1, 0, blocking);
    MUST(cuEventRecordWithFlags, behind, blocking, CU_EVENT_RECORD_DEFAULT);
    say("an event before it", CU(cuEventQuery)(before));
    say("an event behind it", CU(cuEventQuery)(behind));
    MUST(cuEventSynchronize, before);

    MUST(cuStreamWaitEvent, apart, before, 0);
    launch_and_say("a stream that waits for the earlier event", apart);
    MUST(cuStreamSynchronize, apart);
    MUST(cuStreamWaitEvent, joined, behind, 0);
    launch_and_say("a stream that waits for the later event", joined);
    launch_and_say("the thread's own stream", CU_STREAM_PER_THREAD);
    launch_and_say("the legacy stream", CU_STREAM_LEGACY);
    launch_and_say("the thread's own stream after the legacy one", CU_STREAM_PER_THREAD);
    through_a_graph(behind);
    MUST(cuEventDestroy, behind);

    MUST(cuCtxRecordEvent, first, reused);
    say("the context's event", CU(cuEventQuery)(reused));
    MUST(cuCtxSetCurrent, second);
    saxpy = on_second;
    launch_and_say("the other GPU", second_stream);
    MUST(cuCtxSynchronize);
    MUST(cuCtxWaitEvent, second, reused);
    launch_and_say("the other GPU, waiting for that event", second_stream);
}
