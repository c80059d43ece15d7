// A shared library with one kernel, for plugin_host.c. Build it with -DKERNEL=name -DVALUE=type. With
// -DWHOLE_LIFE it also launches from its constructor, an atexit handler and its destructor.
#include <dlfcn.h>

#include "witness.cuh"

#define QUOTE(text) #text
#define TEXT_OF(macro) QUOTE(macro)

__global__ void KERNEL(VALUE *out, VALUE value) { *out = value; }

// Pushes a launch configuration in the ordinary way, which a preload intercepts, and pops it straight
// from the runtime that this library is linked to. It is there only if the push was passed to that runtime.
static bool reaches_own_runtime() {
    Dl_info runtime;
    CHECK(!dladdr((void *)cudaGetErrorName, &runtime));
    void *library = dlopen(runtime.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    const char *version = "libcudart.so." TEXT_OF(__CUDACC_VER_MAJOR__);
    auto pop = (int (*)(dim3 *, dim3 *, size_t *, void *))dlvsym(library, "__cudaPopCallConfiguration", version);
    CHECK(!pop);
    __cudaPushCallConfiguration(123, 45);
    Shape popped;
    cudaStream_t stream;
    bool found = pop(&popped.grid, &popped.block, &popped.shared_bytes, &stream) == 0 && popped.grid.x == 123;
    dlclose(library);
    return found;
}

static void launch_with(VALUE value) { launch(TEXT_OF(KERNEL), KERNEL, {1, 1}, ones<VALUE>(1), value); }

extern "C" void plugin_run() {
    launch_with(7);
    printf("{\"stub\":\"%p\",\"own_runtime\":%s}\n", (void *)KERNEL, reaches_own_runtime() ? "true" : "false");
}

#ifdef WHOLE_LIFE
static struct WholeLife {
    WholeLife() {
        launch_with(1);
        atexit([] { launch_with(2); });
    }
    ~WholeLife() { launch_with(3); }
} whole_life;
#endif
