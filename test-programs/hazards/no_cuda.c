// Probes for CUDA in the ways that programs do, where there is none.
#include "program.h"

#pragma weak cuLaunchKernel
#pragma weak cuModuleLoadData
#pragma weak cuGetProcAddress_v2

static bool mapped(const char *name) {
    char line[4096];
    bool found = false;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) found |= strstr(line, name) != NULL;
    fclose(maps);
    return found;
}

int main(int argc, char **argv) {
    CUmodule module;
    void *function;
    ENSURE(!dlsym(RTLD_DEFAULT, "cuLaunchKernel") && !dlsym(RTLD_DEFAULT, "cudaLaunchKernel"));
    if (argc > 1) return SAY("%s is mapped: %d\n", argv[1], mapped(argv[1])) < 0;
    ENSURE(!cuLaunchKernel || cuLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    ENSURE(!cuModuleLoadData || cuModuleLoadData(&module, ""));
    ENSURE(!cuGetProcAddress_v2 || cuGetProcAddress_v2("cuInit", &function, 12000, 0, NULL));
    // The driver is on this program's search path, and nothing may have loaded it.
    ENSURE(!mapped("libcuda.so"));
}
