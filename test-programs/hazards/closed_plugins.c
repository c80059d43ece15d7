// Loads the image in each PLUGIN and closes that plugin, so that the next lands at its address.
// Only then does it launch their kernels.
#include "program.h"

int main(int argc, char **argv) {
    CUkernel kernels[argc];
    use_device(0);
    for (int i = 1; i < argc; i++) {
        CUlibrary library;
        void *plugin = dlopen(argv[i], RTLD_NOW);
        MUST(cuLibraryLoadData, &library, dlsym(plugin, "image"), NULL, NULL, 0, NULL, NULL, 0);
        MUST(cuLibraryGetKernel, &kernels[i], library, "twin");
        dlclose(plugin);
        SAY("still open: %d\n", dlopen(argv[i], RTLD_NOW | RTLD_NOLOAD) != NULL);
    }
    for (int i = 1; i < argc; i++) launch_saxpy((CUfunction)kernels[i], i, 0, NULL);
}
