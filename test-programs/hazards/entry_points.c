// Launches once through every entry point, each time with other dimensions and arguments.
#include "program.h"

static void launch_ex(CUfunction saxpy, CUstream stream) {
    CUlaunchAttribute attributes[] = {
        {.id = CU_LAUNCH_ATTRIBUTE_PRIORITY, .value.priority = -1},
        {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {2, 1, 1}},
        {.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1},
    };
    // The padding after the 32-bit shared size is not zero, as on a used stack.
    CUlaunchConfig config;
    memset(&config, 0xff, sizeof config);
    config.gridDimX = 4, config.gridDimY = 5, config.gridDimZ = 6;
    config.blockDimX = 7, config.blockDimY = 8, config.blockDimZ = 9;
    config.sharedMemBytes = 512, config.hStream = stream;
    config.attrs = attributes, config.numAttrs = COUNT(attributes);
    CALL(cuLaunchKernelEx, &config, saxpy, SAXPY_ARGS(2, 0), NULL);
    config.attrs = NULL, config.numAttrs = 0;
    CALL(cuLaunchKernelEx, &config, saxpy, SAXPY_ARGS(3, 0), NULL);
}

static void launch_on_both_devices(CUfunction saxpy, CUstream stream) {
    use_device(1);
    CUDA_LAUNCH_PARAMS both[] = {
        {saxpy, 5, 1, 1, 32, 1, 1, 16, stream, SAXPY_ARGS(5, 0)},
        {load_saxpy(), 5, 1, 1, 32, 1, 1, 16, new_stream(), SAXPY_ARGS(6, 0)},
    };
    use_device(0);
    CALL(cuLaunchCooperativeKernelMultiDevice, both, COUNT(both), 0);
}

static void launch_legacy(CUfunction saxpy, CUstream stream) {
    uint64_t pointers[] = {0x1000, 0x2000};
    MUST(cuFuncSetBlockShape, saxpy, 8, 4, 2);
    MUST(cuFuncSetSharedSize, saxpy, 96);
    MUST(cuParamSeti, saxpy, 0, 7);
    MUST(cuParamSetf, saxpy, 4, 1.5f);
    MUST(cuParamSetv, saxpy, 8, pointers, sizeof pointers);
    MUST(cuParamSetSize, saxpy, 24);
    CALL(cuLaunch, saxpy);
    MUST(cuParamSeti, saxpy, 0, 8);
    CALL(cuLaunchGrid, saxpy, 3, 2);
    MUST(cuFuncSetBlockShape, saxpy, 16, 1, 1);
    CALL(cuLaunchGridAsync, saxpy, 9, 7, stream);
}

int main(void) {
    use_device(0);
    CUfunction saxpy = load_saxpy();
    CUstream stream = new_stream();
    CALL(cuLaunchKernel, saxpy, 2147483647, 65535, 3, 4, 5, 6, 128, NULL, SAXPY_ARGS(1, 0), NULL);
    launch_ex(saxpy, stream);
    CALL(cuLaunchCooperativeKernel, saxpy, 7, 6, 5, 4, 3, 2, 64, stream, SAXPY_ARGS(4, 0));
    launch_on_both_devices(saxpy, stream);
    launch_legacy(saxpy, stream);
}
