// A heap profiler's preload. It finds the allocator through dlsym at its first use, and would
// recurse without end if dlsym allocated.
#include "program.h"

#define WRAP(Result, name, parameters, arguments)  \
    Result name parameters {                       \
        static __typeof__(&name) next;             \
        if (!next) next = dlsym(RTLD_NEXT, #name); \
        calls++;                                   \
        return next arguments;                     \
    }

static _Atomic long calls;

WRAP(void *, malloc, (size_t size), (size))
WRAP(void *, calloc, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, (void *block, size_t size), (block, size))
WRAP(void, free, (void *block), (block))

__attribute__((destructor)) static void report(void) { SAY("saw the heap: %d\n", calls > 0); }
