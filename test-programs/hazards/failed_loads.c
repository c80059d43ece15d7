// Loads and look-ups that the driver refuses. Their results point at nothing.
#include "program.h"

int main(void) {
    CUmodule module = (CUmodule)8;
    CUlibrary library = (CUlibrary)8;
    CUfunction function = (CUfunction)8;
    CUkernel kernel = (CUkernel)8;
    char *image = ptx(SAXPY, SAXPY_SIZES);
    use_device(0);
    CALL(cuModuleLoadData, &module, "not an image");
    CALL(cuModuleLoadData, &module, NULL);
    CALL(cuModuleLoadData, NULL, image);
    CALL(cuModuleLoad, &module, "no such file");
    CALL(cuModuleLoad, &module, NULL);
    CALL(cuLibraryLoadData, &library, "", NULL, NULL, 0, NULL, NULL, 0);
    CALL(cuModuleGetFunction, &function, module, SAXPY);
    CALL(cuModuleUnload, module);

    MUST(cuModuleLoadData, &module, image);
    MUST(cuLibraryLoadData, &library, image, NULL, NULL, 0, NULL, NULL, 0);
    CALL(cuModuleGetFunction, &function, module, "absent");
    CALL(cuModuleGetFunction, &function, module, NULL);
    CALL(cuModuleGetFunction, NULL, module, SAXPY);
    CALL(cuLibraryGetKernel, &kernel, library, "absent");
    if (!CALL(cuLibraryGetKernel, &kernel, library, SAXPY)) launch_saxpys((CUfunction)kernel, 1, 1, 0);
}
