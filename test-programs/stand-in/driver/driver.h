// What the stand-in's source files share. stand_in.h describes its behaviour.
#pragma once
#define _GNU_SOURCE
// Declares every versioned entry point under its exported name.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "../newer.h"
#include "../stand_in.h"

#pragma GCC visibility push(hidden)

#ifdef STAND_IN_FUTURE
enum { DRIVER_VERSION = 99000 };
#else
enum { DRIVER_VERSION = 13000 };
#endif
enum { DEVICES = 2 };

// ---- state.c: switches, the log, the lock, handles

typedef struct {
    char *log;
    uint64_t fault_at, fault_lag, hang_at, copy_fault_at, block_at, block_ns, number_ns;
    CUresult fault_error, init_error;
    int version;
    bool no_code, no_queries, hang_alone, unlike_gpus, strict_fork;
} Switches;
extern Switches switches;
// Zero while a launch has nothing to do but check its arguments.
extern _Atomic int reasons_to_watch;
extern bool initialised, torn_down, forked_too_late, expects_signals;
extern _Atomic uint64_t kernels_run;
extern uint32_t calls_made;

int enter(const char *call);
int lock_quietly(void);
void leave(int *guard);
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *current_call(void);
_Noreturn void block_for_ever(void);
uint64_t now_ns(void);
void sleep_until(uint64_t ns);

// Opens an entry point that works before cuInit: logs it, and holds the driver's one lock until it returns.
#define EARLY_API()                                              \
    int guard __attribute__((cleanup(leave))) = enter(__func__); \
    if (torn_down) return CUDA_ERROR_DEINITIALIZED
// Opens any other.
#define API()    \
    EARLY_API(); \
    if (forked_too_late) return CUDA_ERROR_NOT_INITIALIZED
// Holds the lock through one of the stand-in's own functions, which is not logged.
#define LOCKED() int guard __attribute__((cleanup(leave))) = lock_quietly()
// A query leaves errno changed, as the real driver's system calls do.
#define QUERY() \
    API();      \
    errno = ENOTTY
#define REQUIRE(condition, error) \
    if (!(condition)) return CUDA_ERROR_##error
// Ends an entry point that gives one answer.
#define ANSWER(out, value)       \
    REQUIRE(out, INVALID_VALUE); \
    *out = value;                \
    return CUDA_SUCCESS
#define REQUIRE_DEVICE(device)             \
    REQUIRE(initialised, NOT_INITIALIZED); \
    REQUIRE(device >= 0 && device < DEVICES, INVALID_DEVICE)
#define TRY(call)                                \
    do {                                         \
        CUresult tried = (call);                 \
        if (tried != CUDA_SUCCESS) return tried; \
    } while (0)
// Defines an entry point and its per-thread twin. `result` can use `per_thread`.
#define TWINS(name, suffix, parameters, result) \
    CUresult name parameters {                  \
        API();                                  \
        const bool per_thread = false;          \
        return result;                          \
    }                                           \
    CUresult name##suffix parameters {          \
        API();                                  \
        const bool per_thread = true;           \
        return result;                          \
    }

// Handles point into pools, so that a wild or stale one can be refused. Every pooled struct starts
// with `bool live`.
typedef struct {
    char *slots;
    size_t slot_size, capacity, lowest_free, high_water;
} Pool;
#define POOL(name, type, count)             \
    static struct type name##_slots[count]; \
    Pool name = {(char *)name##_slots, sizeof(struct type), count, 0, 0}
#define EACH(handle, pool, type)                                                                \
    for (type handle = (type)pool.slots; handle < (type)pool.slots + pool.high_water; handle++) \
        if (handle->live)
void *take(Pool *pool);
void give_back(Pool *pool, void *handle);
static inline bool holds(const Pool *pool, const void *handle) {
    return (uintptr_t)handle - (uintptr_t)pool->slots < pool->slot_size * pool->capacity && *(const bool *)handle;
}
extern Pool contexts, streams, events, modules, libraries, functions, graphs, nodes, executables;

// ---- device.c

int device_attribute(CUdevice device, CUdevice_attribute attribute);

// ---- context.c

struct CUctx_st {
    bool live;
    CUdevice device;
    uint32_t number;
    CUstream legacy_stream;
    uint64_t not_before_ns; // set by a wait for an event
    CUcontext home;         // for a green context the primary one, else itself
    CUgreenCtx green;
};
extern __thread CUcontext current_context __attribute__((tls_model("initial-exec")));
CUcontext new_context(CUdevice device);
void destroy_context(CUcontext context);
CUcontext retain_primary(CUdevice device);
void release_primary(CUdevice device);

// ---- memory.c

void free_memory_of(CUcontext context);
bool is_allocated(CUdeviceptr address, size_t size);

// ---- image.c

typedef struct {
    size_t offset, size;
} Parameter;
typedef struct {
    char *name;
    size_t count;
    Parameter *parameters;
} Signature;
typedef struct {
    size_t count;
    Signature *kernels;
} Image;
CUresult read_image(Image *image, const void *bytes);
CUresult read_file(char **bytes, size_t *size, const char *path);
void free_image(Image *image);

// ---- module.c

typedef struct {
    unsigned x, y, z;
} Dim3;
enum { LEGACY_PARAMETER_BYTES = 4096 };
// Both a CUfunction and a CUkernel: launches take either.
struct CUfunc_st {
    bool live;
    const Signature *signature;
    CUmodule module;   // of a CUfunction
    CUlibrary library; // of a CUkernel
    struct {
        Dim3 block;
        unsigned shared_bytes;
        char *parameters;
    } legacy;
};
CUresult function_of_kernel(CUfunction *function, CUfunction kernel, CUcontext context);
CUcontext context_of_function(CUfunction function);
void unload_modules_of(CUcontext context);

// ---- stream.c

typedef struct Capture Capture;
struct CUstream_st {
    bool live, blocking;
    bool detached; // its green context is gone
    int priority;
    uint32_t number;
    CUcontext context;
    Capture *capture;
    CUgraphNode *frontier; // what the next captured node depends on
    size_t frontier_count;
    uint64_t busy_until_ns;
};
CUstream new_stream(CUcontext context, bool blocking, int priority);
CUresult find_stream(CUstream *stream, bool per_thread);
CUresult stream_for_work(CUstream *stream, bool per_thread);
void destroy_streams_of(CUcontext context);

// ---- capture.c

struct Capture {
    CUstream origin;
    CUgraph graph;
    CUgraph recaptured; // takes over the parameters of `graph` at the end
    CUstreamCaptureMode mode;
    bool invalidated, for_graphics;
};
Capture *capture_in_the_way(CUstream stream);
CUgraphNode capture_node(CUstream stream, CUgraphNodeType type);
void extend_frontier(CUstream stream, CUgraphNode node);
CUresult refuse_during_capture(void);
CUresult refuse_captures_in(CUcontext context);

// ---- event.c

struct CUevent_st {
    bool live, recorded, timed;
    CUcontext context;
    uint64_t at_ns;
    // Set if it was recorded in a capture, which a stream that waits for it then joins.
    Capture *capture;
    CUgraphNode node;
};
void record_now(CUevent event, CUstream stream);
CUresult record_context(CUcontext context, CUevent event);
CUresult context_waits(CUcontext context, CUevent event);
void destroy_events_of(CUcontext context);

// ---- progress.c

typedef enum { HEALTHY, FAULTED, FAULT_NOTICED, HUNG } Health;
Health *health_of(CUdevice device);
CUresult noticed_fault(CUdevice device);
CUresult notice_fault(CUdevice device);
void hold_until(CUstream stream, uint64_t ns);
void order_work(CUstream stream);
uint64_t next_start_ns(CUstream stream);
bool covers(CUcontext context, CUstream stream);
uint64_t idle_at_ns(CUcontext context);
CUresult wait_until(CUdevice device, uint64_t ns);
CUresult synchronize_context(CUcontext context);

// ---- launch.c

// One kernel with its configuration, holding its own copy of the arguments.
typedef struct {
    CUfunction function;
    Dim3 grid, block, cluster;
    unsigned shared_bytes;
    bool cooperative;
    CUcontext context;             // where it runs
    CUgraphDeviceNode device_node; // set if kernels may update it
    char *bytes;
    void **arguments;
} Work;
CUresult fill_work(Work *work, void **arguments, void **extra);
void free_work(Work *work);
CUgraphDeviceNode new_device_node(void);
// `graph` and `node` are 0 for a plain launch.
CUresult run(const Work *work, CUstream stream, uint32_t graph, uint64_t node);

// ---- scan.c

// False if the kernel is not one of the scan's.
bool run_scan(const Work *work, CUstream stream);
bool run_snapshot_node(const Work *work, CUstream stream);

// ---- graph.c

struct CUgraphNode_st {
    bool live, disabled;
    CUgraphNodeType type;
    CUgraph graph;
    // Handles are reused and serials are not. `origin` is the serial of the node this one copies.
    uint64_t serial, origin;
    CUgraphNode *dependencies;
    CUgraphEdgeData *edges; // one for each dependency
    size_t dependency_count;
    CUevent event; // of a node that records one or waits for one
    Work work;
    CUgraph body; // of a child-graph or conditional node
    bool condition;
};
struct CUgraph_st {
    bool live;
    CUgraphNode *nodes;
    size_t count;
};
CUgraphNode add_node(CUgraph graph, CUgraphNodeType type, const CUgraphNode *after, size_t count);
size_t position(CUgraph graph, CUgraphNode node);
CUgraph clone_graph(CUgraph graph);
void destroy_graph(CUgraph graph);
CUgraphNode find_copy(CUgraph graph, CUgraphNode original);
void copy_work(Work *to, const Work *from);
CUresult set_kernel(CUgraphNode node, const void *parameters, bool has_kern);

// ---- executable.c

// Gives a graph the parameters of another of the same shape.
CUresult update(CUgraph graph, CUgraph from);

#pragma GCC visibility pop

// No header declares these twins under their own names.
#define TWIN(name) __typeof__(name) name##_ptsz
TWIN(cuStreamBeginRecaptureToGraph);
TWIN(cuStreamBeginCaptureToCig);
TWIN(cuStreamEndCaptureToCig);
TWIN(cuMemcpyWithAttributesAsync);
TWIN(cuMemcpy3DWithAttributesAsync);
TWIN(cuFabricCpyBatchAsync);

CUresult cuLaunchKernel_v99(void **arguments, const CUlaunchConfig *config, CUfunction function);
