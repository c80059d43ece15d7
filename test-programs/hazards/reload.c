// reload HOW CYCLES: loads two kernels of one name in turn, each time under the same handle.
// HOW is what ends a kernel's life: module, library, context, reset or release.
#include "program.h"

#include "memory_use.h"

static const char *how;
static CUmodule module;
static CUlibrary library;
static CUcontext context;

static CUfunction load(const size_t *sizes) {
    if (IS(how, "context")) MUST(cuCtxCreate, &context, NULL, 0, 0);
    if (IS(how, "release")) use_device(1);
    if (!IS(how, "library")) return load_kernel("twin", sizes, &module);
    CUkernel kernel;
    CUfunction function;
    char *image = ptx("twin", sizes);
    MUST(cuLibraryLoadData, &library, image, NULL, NULL, 0, NULL, NULL, 0);
    free(image);
    MUST(cuLibraryGetKernel, &kernel, library, "twin");
    launch_saxpy((CUfunction)kernel, 0, 0, NULL);
    MUST(cuKernelGetFunction, &function, kernel);
    return function;
}

static void unload(void) {
    if (IS(how, "module")) MUST(cuModuleUnload, module);
    if (IS(how, "library")) MUST(cuLibraryUnload, library);
    if (IS(how, "context")) MUST(cuCtxDestroy, context);
    if (IS(how, "reset")) MUST(cuDevicePrimaryCtxReset, 0);
    if (IS(how, "release")) MUST(cuDevicePrimaryCtxRelease, 1);
}

int main(int argc, char **argv) {
    int cycles = atoi(argv[2]);
    CUfunction previous = NULL;
    how = argv[1];
    use_device(0);
    for (int cycle = 1; cycle <= cycles; cycle++) {
        CUfunction twin = load(cycle % 2 ? SAXPY_SIZES : SIZES(2, 1));
        ENSURE(!previous || twin == previous);
        launch_saxpy(previous = twin, cycle, 0, NULL);
        unload();
        if (cycle == cycles / 10 || cycle == cycles) note_memory_use();
    }
    // The dead handle is nobody's now.
    CALL(cuLaunchKernel, previous, 1, 1, 1, 1, 1, 1, 0, CU_STREAM_LEGACY, (void **)8, NULL);
}
