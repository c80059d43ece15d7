// Another tool's preload: it wraps cuLaunchKernel, and finds the next one through RTLD_NEXT.
#include "program.h"

CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void **arguments, void **extra) {
    __typeof__(&cuLaunchKernel) next = dlsym(RTLD_NEXT, "cuLaunchKernel");
    SAY("interposed\n");
    return next(f, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra);
}
