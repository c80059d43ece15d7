// A libcuda.so.1 that looks each name up in the driver at BACK and forwards to it, as on WSL2.
#include <dlfcn.h>

// Eleven integers cover every function here, and passing on too many does no harm.
#define PARAMETERS long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k
#define FORWARD(name)                                                        \
    int name(PARAMETERS) {                                                   \
        static int (*back)(PARAMETERS);                                      \
        if (!back) back = dlsym(dlopen(BACK, RTLD_NOW | RTLD_LOCAL), #name); \
        return back(a, b, c, d, e, f, g, h, i, j, k);                        \
    }

FORWARD(cuInit)
FORWARD(cuGetProcAddress_v2)
FORWARD(cuDevicePrimaryCtxRetain)
FORWARD(cuCtxSetCurrent)
FORWARD(cuCtxGetCurrent)
FORWARD(cuCtxGetDevice)
FORWARD(cuCtxSynchronize)
FORWARD(cuStreamGetCtx)
FORWARD(cuModuleLoadData)
FORWARD(cuModuleGetFunction)
FORWARD(cuLaunchKernel)
