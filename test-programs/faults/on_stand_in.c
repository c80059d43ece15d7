// usage: on_stand_in sound|freed|replay|large-block|endless. For the stand-in driver, whose switches
// make a launch fault or hang. In `freed`, launch 38 of 100 is given freed memory.
#include "program.h"

enum { BYTES = 4 << 20 };

static CUfunction scale;
static CUstream stream;

static CUresult launch(CUdeviceptr x, unsigned threads) {
    return cuLaunchKernel(scale, 4096, 1, 1, threads, 1, 1, 0, stream, (void *[]){&x, &(int){1 << 20}}, NULL);
}

// Launches 1 and 2 are captures, 3 and 6 the graph's, and 8 is given freed memory.
static void replay(CUdeviceptr x, CUdeviceptr gone) {
    CUgraph graph;
    CUgraphExec executable;
    MUST(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    launch(x, 256);
    launch(gone + 512, 256);
    MUST(cuStreamEndCapture, stream, &graph);
    MUST(cuGraphInstantiate, &executable, graph, 0);
    MUST(cuGraphLaunch, executable, stream);
    MUST(cuMemFree, gone);
    MUST(cuGraphLaunch, executable, stream);
}

int main(int argc, char **argv) {
    ENSURE(argc == 2);
    CUdeviceptr x, gone;
    use_device(0);
    scale = load_kernel("_Z5scalePfi", SIZES(8, 4), NULL);
    stream = new_stream();
    MUST(cuMemAlloc, &x, BYTES);
    MUST(cuMemAlloc, &gone, BYTES);
    if (IS(argv[1], "replay")) replay(x, gone);
    else if (IS(argv[1], "large-block")) launch(x, 2048);
    else for (int id = 1; id <= 100; id++) {
        launch(id == 38 && IS(argv[1], "freed") ? gone + 512 : x, 256);
        if (id == 31) MUST(cuMemFree, gone);
    }
    SAY("launched\n");
    while (IS(argv[1], "endless") && !launch(x, 256)) usleep(1000);
    CALL(cuStreamSynchronize, stream);
}
