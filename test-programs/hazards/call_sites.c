// Makes one call of each kind that has a call site, each from a function of its own.
#include "graphs.h"

#define APART __attribute__((noinline)) static

static CUfunction saxpy;
static CUstream stream;
static CUdeviceptr memory;
static CUgraph graph;

APART void loads(void) { saxpy = load_saxpy(); }
APART void allocates(void) { MUST(cuMemAlloc, &memory, 64); }
APART void copies(void) { MUST(cuMemcpyHtoD, memory, &graph, 8); }
APART void captures(void) { launch_saxpy(saxpy, 1, 0, stream); }
APART void replays(void) { MUST(cuGraphLaunch, instantiate(graph), stream); }
APART void waits(void) { MUST(cuStreamSynchronize, stream); }
APART void frees(void) { MUST(cuMemFree, memory); }
APART void fails(void) { ENSURE(cuStreamEndCapture(stream, &graph)); }

int main(void) {
    use_device(0);
    stream = new_stream();
    loads();
    allocates();
    copies();
    MUST(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    captures();
    MUST(cuStreamEndCapture, stream, &graph);
    replays();
    waits();
    frees();
    fails();
}
