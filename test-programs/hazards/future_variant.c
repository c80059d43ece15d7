// Launches through a later driver's cuLaunchKernel, whose parameters are not today's.
#include "program.h"

int main(void) {
    CUresult (*launch)(void **arguments, const CUlaunchConfig *config, CUfunction function);
    use_device(0);
    CUfunction saxpy = load_saxpy();
    launch_saxpy(saxpy, 1, 0, NULL);
    MUST(cuGetProcAddress, "cuLaunchKernel", (void **)&launch, 99000, 0, NULL);
    SAY("%d\n", launch(SAXPY_ARGS(2, 0), &(CUlaunchConfig){1, 1, 1, 1, 1, 1}, saxpy));
}
