// The least that a recorder can cost: a hook that reads the TSC once and stores 64 bytes into
// memory that was populated before the clock started.
#include "program.h"

#include <sys/mman.h>
#include <x86intrin.h>

enum { THREADS = 2, RECORDS = 1 << 20 };
typedef struct {
    uint64_t words[8];
} Record;

static __typeof__(&cuLaunchKernel) real;
static Record *memory;
static _Atomic int threads;
static __thread struct {
    Record *records;
    size_t count;
} own __attribute__((tls_model("initial-exec")));

__attribute__((constructor)) static void start(void) {
    real = dlsym(RTLD_NEXT, "cuLaunchKernel");
    memory = mmap(NULL, THREADS * RECORDS * sizeof(Record), PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    ENSURE(real && memory != MAP_FAILED);
}

CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void **arguments, void **extra) {
    if (!own.records) own.records = memory + threads++ % THREADS * RECORDS;
    own.records[own.count++ % RECORDS] = (Record){{__rdtsc(), (uintptr_t)f, gx, gy, bx, by, shared, (uintptr_t)stream}};
    return real(f, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra);
}
