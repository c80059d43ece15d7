// Starts the driver, says its pid, and then does as each line of input asks and answers "done".
//
//   launch N   Launches `light` N times.
//   steps N    Makes N steps, or goes on for ever if N is 0. A step launches `heavy` with the number 1000, launches
//              `light` three times with 10, copies once, and sleeps for 2 ms.
//   take N     Allocates N MiB.       give 0   Frees the last allocation.
//   wait 0     Waits for the GPU.     large 0  Launches with a block that is too large.
//   awkward 0  Launches a kernel whose name, like that of the range around it, tries to steer a terminal.
//   graphs N   Captures a graph of `heavy`, replays it and destroys it, N times.
//   exit N     Exits with N.
#include "program.h"

#include <nvtx3/nvToolsExt.h>

static CUfunction heavy, light;
static CUdeviceptr buffer, last;

static void launch(CUfunction kernel, int number, unsigned threads) {
    cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, NULL, (void *[]){&number}, NULL);
}

static void step(void) {
    launch(heavy, 1000, 32);
    for (int i = 0; i < 3; i++) launch(light, 10, 32);
    cuMemsetD8Async(buffer, 0, 1, NULL);
    usleep(2000);
}

static void replay_new_graph(void) {
    static CUstream stream;
    CUgraph graph;
    CUgraphExec executable;
    if (!stream) stream = new_stream();
    MUST(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    MUST(cuLaunchKernel, heavy, 1, 1, 1, 32, 1, 1, 0, stream, (void *[]){&(int){1000}}, NULL);
    MUST(cuStreamEndCapture, stream, &graph);
    MUST(cuGraphInstantiate, &executable, graph, 0);
    MUST(cuGraphLaunch, executable, stream);
    MUST(cuGraphExecDestroy, executable);
    MUST(cuGraphDestroy, graph);
}

static void launch_awkwardly(void) {
    nvtxRangePushA("range\033]0;title\a\033[?1049l\nforged");
    launch(load_kernel("evil\033c\033[2J\xe2\x80\xae", SIZES(4), NULL), 1, 32);
    nvtxRangePop();
}

int main(void) {
    use_device(0);
    heavy = load_kernel("heavy", SIZES(4), NULL);
    light = load_kernel("light", SIZES(4), NULL);
    MUST(cuMemAlloc, &buffer, 1 << 20);
    SAY("%d\n", getpid());
    char order[16];
    for (int n; scanf("%15s %d", order, &n) == 2; SAY("done\n")) {
        if (IS(order, "steps") && !n) SAY("begun\n");
        if (IS(order, "launch")) while (n--) launch(light, 10, 32);
        else if (IS(order, "steps")) for (int made = 0; !n || made < n; made++) step();
        else if (IS(order, "take")) MUST(cuMemAlloc, &last, (size_t)n << 20);
        else if (IS(order, "give")) MUST(cuMemFree, last);
        else if (IS(order, "wait")) cuCtxSynchronize();
        else if (IS(order, "large")) launch(light, 10, 2048);
        else if (IS(order, "awkward")) launch_awkwardly();
        else if (IS(order, "graphs")) while (n--) replay_new_graph();
        else if (IS(order, "exit")) return n;
        else ENSURE(!"the order is known");
    }
}
