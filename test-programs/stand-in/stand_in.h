// A stand-in for libcuda.so.1 that needs no GPU. It keeps the driver's books (handles, contexts,
// captures, graphs) and runs no device code, though it does the work of the scan's kernels. Like the real one, it reuses freed handles at once.
//
// It has two GPUs, and loads PTX text, cubins, fatbins with an uncompressed entry, and the opaque
// images described below. cupti.c is its CUPTI, and newer.h declares what it has beyond CUDA 13.0.
//
// STAND_IN_LOG=FILE      Appends a JSON line for every call that arrives, {"pid","call"}; for every
//                        kernel that would run, {"pid","ran","api","grid","block","shared_bytes",
//                        "device","args"} with each argument in hex; and for every copy,
//                        {"pid","copied","from","to","bytes","from_span","to_span","device"}, where
//                        a span reaches from the first byte touched to the last. The scan's kernels are
//                        not counted or logged as kernels; each buffer that they read is {"pid","scanned","bytes"},
//                        and one that is not allocated is a fault.
// STAND_IN_FAULT_AT=N    Kernel N (from 1) faults. Nothing after it finishes. The next
//                        synchronising call returns CUDA_ERROR_ILLEGAL_ADDRESS, as does all
//                        later work.
// STAND_IN_FAULT_LAG=K   The fault also surfaces in the launch of kernel N + K.
// STAND_IN_COPY_FAULT_AT=N  Copy N faults in the same way. Each copy of a batch counts.
// STAND_IN_FAULT_ERROR=E A fault gives the CUresult E.
// STAND_IN_HANG_AT=N     Kernel N never ends, so synchronising blocks for ever.
// STAND_IN_HANG_ALONE=1  It holds up only its own stream, and what CUDA orders behind that.
// STAND_IN_BLOCK_AT=N    The call that launches kernel N never returns. Before either kind of
//                        block, the log gets {"pid","blocked"}.
// STAND_IN_NO_CODE=1     Images load but hold no code for this GPU: look-ups fail.
// STAND_IN_NO_QUERIES=1  The name and parameter queries answer CUDA_ERROR_NOT_SUPPORTED. A build
//                        with -DSTAND_IN_OLD does not export them at all.
// STAND_IN_BLOCK_NS=T    A kernel occupies its stream for T ns for each block of its grid.
// STAND_IN_NUMBER_NS=T   It does so for T ns times its first argument, if that has four bytes.
// STAND_IN_UNLIKE_GPUS=1 GPU 1 is an sm_80 on which kernels take twice as long, and a fault or a
//                        hang stays on its own GPU. Otherwise both are sm_90, and fail together.
// STAND_IN_VERSION=V     The CUDA version, as cuGetProcAddress counts; by default 13000.
// STAND_IN_INIT_ERROR=E  cuInit gives the CUresult E.
// STAND_IN_STRICT_FORK=1 As with the real driver, every call in a child that was forked after
//                        cuInit gives CUDA_ERROR_NOT_INITIALIZED.
#pragma once
#include <cuda.h>
#include <stdint.h>

// An image that only this driver can read: this prefix, then PTX with each byte's top bit flipped,
// then a zero byte.
#define STAND_IN_OPAQUE "\x01\x02\x03\x04"

// Runs `callback` at the start of every later call, on the calling thread, with no lock held.
void standInOnEveryCall(void (*callback)(const char *call));

// Runs `callback` once, at the start of this thread's next call whose name begins with `call`, with
// no lock held. It can call the driver, raise a signal or jump away.
void standInInsideNext(const char *call, void (*callback)(void));

// From now on a signal handler can launch, replay or fork at any moment, so long as no switch is set.
void standInExpectSignals(void);

// How many kernels have run since standInExpectSignals.
uint64_t standInKernelsRun(void);

// An entry point by a route that no tracer knows, as NVIDIA's libraries have their private tables.
void *standInFunction(const char *base_name);

// Does what a kernel could to a device-updatable node: changes argument bytes in its executable graph.
void standInUpdateFromDevice(CUgraphDeviceNode node, size_t offset, const void *bytes, size_t size);

// ---- For cupti.c

// The time of work that is stuck, or behind a fault.
#define STAND_IN_NEVER UINT64_MAX

// A kernel as it is handed to a GPU. Times are on CLOCK_MONOTONIC, and can lie in the future.
typedef struct {
    const char *name;
    unsigned grid[3], block[3], shared_bytes;
    uint32_t device, context, stream;
    uint32_t call; // the same for all kernels of one graph launch
    uint32_t graph; // 0 outside a graph
    uint64_t node, start_ns, end_ns;
    void **arguments;
} StandInKernel;

// Runs `callback` for every later kernel, inside its launch and under the driver's lock. Null ends that.
void standInOnKernel(void (*callback)(const StandInKernel *));
// The 16 bytes of the variable `state`, which is the only one that a module can have.
void *standInState(void);

// The same for copies and memsets outside graphs. Each takes STAND_IN_NUMBER_NS for a byte, and holds nothing up.
typedef struct {
    int is_memset;
    uint32_t stream, call;
    uint64_t bytes, start_ns, end_ns;
} StandInCopy;

void standInOnCopy(void (*callback)(const StandInCopy *));

// The number that StandInKernel has for a stream; 0 if there is no such stream.
uint32_t standInStreamNumber(CUcontext context, CUstream stream, int per_thread);
