// Captures that go wrong or take unusual forms. Captured launches are caller 1's.
#include "graphs.h"

int main(void) {
    CUgraph graph;
    use_device(0);
    CUfunction saxpy = load_saxpy();
    CUstream stream = new_stream();

    // Spoilt by a wait, after which the stream is an ordinary one again.
    MUST(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    launch_saxpy(saxpy, 1, 1, stream);
    CALL(cuStreamSynchronize, stream);
    CALL(cuStreamEndCapture, stream, &graph);
    launch_saxpy(saxpy, 2, 0, stream);

    // Refused, so it never began.
    CALL(cuStreamBeginCapture, CU_STREAM_LEGACY, CU_STREAM_CAPTURE_MODE_GLOBAL);
    launch_saxpy(saxpy, 3, 0, CU_STREAM_LEGACY);

    // Into a graph that exists, with a refused end on the way.
    MUST(cuStreamBeginCaptureToGraph, stream, new_graph(), NULL, NULL, 0, CU_STREAM_CAPTURE_MODE_GLOBAL);
    CALL(cuStreamEndCapture, new_stream(), &graph);
    launch_saxpy(saxpy, 4, 1, stream);
    MUST(cuStreamEndCapture, stream, &graph);
    CUgraphExec inner = instantiate(graph);

    // A graph launch that is itself captured runs nothing yet.
    MUST(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    MUST(cuGraphLaunch, inner, stream);
    MUST(cuStreamEndCapture, stream, &graph);
    replay(instantiate(graph));

    // Nor does one that is refused.
    CALL(cuGraphLaunch, inner, (CUstream)0x100);
    replay(inner);
}
