// Returns from main while other threads still load and launch.
#include "program.h"

static _Atomic int launches;

static void *launch_on(void *unused) {
    use_device(0);
    char *image = ptx(SAXPY, SAXPY_SIZES);
    for (;;) {
        CUmodule module;
        CUfunction saxpy;
        if (cuModuleLoadData(&module, image) || cuModuleGetFunction(&saxpy, module, SAXPY)) continue;
        for (int n = 0; n < 20; n++, launches++)
            cuLaunchKernel(saxpy, 1, 1, 1, 1, 1, 1, 0, NULL, SAXPY_ARGS(n, 0), NULL);
        cuModuleUnload(module);
    }
    return NULL;
}

int main(void) {
    for (int i = 0; i < 3; i++) spawn(launch_on, NULL);
    while (launches < 200) sched_yield();
}
