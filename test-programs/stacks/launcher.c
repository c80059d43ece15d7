// A library for Python to launch from. ctypes releases the GIL around each call, as PyTorch does.
#include "program.h"

static CUcontext context;
static CUfunction saxpy;

void start(void) {
    context = use_device(0);
    saxpy = load_saxpy();
}

void launch(void) {
    MUST(cuCtxSetCurrent, context);
    launch_saxpy(saxpy, 1, 0, NULL);
}

static void *launch_once(void *unused) {
    launch();
    return unused;
}

// As PyTorch's autograd does.
void launch_on_native_thread(void) { pthread_join(spawn(launch_once, NULL), NULL); }

void launch_at_exit(void) { atexit(launch); }

// Ignores the results, since the driver is torn down under it.
void launch_forever(void (*has_launched)(void)) {
    launch();
    has_launched();
    for (;;) cuLaunchKernel(saxpy, 1, 1, 1, 1, 1, 1, 0, NULL, SAXPY_ARGS(1, 0), NULL);
}
