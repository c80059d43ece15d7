// A stand-in for libcupti.so.13, on the stand-in driver. It has activity records of kernels, copies and memsets.
//
// Like the real one it has one client, the last to register, which also gets the buffers that an
// earlier one lent. It asks for a buffer inside a launch, keeps one for each thread, and calls its
// client with a lock held that launches need. Times are those that the driver's switches plant.
//
// STAND_IN_CUPTI_SHARED=1    All threads fill one buffer, as before CUDA 12.3.
// STAND_IN_CUPTI_DROP_AT=N   Kernel N (from 1) gets no record, and counts as dropped.
// STAND_IN_CUPTI_BLANK_AT=N  Its record has no times, as when the GPU is out of memory for them.
#define _GNU_SOURCE
#include <cupti_activity.h>
#include <pthread.h>
#include <search.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "stand_in.h"

typedef CUpti_ActivityKernel10 Record;
// CUPTI's clock counts from 1970, so it is far from any other that a client has.
static const uint64_t EPOCH_NS = 1700000000000000000;

typedef struct Buffer {
    Record *records;
    size_t bytes, room, count;
    uint64_t thread, complete_at_ns;
    struct Buffer *next;
} Buffer;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Buffer *buffers; // oldest first
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static bool is_old, is_per_thread, trusts_zeros;
static _Atomic bool has_subscriber;
static uint64_t drop_at, blank_at, kernels;
static size_t dropped;

static void unlock(int *guard) { pthread_mutex_unlock(&lock); }
#define LOCKED() int guard __attribute__((cleanup(unlock))) = pthread_mutex_lock(&lock)
#define REQUIRE(condition, error) \
    if (!(condition)) return CUPTI_ERROR_##error

static uint64_t number(const char *variable) { return strtoull(getenv(variable) ?: "0", NULL, 10); }

// The real one does nothing about a fork. This one lets a child go on, without its parent's records.
static void in_child(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    buffers = NULL;
}

__attribute__((constructor)) static void start(void) {
    is_old = number("STAND_IN_CUPTI_SHARED");
    is_per_thread = !is_old;
    drop_at = number("STAND_IN_CUPTI_DROP_AT");
    blank_at = number("STAND_IN_CUPTI_BLANK_AT");
    pthread_atfork(NULL, NULL, in_child);
}

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

// A record's name outlives its module.
static const char *lasting(const char *name) {
    static void *names;
    int (*compare)(const void *, const void *) = (void *)strcmp;
    return *(const char **)(tfind(name, &names, compare) ?: tsearch(strdup(name), &names, compare));
}

// A copy's record has a kernel's room.
static bool is_kernel(const Record *record) { return record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL; }

// The kernels of a graph launch can lie in any order, so they are given backwards.
static void reverse_each_call(Record *records, size_t count) {
    for (size_t first = 0, end; first < count; first = end) {
        for (end = first + 1; end < count && records[end].correlationId == records[first].correlationId; end++)
            if (!is_kernel(records + first) || !is_kernel(records + end)) break;
        for (size_t low = first, high = end - 1; low < high; low++, high--) {
            Record swapped = records[low];
            records[low] = records[high];
            records[high] = swapped;
        }
    }
}

typedef enum { FULL_AND_COMPLETE, COMPLETE, ALL } Which;

static void hand_back(Which which) {
    uint64_t now = now_ns();
    for (Buffer **link = &buffers, *it; (it = *link);) {
        if (which != ALL && (it->complete_at_ns > now || (which == FULL_AND_COMPLETE && it->count < it->room))) {
            link = &it->next;
            continue;
        }
        *link = it->next;
        for (Record *record = it->records; record < it->records + it->count; record++)
            if (is_kernel(record) && record->end > EPOCH_NS + now) record->start = record->end = 0;
        reverse_each_call(it->records, it->count);
        complete(NULL, 0, (uint8_t *)it->records, it->bytes, it->count * sizeof(Record));
        free(it);
    }
}

// Null if the client declines.
static Buffer *buffer_with_room(void) {
    static uint64_t threads;
    static __thread uint64_t own;
    if (!own) own = ++threads;
    uint64_t thread = is_per_thread ? own : 0;
    Buffer **link = &buffers;
    for (; *link; link = &(*link)->next)
        if ((*link)->thread == thread && (*link)->count < (*link)->room) return *link;

    uint8_t *bytes = NULL;
    size_t size = 0, most = 0;
    request(&bytes, &size, &most);
    size_t room = most && most < size / sizeof(Record) ? most : size / sizeof(Record);
    if (!bytes || !room) return NULL;
    if ((uintptr_t)bytes % 8 || (trusts_zeros && (bytes[0] || memcmp(bytes, bytes + 1, size - 1)))) {
        fputs("stand-in CUPTI: a buffer is not aligned, or not all zeros as its client promised\n", stderr);
        abort();
    }
    *link = malloc(sizeof(Buffer));
    **link = (Buffer){.records = (Record *)bytes, .bytes = size, .room = room, .thread = thread};
    return *link;
}

static void on_kernel(const StandInKernel *kernel) {
    LOCKED();
    hand_back(FULL_AND_COMPLETE);
    Buffer *buffer = ++kernels == drop_at || !request ? NULL : buffer_with_room();
    if (!buffer) {
        dropped++;
        return;
    }
    bool timed = kernels != blank_at && kernel->end_ns != STAND_IN_NEVER;
    if (kernel->end_ns > buffer->complete_at_ns) buffer->complete_at_ns = kernel->end_ns;
    buffer->records[buffer->count++] = (Record){
        .kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
        .start = timed ? EPOCH_NS + kernel->start_ns : 0,
        .end = timed ? EPOCH_NS + kernel->end_ns : 0,
        .deviceId = kernel->device,
        .contextId = kernel->context,
        .streamId = kernel->stream,
        .gridX = kernel->grid[0],
        .gridY = kernel->grid[1],
        .gridZ = kernel->grid[2],
        .blockX = kernel->block[0],
        .blockY = kernel->block[1],
        .blockZ = kernel->block[2],
        .dynamicSharedMemory = kernel->shared_bytes,
        .correlationId = kernel->call,
        .gridId = kernels,
        .name = lasting(kernel->name),
        .graphNodeId = kernel->node,
        .graphId = kernel->graph,
    };
}

#define STORE(Type, KIND)                                                  \
    memcpy(record,                                                         \
           &(Type){.kind = CUPTI_ACTIVITY_KIND_##KIND,                     \
                   .bytes = copy->bytes,                                   \
                   .start = EPOCH_NS + copy->start_ns,                     \
                   .end = EPOCH_NS + copy->end_ns,                         \
                   .streamId = copy->stream,                               \
                   .correlationId = copy->call},                           \
           sizeof(Type))

static void on_copy(const StandInCopy *copy) {
    LOCKED();
    hand_back(FULL_AND_COMPLETE);
    Buffer *buffer = request ? buffer_with_room() : NULL;
    if (!buffer) return;
    Record *record = buffer->records + buffer->count++;
    if (copy->is_memset) STORE(CUpti_ActivityMemset4, MEMSET);
    else STORE(CUpti_ActivityMemcpy6, MEMCPY);
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc callback, void *data) {
    REQUIRE(subscriber, INVALID_PARAMETER);
    REQUIRE(!__atomic_exchange_n(&has_subscriber, true, __ATOMIC_SEQ_CST), MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
    *subscriber = (CUpti_SubscriberHandle)&has_subscriber;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle subscriber) {
    REQUIRE(subscriber == (CUpti_SubscriberHandle)&has_subscriber && has_subscriber, INVALID_PARAMETER);
    has_subscriber = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t *size, void *value) {
    LOCKED();
    bool *flag = attribute == CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER               ? &trusts_zeros
                 : attribute == CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER && !is_old ? &is_per_thread
                                                                                          : NULL;
    REQUIRE(flag && size && value, INVALID_PARAMETER);
    REQUIRE(*size >= 1, PARAMETER_SIZE_NOT_SUFFICIENT);
    *flag = *(uint8_t *)value;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc on_request,
                                           CUpti_BuffersCallbackCompleteFunc on_complete) {
    LOCKED();
    REQUIRE(on_request && on_complete, INVALID_PARAMETER);
    request = on_request;
    complete = on_complete;
    return CUPTI_SUCCESS;
}

// With the real one, a graph's records that are still held when it is switched off get the ends of later replays.
static void spoil_graphs_ends(void) {
    LOCKED();
    for (Buffer *it = buffers; it; it = it->next)
        for (Record *record = it->records; record < it->records + it->count; record++)
            if (is_kernel(record) && record->graphId && record->end) record->end += 1001;
}

// Memsets come and go with copies.
static CUptiResult turn(CUpti_ActivityKind kind, bool on) {
    if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && !on) spoil_graphs_ends();
    if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) standInOnKernel(on ? on_kernel : NULL);
    else if (kind == CUPTI_ACTIVITY_KIND_MEMCPY) standInOnCopy(on ? on_copy : NULL);
    else REQUIRE(kind == CUPTI_ACTIVITY_KIND_MEMSET, NOT_SUPPORTED);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) { return turn(kind, true); }
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) { return turn(kind, false); }

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
    LOCKED();
    REQUIRE(complete, INVALID_OPERATION);
    hand_back(flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED ? ALL : COMPLETE);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, CUpti_Activity **record) {
    REQUIRE(buffer && record, INVALID_PARAMETER);
    uint8_t *next = *record ? (uint8_t *)*record + sizeof(Record) : buffer;
    REQUIRE(next + sizeof(Record) <= buffer + used, MAX_LIMIT_REACHED);
    *record = (CUpti_Activity *)next;
    return CUPTI_SUCCESS;
}

// Asking resets the count.
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
    LOCKED();
    REQUIRE(count, INVALID_PARAMETER);
    *count = dropped;
    dropped = 0;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetStreamIdEx(CUcontext context, CUstream stream, uint8_t per_thread, uint32_t *id) {
    REQUIRE(id, INVALID_PARAMETER);
    *id = standInStreamNumber(context, stream, per_thread);
    return *id ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_STREAM;
}

CUptiResult cuptiGetTimestamp(uint64_t *ns) {
    REQUIRE(ns, INVALID_PARAMETER);
    *ns = EPOCH_NS + now_ns();
    return CUPTI_SUCCESS;
}
