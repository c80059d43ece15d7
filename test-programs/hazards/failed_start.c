// Starts CUDA and launches, if it can. Then a forked child tries to, and the parent exits as it did.
#include "program.h"

#include <sys/wait.h>

static bool start_and_launch(void) {
    CUcontext context;
    CUdeviceptr memory;
    // Each is tried even after a failure, as by a library that does not check.
    CALL(cuInit, 0);
    if (CALL(cuDevicePrimaryCtxRetain, &context, 0)) {
        CALL(cuMemAlloc, &memory, 64);
        return false;
    }
    MUST(cuCtxSetCurrent, context);
    launch_saxpy(load_saxpy(), 1, 0, NULL);
    MUST(cuCtxSynchronize);
    return true;
}

int main(void) {
    int status;
    if (!start_and_launch()) return 1;
    if (!fork()) return !start_and_launch();
    ENSURE(wait(&status) > 0 && WIFEXITED(status));
    return WEXITSTATUS(status);
}
