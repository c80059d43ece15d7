// A library that brings the driver with it, and launches from its constructor, from `run` and from
// its destructor. `run` finds the launch function through RTLD_DEFAULT.
#include "program.h"

static CUfunction saxpy;
static CUmodule module;

__attribute__((constructor)) static void on_open(void) {
    use_device(0);
    saxpy = load_kernel(SAXPY, SAXPY_SIZES, &module);
    launch_saxpy(saxpy, 1, 0, NULL);
}

void run(void) {
    __typeof__(&cuLaunchKernel) launch = dlsym(RTLD_DEFAULT, "cuLaunchKernel");
    ENSURE(launch && !launch(saxpy, 1, 1, 1, 1, 1, 1, 0, NULL, SAXPY_ARGS(2, 0), NULL));
}

__attribute__((destructor)) static void on_close(void) {
    launch_saxpy(saxpy, 3, 0, NULL);
    MUST(cuModuleUnload, module);
}
