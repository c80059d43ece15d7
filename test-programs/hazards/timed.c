// timed HOW: launches whose numbers all differ, so that under STAND_IN_NUMBER_NS each has a time of its own.
#include "graphs.h"

#include <sys/wait.h>

enum { THREADS = 4, EACH = 600, CHILDREN = 100 };
static CUfunction saxpy[2];
static CUstream shared[2];
static pthread_barrier_t together;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

static void *on_streams(void *argument) {
    int thread = (intptr_t)argument, device = thread % 2;
    use_device(device);
    CUstream streams[] = {new_stream(), new_stream(), CU_STREAM_PER_THREAD, shared[device], NULL};
    // Where one buffer serves all threads, nothing says which of two launches at one moment came first.
    bool takes_turns = getenv("STAND_IN_CUPTI_SHARED");
    pthread_barrier_wait(&together);
    for (int i = 1; i <= EACH; i++) {
        if (takes_turns) pthread_mutex_lock(&turn);
        launch_saxpy(saxpy[device], thread * EACH + i, thread, streams[i % COUNT(streams)]);
        // No record comes for a launch that was refused.
        if (i % 50 == 0) ENSURE(cuLaunchKernel(saxpy[device], 1, 1, 1, 256, 1, 1, 0, streams[0], NULL, NULL));
        if (takes_turns) pthread_mutex_unlock(&turn);
    }
    MUST(cuCtxSynchronize);
    return NULL;
}

static void threads(void) {
    pthread_t all[THREADS];
    for (int device = 0; device < 2; device++) {
        use_device(device);
        saxpy[device] = load_saxpy();
        shared[device] = new_stream();
    }
    pthread_barrier_init(&together, NULL, THREADS);
    for (intptr_t i = 0; i < THREADS; i++) all[i] = spawn(on_streams, (void *)i);
    for (int i = 0; i < THREADS; i++) pthread_join(all[i], NULL);
}

// Its kernels are alike but for their numbers, and like the plain launches between the replays.
static void graphs(void) {
    CUgraph graph;
    CUgraphNode nodes[40];
    size_t count = COUNT(nodes);
    use_device(0);
    CUfunction kernel = load_saxpy();
    CUstream stream = new_stream();
    MUST(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    for (size_t n = 1; n <= count; n++) launch_saxpy(kernel, n, 0, stream);
    MUST(cuStreamEndCapture, stream, &graph);
    MUST(cuGraphGetNodes, graph, nodes, &count);
    CUgraphExec executable = instantiate(graph);
    for (int round = 1; round <= 20; round++) {
        MUST(cuGraphLaunch, executable, stream);
        launch_saxpy(kernel, 100 + round, 0, stream);
        MUST(cuGraphExecKernelNodeSetParams, executable, nodes[round], NODE(kernel, 200 + round));
        MUST(cuGraphNodeSetEnabled, executable, nodes[0], round % 2);
    }
    MUST(cuStreamSynchronize, stream);
}

// The two graphs differ only in their GPU and their number.
static void *replay_on(void *argument) {
    int device = (intptr_t)argument;
    use_device(device);
    CUDA_KERNEL_NODE_PARAMS kernel = {load_saxpy(), 1, 1, 1, 256, 1, 1, 0, SAXPY_ARGS(1000 + device, device)};
    CUgraph graph = new_graph();
    MUST(cuGraphAddKernelNode, &(CUgraphNode){0}, graph, NULL, 0, &kernel);
    CUgraphExec executable = instantiate(graph);
    for (int round = 0; round < 200; round++) {
        pthread_barrier_wait(&together);
        replay(executable);
    }
    MUST(cuCtxSynchronize);
    return NULL;
}

static void twin_graphs(void) {
    pthread_barrier_init(&together, NULL, 2);
    pthread_t other = spawn(replay_on, (void *)1);
    replay_on(0);
    pthread_join(other, NULL);
}

// Each context is gone before the next is made, and they share a handle.
static void contexts(void) {
    MUST(cuInit, 0);
    for (int round = 0; round < 4; round++) {
        CUcontext context;
        MUST(cuCtxCreate, &context, NULL, 0, round % 2);
        launch_saxpys(load_saxpy(), 10 * round + 1, 10 * round + 10, 0);
        MUST(cuCtxSynchronize);
        MUST(cuCtxDestroy, context);
    }
}

static void launch_and_wait(int first, int last) {
    use_device(0);
    launch_saxpys(load_saxpy(), first, last, 0);
    MUST(cuCtxSynchronize);
}

static void *launch_meanwhile(void *unused) {
    launch_and_wait(11, 3000);
    return NULL;
}

// The first child comes before CUDA does, and uses it. The others only run their exit handlers.
static void forks(void) {
    int status;
    if (!fork()) {
        launch_and_wait(5001, 5010);
        exit(0);
    }
    launch_and_wait(1, 10);
    pthread_t thread = spawn(launch_meanwhile, NULL);
    for (int child = 0; child < CHILDREN; child++) {
        if (fork()) continue;
        alarm(30);
        exit(cuInit(0) != CUDA_ERROR_NOT_INITIALIZED);
    }
    pthread_join(thread, NULL);
    while (wait(&status) > 0) ENSURE(status == 0);
}

// Three streams have ten launches each, and nothing waits for the last.
static void unawaited(void) {
    use_device(0);
    CUfunction kernel = load_saxpy();
    for (int first = 1; first <= 21; first += 10) {
        CUstream stream = new_stream();
        for (int n = first; n < first + 10; n++) launch_saxpy(kernel, n, 0, stream);
        if (first < 21) MUST(cuStreamSynchronize, stream);
    }
}

// Between launches, copies and memsets whose sizes repeat, on two streams. Some are refused.
static void copies(void) {
    use_device(0);
    CUfunction kernel = load_saxpy();
    CUstream streams[] = {new_stream(), NULL};
    CUdeviceptr memory;
    char host[64] = {0};
    MUST(cuMemAlloc, &memory, sizeof host);
    for (int n = 1; n <= 300; n++) {
        CUstream stream = streams[n % 2];
        MUST(cuMemcpyHtoDAsync, memory, host, 1 + n % 7, stream);
        if (n % 3) launch_saxpy(kernel, n, 0, stream);
        if (n % 50 == 0) ENSURE(cuMemcpyHtoDAsync(0, host, 1 + n % 5, stream));
        MUST(cuMemsetD32Async, memory, 0, 1 + n % 5, stream);
    }
    MUST(cuMemcpyDtoH, host, memory, sizeof host);
    MUST(cuCtxSynchronize);
}

int main(int argc, char **argv) {
    if (IS(argv[1], "threads")) threads();
    else if (IS(argv[1], "graphs")) graphs();
    else if (IS(argv[1], "twin_graphs")) twin_graphs();
    else if (IS(argv[1], "contexts")) contexts();
    else if (IS(argv[1], "forks")) forks();
    else if (IS(argv[1], "copies")) copies();
    else unawaited();
}
