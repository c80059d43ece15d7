// Launches kernels that only the driver can describe: one from an image that nothing else reads,
// then a function and a kernel whose look-ups no hook saw.
#include "program.h"

#define UNHOOKED(name) ((__typeof__(&name))standInFunction(#name))

int main(void) {
    CUmodule module;
    CUlibrary library;
    CUfunction function;
    CUkernel kernel;
    use_device(0);
    launch_saxpys(load_image(opaque(ptx(SAXPY, SAXPY_SIZES)), SAXPY, NULL), 1, 2, 0);

    ENSURE(!UNHOOKED(cuModuleLoadData)(&module, ptx("unseen_function", SIZES(4, 4))));
    ENSURE(!UNHOOKED(cuModuleGetFunction)(&function, module, "unseen_function"));
    launch_saxpys(function, 3, 4, 0);

    char *image = ptx("unseen_kernel", SIZES(4));
    ENSURE(!UNHOOKED(cuLibraryLoadData)(&library, image, NULL, NULL, 0, NULL, NULL, 0));
    ENSURE(!UNHOOKED(cuLibraryGetKernel)(&kernel, library, "unseen_kernel"));
    launch_saxpys((CUfunction)kernel, 5, 6, 0);

    // The handle returns as another kernel, after an unload that is seen.
    CUfunction stale = function;
    MUST(cuModuleUnload, module);
    ENSURE(!UNHOOKED(cuModuleLoadData)(&module, ptx("unseen_again", SIZES(2))));
    ENSURE(!UNHOOKED(cuModuleGetFunction)(&function, module, "unseen_again") && function == stale);
    launch_saxpys(function, 7, 8, 0);
    SAY("dlerror: %s\n", dlerror() ? "set" : "clear");
}
