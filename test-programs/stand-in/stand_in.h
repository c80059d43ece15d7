// A stand-in for libcuda.so.1 that needs no GPU. It keeps the driver's books (handles, contexts,
// captures, graphs) and runs no device code. Like the real one, it reuses freed handles at once.
//
// It has two sm_90 devices, and loads PTX text, cubins, fatbins with an uncompressed entry, and
// the opaque images described below.
//
// STAND_IN_LOG=FILE      Appends a JSON line for every call that arrives, {"pid","call"}, and for
//                        every kernel that would run, {"pid","ran","api","grid","block",
//                        "shared_bytes","device","args"} with each argument in hex.
// STAND_IN_FAULT_AT=N    Kernel N (from 1) faults. Nothing after it finishes. The next
//                        synchronising call returns CUDA_ERROR_ILLEGAL_ADDRESS, as does all
//                        later work.
// STAND_IN_FAULT_LAG=K   The fault also surfaces in the launch of kernel N + K.
// STAND_IN_HANG_AT=N     Kernel N never ends, so synchronising blocks for ever.
// STAND_IN_BLOCK_AT=N    The call that launches kernel N never returns. Before either kind of
//                        block, the log gets {"pid","blocked"}.
// STAND_IN_NO_CODE=1     Images load but hold no code for this GPU: look-ups fail.
// STAND_IN_NO_QUERIES=1  The name and parameter queries answer CUDA_ERROR_NOT_SUPPORTED. A build
//                        with -DSTAND_IN_OLD does not export them at all.
// STAND_IN_BLOCK_NS=T    A kernel occupies its stream for T ns for each block of its grid.
#pragma once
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
