// The stand-in libnccl.so.2; see nccl_stand_in.h.
#include "program.h"

#include "nccl_stand_in.h"

struct ncclComm {
    int rank, ranks, blocking;
    bool is_ready, has_helper;
    pthread_t helper;
};

typedef struct {
    const char *call;
    ncclComm_t comm;
    CUstream stream;
} Task;

// A child that is made when its group ends, or by a non-blocking parent's thread.
typedef struct {
    ncclComm_t *output, comm;
} Birth;

typedef struct {
    Task *tasks;
    Birth births[16];
    size_t task_count, birth_count;
    CUcontext context;
} Work;

static __thread Work work;
static __thread int depth;
static __thread ncclResult_t group_error;
static const int *colors;
static int number, launching_calls, fail_at;
static const char *block_in;
static FILE *log_file;

__attribute__((constructor)) static void read_switches(void) {
    block_in = getenv("STAND_IN_NCCL_BLOCK_IN");
    fail_at = atoi(getenv("STAND_IN_NCCL_FAIL_AT") ?: "0");
    if (getenv("STAND_IN_NCCL_LOG")) ENSURE(log_file = fopen(getenv("STAND_IN_NCCL_LOG"), "ae"));
}

void standInNcclExpectColors(const int *expected) { colors = expected; }
void standInNcclSetNumber(int given) { number = given; }

static void block_if_asked(const char *call) {
    if (!block_in || !IS(block_in, call)) return;
    SAY("blocked\n");
    for (;;) pause();
}

static CUfunction kernel_for(const char *call) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct { const char *call; CUfunction kernel; } known[32];
    pthread_mutex_lock(&lock);
    size_t at = 0;
    while (known[at].call && known[at].call != call) at++;
    if (!known[at].call) {
        char name[64];
        bool is_pair = IS(call, "ncclSend") || IS(call, "ncclRecv");
        snprintf(name, sizeof name, "ncclDevKernel_%s", is_pair ? "SendRecv" : call + strlen("nccl"));
        known[at].call = call;
        known[at].kernel = load_kernel(name, SIZES(4), NULL);
    }
    pthread_mutex_unlock(&lock);
    return known[at].kernel;
}

static void *do_work(void *given) {
    Work *own = given;
    if (own->context) MUST(cuCtxSetCurrent, own->context);
    for (size_t i = 0; i < own->birth_count; i++) *own->births[i].output = own->births[i].comm;
    for (size_t i = 0; i < own->task_count; i++) {
        Task *task = &own->tasks[i];
        size_t first = 0;
        while (own->tasks[first].comm != task->comm) first++;
        if (first < i || task->comm->ranks == 1) continue;
        MUST(cuLaunchKernel, kernel_for(task->call), 1, 1, 1, 32, 1, 1, 0, task->stream, ((void *[]){&number}), NULL);
    }
    if (own != &work) free(own->tasks), free(own);
    return NULL;
}

// Does the thread's work, unless a group is open. A non-blocking `comm` has another thread do it.
static ncclResult_t take_up(ncclComm_t comm) {
    if (depth) return ncclSuccess;
    ncclResult_t result = group_error;
    if (work.task_count && fail_at && ++launching_calls == fail_at) result = ncclRemoteError;
    if (!result && comm && !comm->blocking) {
        Work *own = malloc(sizeof *own);
        *own = work;
        MUST(cuCtxGetCurrent, &own->context);
        work.tasks = NULL;
        comm->helper = spawn(do_work, own);
        comm->has_helper = true;
        result = ncclInProgress;
    } else if (!result) {
        do_work(&work);
    }
    work.task_count = work.birth_count = group_error = 0;
    return result;
}

static ncclResult_t enqueue(const char *call, size_t count, ncclDataType_t dtype, int op, int target, ncclComm_t comm,
                            cudaStream_t stream) {
    block_if_asked(call);
    if (!comm || !comm->is_ready || dtype >= ncclNumTypes || target < 0 || target >= comm->ranks) {
        if (depth) group_error = ncclInvalidArgument;
        return ncclInvalidArgument;
    }
    if (log_file) {
        fprintf(log_file, "{\"rank\":%d,\"ranks\":%d,\"call\":\"%s\",\"count\":%zu,\"dtype\":%d,\"op\":%d,\"target\":%d}\n",
                comm->rank, comm->ranks, call, count, dtype, op, target);
        fflush(log_file);
    }
    if (!work.tasks || work.task_count) work.tasks = realloc(work.tasks, (work.task_count + 1) * sizeof(Task));
    work.tasks[work.task_count++] = (Task){call, comm, stream};
    return take_up(comm);
}

ncclResult_t ncclGroupStart(void) { return depth++, ncclSuccess; }

ncclResult_t ncclGroupEnd(void) {
    if (!depth) return ncclInvalidUsage;
    if (!--depth) block_if_asked(__func__);
    return take_up(work.task_count ? work.tasks[0].comm : NULL);
}

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *info) {
    if (!--depth) work.task_count = 0;
    return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    // Ranks that ask in the same order get the same ids. They differ only at the far end.
    static char count;
    memset(id, 'n', sizeof *id);
    id->internal[NCCL_UNIQUE_ID_BYTES - 1] = getenv("STAND_IN_NCCL_ONE_ID") ? 0 : count++;
    return ncclSuccess;
}

static ncclComm_t new_comm(int rank, int ranks, int blocking) {
    ncclComm_t comm = malloc(sizeof *comm);
    *comm = (struct ncclComm){rank, ranks, blocking, .is_ready = true};
    return comm;
}

static ncclResult_t init(const char *call, ncclComm_t *output, int ranks, const ncclUniqueId *id, int rank,
                         ncclConfig_t *config) {
    block_if_asked(call);
    for (size_t i = 0; i < NCCL_UNIQUE_ID_BYTES - 1; i++) ENSURE(id->internal[i] == 'n');
    if (rank < 0 || rank >= ranks) return ncclInvalidArgument;
    *output = new_comm(rank, ranks, !config || config->blocking);
    (*output)->is_ready = (*output)->blocking;
    return (*output)->blocking ? ncclSuccess : ncclInProgress;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank) {
    return init(__func__, comm, ranks, &id, rank, NULL);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank, ncclConfig_t *config) {
    return init(__func__, comm, ranks, &id, rank, config);
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t *comm, int ranks, int rank, int count, ncclUniqueId *ids,
                                      ncclConfig_t *config) {
    return init(__func__, comm, ranks, ids, rank, config);
}

ncclResult_t ncclCommInitAll(ncclComm_t *comms, int count, const int *devices) {
    for (int rank = 0; rank < count; rank++) comms[rank] = new_comm(rank, count, true);
    return ncclSuccess;
}

static ncclResult_t bear(ncclComm_t parent, ncclComm_t *output, int rank, int ranks) {
    *output = NULL;
    if (ranks) work.births[work.birth_count++] = (Birth){output, new_comm(rank, ranks, parent->blocking)};
    return take_up(parent);
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *output, ncclConfig_t *config) {
    block_if_asked(__func__);
    int rank = 0, ranks = 0;
    for (int other = 0; other < comm->ranks && color != NCCL_SPLIT_NOCOLOR; other++) {
        ranks += colors[other] == color;
        rank += colors[other] == color && other < comm->rank;
    }
    return bear(comm, output, rank, ranks);
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int *excluded, int count, ncclComm_t *output, ncclConfig_t *config,
                            int flags) {
    int rank = comm->rank;
    for (int i = 0; i < count; i++) rank -= excluded[i] < comm->rank;
    return bear(comm, output, rank, comm->ranks - count);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
    if (comm->has_helper) pthread_join(comm->helper, NULL);
    comm->has_helper = false;
    comm->is_ready = true;
    return *state = ncclSuccess;
}

// The real one logs a warning if it is asked too early, which a traced program must not come to show.
ncclResult_t ncclCommCount(const ncclComm_t comm, int *ranks) {
    ENSURE(comm->is_ready);
    return *ranks = comm->ranks, ncclSuccess;
}

ncclResult_t ncclCommUserRank(const ncclComm_t comm, int *rank) {
    ENSURE(comm->is_ready);
    return *rank = comm->rank, ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    block_if_asked(__func__);
    return free(comm), ncclSuccess;
}

#define BUFFERS const void *from, void *to, size_t count, ncclDataType_t dtype
#define WHERE ncclComm_t comm, cudaStream_t stream
// Defines a collective and its twin that takes a configuration.
#define COLLECTIVE(name, op, target, ...)                                                                      \
    ncclResult_t name(__VA_ARGS__, WHERE) { return enqueue(#name, count, dtype, op, target, comm, stream); }   \
    ncclResult_t name##Config(__VA_ARGS__, WHERE, const ncclCollConfig_t *config) {                            \
        ENSURE(config->magic == NCCL_API_MAGIC);                                                               \
        return enqueue(#name, count, dtype, op, target, comm, stream);                                         \
    }

COLLECTIVE(ncclAllReduce, op, 0, BUFFERS, ncclRedOp_t op)
COLLECTIVE(ncclReduce, op, root, BUFFERS, ncclRedOp_t op, int root)
COLLECTIVE(ncclReduceScatter, op, 0, BUFFERS, ncclRedOp_t op)
COLLECTIVE(ncclBroadcast, 0, root, BUFFERS, int root)
COLLECTIVE(ncclGather, 0, root, BUFFERS, int root)
COLLECTIVE(ncclScatter, 0, root, BUFFERS, int root)
COLLECTIVE(ncclAllGather, 0, 0, BUFFERS)
COLLECTIVE(ncclAlltoAll, 0, 0, BUFFERS)

// As in NCCL, this goes through the loader, and so through any preload.
ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t dtype, int root, WHERE) {
    return ncclBroadcast(buffer, buffer, count, dtype, root, comm, stream);
}

ncclResult_t ncclSend(const void *buffer, size_t count, ncclDataType_t dtype, int peer, WHERE) {
    return enqueue(__func__, count, dtype, 0, peer, comm, stream);
}

ncclResult_t ncclRecv(void *buffer, size_t count, ncclDataType_t dtype, int peer, WHERE) {
    return enqueue(__func__, count, dtype, 0, peer, comm, stream);
}
