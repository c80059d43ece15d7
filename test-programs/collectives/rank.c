// usage: RANK=R WORLD_SIZE=N rank 'STEP; STEP; ...'
//
// One rank of a job on the stand-in NCCL, which it links unless built with -DNCCL_BY_DLSYM. The steps:
//
//   init [nonblocking|scalable]   init_all N      Each makes communicators, numbered on from 0, and
//   split mod|div|below N         shrink RANK...  goes on with the first that it made.
//   on COMMUNICATOR    stream NUMBER    destroy    config (later collectives take one)
//   renew (destroys the communicator that was made last, and makes another in its place)
//   OPERATION COUNT [DTYPE [REDUCTION [ROOT_OR_PEER]]], in NCCL's numbers; by default float32, sum and 0
//   {    }    simulate (in place of `}`)    capture    end    update (in place of `end`)    replay
//   kernel NAME [NUMBER]    takes NUMBER (later collectives)    sync
//   bulk (a kernel with large arguments)    beside (another thread makes many launches)
//   repeat N ... done    kill    stall (prints "blocked")    wait (the same, then sync)
//
// It prints what each call to NCCL returned, unless that is success.
#include "program.h"

#include <signal.h>

#include "nccl_stand_in.h"

#ifdef NCCL_BY_DLSYM
#define NCCL(name) ((__typeof__(&name))dlsym(dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL), #name))
#else
#define NCCL(name) name
#endif
#define TRY(name, ...) (errno = ERRNO_BEFORE, settle(#name, NCCL(name)(__VA_ARGS__)))
#define COLLECTIVE(name, ...)                                                              \
    (has_config ? TRY(name##Config, buffer, buffer, __VA_ARGS__, *comm, stream, &config) \
                : TRY(name, buffer, buffer, __VA_ARGS__, *comm, stream))

static ncclComm_t comms[64], *comm = comms;
static int made, rank, ranks;
static CUstream streams[4], stream;
static CUgraphExec executable;
static pthread_t beside;
static bool has_config;

static void settle(const char *call, ncclResult_t result) {
    if (result || errno != ERRNO_BEFORE) SAY("%s: %d, errno %d\n", call, result, errno);
    if (result == ncclInProgress) NCCL(ncclCommGetAsyncError)(*comm, &result);
}

static bool collective(const char *verb, const char *rest) {
    size_t count = 0;
    int dtype = ncclFloat32, op = ncclSum, target = 0;
    char buffer[1];
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    sscanf(rest, "%zu %d %d %d", &count, &dtype, &op, &target);
    if (IS(verb, "all_reduce")) COLLECTIVE(ncclAllReduce, count, dtype, op);
    else if (IS(verb, "reduce")) COLLECTIVE(ncclReduce, count, dtype, op, target);
    else if (IS(verb, "reduce_scatter")) COLLECTIVE(ncclReduceScatter, count, dtype, op);
    else if (IS(verb, "broadcast")) COLLECTIVE(ncclBroadcast, count, dtype, target);
    else if (IS(verb, "gather")) COLLECTIVE(ncclGather, count, dtype, target);
    else if (IS(verb, "scatter")) COLLECTIVE(ncclScatter, count, dtype, target);
    else if (IS(verb, "all_gather")) COLLECTIVE(ncclAllGather, count, dtype);
    else if (IS(verb, "all_to_all")) COLLECTIVE(ncclAlltoAll, count, dtype);
    else if (IS(verb, "bcast")) TRY(ncclBcast, buffer, count, dtype, target, *comm, stream);
    else if (IS(verb, "send")) TRY(ncclSend, buffer, count, dtype, target, *comm, stream);
    else if (IS(verb, "recv")) TRY(ncclRecv, buffer, count, dtype, target, *comm, stream);
    else return false;
    return true;
}

static void init(const char *how) {
    ncclUniqueId id;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    TRY(ncclGetUniqueId, &id);
    comm = &comms[made++];
    config.blocking = !IS(how, "nonblocking");
    if (!config.blocking) TRY(ncclCommInitRankConfig, comm, ranks, id, rank, &config);
    else if (IS(how, "scalable")) TRY(ncclCommInitRankScalable, comm, ranks, rank, 1, &id, &config);
    else TRY(ncclCommInitRank, comm, ranks, id, rank);
}

static void split(const char *how, int by) {
    static int colors[1 << 16];
    int own, size;
    TRY(ncclCommUserRank, *comm, &own);
    TRY(ncclCommCount, *comm, &size);
    for (int i = 0; i < size; i++) colors[i] = IS(how, "mod") ? i % by : IS(how, "div") ? i / by : i < by ? 0 : -1;
    NCCL(standInNcclExpectColors)(colors);
    TRY(ncclCommSplit, *comm, colors[own], own, &comms[made], NULL);
    comm = &comms[made++];
}

static void end_capture(bool updates) {
    CUgraph graph;
    MUST(cuStreamEndCapture, stream, &graph);
    if (updates) MUST(cuGraphExecUpdate, executable, graph, &(CUgraphExecUpdateResultInfo){0});
    else MUST(cuGraphInstantiate, &executable, graph, 0);
}

static void kernel(const char *name, int number) {
    static struct { char *name; CUfunction function; } known[16];
    size_t at = 0;
    while (known[at].name && !IS(known[at].name, name)) at++;
    if (!known[at].name) known[at].name = strdup(name), known[at].function = load_kernel(name, SIZES(4), NULL);
    CU(cuLaunchKernel)(known[at].function, 1, 1, 1, 32, 1, 1, 0, stream, (void *[]){&number}, NULL);
}

static void bulk(void) {
    static CUfunction function;
    if (!function) function = load_kernel("bulk", SIZES(200, 200), NULL);
    MUST(cuLaunchKernel, function, 1, 1, 1, 32, 1, 1, 0, stream, ((void *[]){(char[200]){0}, (char[200]){0}}), NULL);
}

static void *launch_beside(void *unused) {
    use_device(0);
    CUfunction saxpy = load_saxpy();
    for (int n = 0; n < 50000; n++) launch_saxpy(saxpy, n, 0, streams[0]);
    return NULL;
}

static void step(const char *verb, const char *rest) {
    char word[64] = "";
    int first = atoi(rest), second = 0;
    int given = sscanf(rest, "%63s %d", word, &second);
    if (IS(verb, "init")) init(word);
    else if (IS(verb, "init_all")) comm = &comms[made], made += first, TRY(ncclCommInitAll, comm, first, NULL);
    else if (IS(verb, "split")) split(word, second);
    else if (IS(verb, "shrink")) TRY(ncclCommShrink, *comm, (int[]){first, second}, given, &comms[made], NULL, 0), comm = &comms[made++];
    else if (IS(verb, "destroy")) TRY(ncclCommDestroy, *comm);
    else if (IS(verb, "renew")) TRY(ncclCommDestroy, *comm), made--, init(word);
    else if (IS(verb, "on")) comm = &comms[first];
    else if (IS(verb, "stream")) stream = streams[first];
    else if (IS(verb, "config")) has_config = true;
    else if (IS(verb, "{")) TRY(ncclGroupStart);
    else if (IS(verb, "}")) TRY(ncclGroupEnd);
    else if (IS(verb, "simulate")) TRY(ncclGroupSimulateEnd, NULL);
    else if (IS(verb, "capture")) MUST(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    else if (IS(verb, "end") || IS(verb, "update")) end_capture(IS(verb, "update"));
    else if (IS(verb, "replay")) MUST(cuGraphLaunch, executable, stream);
    else if (IS(verb, "kernel")) kernel(word, second);
    else if (IS(verb, "bulk")) bulk();
    else if (IS(verb, "beside")) beside = spawn(launch_beside, NULL);
    else if (IS(verb, "takes")) NCCL(standInNcclSetNumber)(first);
    else if (IS(verb, "sync")) CU(cuCtxSynchronize)();
    else if (IS(verb, "kill")) raise(SIGKILL);
    else if (IS(verb, "stall")) SAY("blocked\n"), pause();
    else if (IS(verb, "wait")) SAY("blocked\n"), CU(cuCtxSynchronize)();
    else ENSURE(collective(verb, rest));
}

// Runs the steps up to `done` or the end, and returns where that is.
static char **run(char **steps) {
    for (; *steps; steps++) {
        char verb[32];
        int length;
        if (sscanf(*steps, "%31s%n", verb, &length) != 1) continue;
        if (IS(verb, "done")) break;
        if (!IS(verb, "repeat")) {
            step(verb, *steps + length);
            continue;
        }
        char **body = steps + 1;
        for (int left = atoi(*steps + length); left > 0; left--) steps = run(body);
    }
    return steps;
}

int main(int argc, char **argv) {
    rank = atoi(getenv("RANK") ?: getenv("OWN_RANK") ?: "0");
    ranks = atoi(getenv("WORLD_SIZE") ?: getenv("OWN_SIZE") ?: "1");
    use_device(0);
    for (size_t i = 0; i < COUNT(streams); i++) streams[i] = new_stream();
    stream = streams[0];
    char **steps = calloc(strlen(argv[1]) + 2, sizeof *steps), *text = strdup(argv[1]);
    for (char **next = steps; (*next = strsep(&text, ";"));) next++;
    run(steps);
    if (beside) pthread_join(beside, NULL);
}
