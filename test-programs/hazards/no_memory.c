// Launches, then runs nearly out of address space, and launches a new kernel.
#include "program.h"

#include <sys/resource.h>

int main(void) {
    use_device(0);
    CUfunction saxpy = load_saxpy(), other = load_kernel("other", SAXPY_SIZES, NULL);
    launch_saxpys(saxpy, 1, 3, 0);

    long pages;
    ENSURE(fscanf(fopen("/proc/self/statm", "r"), "%ld", &pages) == 1);
    rlim_t limit = pages * getpagesize() + (512 << 10);
    ENSURE(!setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}));
    launch_saxpys(other, 4, 5, 0);
    launch_saxpys(saxpy, 6, 7, 0);
    CALL(cuCtxSynchronize);
}
