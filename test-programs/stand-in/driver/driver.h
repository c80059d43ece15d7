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
    uint64_t fault_at, fault_lag, hang_at, block_at, block_ns;
    bool no_code, no_queries;
} Switches;
extern Switches switches;
// Zero while a launch has nothing to do but check its arguments.
extern _Atomic int reasons_to_watch;
extern bool initialised, torn_down, expects_signals;
extern _Atomic uint64_t kernels_run;

int enter(const char *call);
void leave(int *guard);
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *current_call(void);
_Noreturn void block_for_ever(void);
uint64_t now_ns(void);
void sleep_until(uint64_t ns);

// Opens an entry point: logs it, and holds the driver's one lock until it returns.
#define API()                                                    \
    int guard __attribute__((cleanup(leave))) = enter(__func__); \
    if (torn_down) return CUDA_ERROR_DEINITIALIZED
// A query leaves errno changed, as the real driver's system calls do.
#define QUERY() \
    API();      \
    errno = ENOTTY
#define REQUIRE(condition, error) \
    if (!(condition)) return CUDA_ERROR_##error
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

// ---- context.c

struct CUctx_st {
    bool live;
    CUdevice device;
    CUstream legacy_stream;
};
extern __thread CUcontext current_context __attribute__((tls_model("initial-exec")));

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
CUresult function_of_kernel(CUfunction *function, CUfunction kernel);
void unload_modules_of(CUcontext context);

// ---- stream.c

typedef struct Capture Capture;
struct CUstream_st {
    bool live, blocking;
    CUcontext context;
    Capture *capture;
    CUgraphNode *frontier; // what the next captured node depends on
    size_t frontier_count;
    uint64_t busy_until_ns;
};
CUresult find_stream(CUstream *stream, bool per_thread);
CUresult stream_for_work(CUstream *stream, bool per_thread);
CUgraphNode capture_node(CUstream stream, CUgraphNodeType type);
CUresult refuse_during_capture(void);
CUresult wait_until(uint64_t ns);
CUresult synchronize_context(CUcontext context);
void destroy_streams_of(CUcontext context);

// ---- launch.c

// One kernel with its configuration, holding its own copy of the arguments.
typedef struct {
    CUfunction function;
    Dim3 grid, block, cluster;
    unsigned shared_bytes;
    bool cooperative;
    char *bytes;
    void **arguments;
} Work;
typedef enum { HEALTHY, FAULTED, FAULT_NOTICED, HUNG } Health;
extern Health health;
CUresult fill_work(Work *work, void **arguments, void **extra);
void free_work(Work *work);
CUresult run(const Work *work, CUstream stream);

// ---- graph.c

struct CUgraphNode_st {
    bool live, disabled;
    CUgraphNodeType type;
    // Handles are reused and serials are not. `origin` is the serial of the node this one copies.
    uint64_t serial, origin;
    CUgraphNode *dependencies;
    size_t dependency_count;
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

#pragma GCC visibility pop

CUresult cuLaunchKernel_v99(void **arguments, const CUlaunchConfig *config, CUfunction function);
