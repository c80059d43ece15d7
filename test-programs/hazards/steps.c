// steps direct|idle|graph|awaited|threads COUNT: repeats a step of ten kernels, whose numbers are 10 to 100. They have one name, and
// two shapes. As a graph, each replay can be awaited. With threads, two of them each replay a graph of their own, alike but for numbers that are twice as large.
// With idle, the kernels all have the number 10, and each is launched on an idle GPU, by a call that takes 50 us to get to it.
#include "graphs.h"

static CUcontext context;
static CUfunction saxpy;
static int count;
static bool is_awaited;

static void step(CUstream stream, int scale) {
    for (int n = 10; n <= 100; n += 10)
        MUST(cuLaunchKernel, saxpy, 1 + (n > 50), 1, 1, 256, 1, 1, 0, stream, SAXPY_ARGS(n * scale, 0), NULL);
}

static int64_t now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void linger(void) {
    for (int64_t end = now_us() + 50; now_us() < end;) {}
}

typedef struct {
    CUstream stream;
    CUgraphExec executable;
} Captured;

static Captured capture(int scale) {
    CUgraph graph;
    CUstream stream = new_stream();
    MUST(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    step(stream, scale);
    MUST(cuStreamEndCapture, stream, &graph);
    return (Captured){stream, instantiate(graph)};
}

static void *replay_all(void *argument) {
    Captured *captured = argument;
    MUST(cuCtxSetCurrent, context);
    for (int i = 0; i < count; i++) {
        MUST(cuGraphLaunch, captured->executable, captured->stream);
        if (is_awaited) MUST(cuStreamSynchronize, captured->stream);
    }
    return NULL;
}

int main(int argc, char **argv) {
    count = atoi(argv[2]);
    context = use_device(0);
    saxpy = load_saxpy();
    if (IS(argv[1], "direct")) {
        for (int i = 0; i < count; i++) step(NULL, 1);
    } else if (IS(argv[1], "idle")) {
        for (int i = 0; i < count; i++) {
            standInInsideNext("cuLaunchKernel", linger);
            MUST(cuLaunchKernel, saxpy, 1, 1, 1, 256, 1, 1, 0, NULL, SAXPY_ARGS(10, 0), NULL);
            MUST(cuCtxSynchronize);
        }
    } else if (IS(argv[1], "graph") || (is_awaited = IS(argv[1], "awaited"))) {
        Captured own = capture(1);
        replay_all(&own);
    } else {
        Captured own = capture(1), others = capture(2);
        pthread_t other = spawn(replay_all, &others);
        replay_all(&own);
        pthread_join(other, NULL);
    }
    MUST(cuCtxSynchronize);
}
