// A libcudart.so.13 for a program with one kernel. It only passes each launch to the stand-in
// driver, by the real runtime's route, so that a launch crosses both layers of hooks.
#define VIA_PROC_ADDRESS
#include "program.h"

typedef struct {
    unsigned x, y, z;
} Dim3;

static __thread struct {
    Dim3 grid, block;
    size_t shared;
    CUstream stream;
} pushed __attribute__((tls_model("initial-exec")));
static void *wrapper;
static const char *symbol;
static __typeof__(&cuLaunchKernel) launch;

void **__cudaRegisterFatBinary(void *image) {
    void **handle = malloc(sizeof *handle);
    *handle = image;
    return handle;
}

void __cudaRegisterFunction(void **handle, const void *stub, const char *name) {
    wrapper = *handle;
    symbol = name;
}

void __cudaRegisterFatBinaryEnd(void **handle) {}
void __cudaUnregisterFatBinary(void **handle) { free(handle); }
char __cudaInitModule(void **handle) { return 1; }

int __cudaGetKernel(CUkernel *kernel, const void *stub) {
    CUlibrary library;
    use_device(0);
    MUST(cuLibraryLoadData, &library, wrapper, NULL, NULL, 0, NULL, NULL, 0);
    MUST(cuLibraryGetKernel, kernel, library, symbol);
    launch = CU(cuLaunchKernel);
    return 0;
}

int cudaGetDevice(int *device) {
    static __typeof__(&cuCtxGetCurrent) current_context;
    if (!current_context) current_context = CU(cuCtxGetCurrent);
    *device = 0;
    return current_context(&(CUcontext){0});
}

unsigned __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared, CUstream stream) {
    pushed = (__typeof__(pushed)){grid, block, shared, stream};
    return 0;
}

int __cudaPopCallConfiguration(Dim3 *grid, Dim3 *block, size_t *shared, CUstream *stream) {
    *grid = pushed.grid, *block = pushed.block, *shared = pushed.shared, *stream = pushed.stream;
    return 0;
}

int __cudaLaunchKernel(CUfunction kernel, Dim3 grid, Dim3 block, void **arguments, size_t shared, CUstream stream) {
    ENSURE(!launch(kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, stream, arguments, NULL));
    return 0;
}
