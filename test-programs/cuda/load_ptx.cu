// usage: load_ptx vector_add.ptx
// Launches a template kernel through the driver alone, which it opens itself as Triton and JAX do.
#include <fstream>
#include <iterator>

#include <cuda.h>
#include <dlfcn.h>

#include "witness.cuh"

// cuda.h renames functions to their newest version by macro, so the name is expanded before it is quoted.
#define QUOTE(name) #name
#define DRIVER(name) reinterpret_cast<decltype(&name)>(dlsym(driver, QUOTE(name)))

int main(int argc, char **argv) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    CHECK(argc != 2 || !driver);
    std::ifstream file(argv[1]);
    std::string ptx(std::istreambuf_iterator<char>(file), {});

    CUcontext context;
    CHECK(DRIVER(cuInit)(0));
    CHECK(DRIVER(cuDevicePrimaryCtxRetain)(&context, 0));
    CHECK(DRIVER(cuCtxSetCurrent)(context));

    CUmodule module;
    CUfunction function;
    CUjit_option options[] = {CU_JIT_OPTIMIZATION_LEVEL};
    void *values[] = {reinterpret_cast<void *>(3)};
    CHECK(DRIVER(cuModuleLoadDataEx)(&module, ptx.c_str(), 1, options, values));
    // The text is the caller's again as soon as the load returns.
    ptx.assign(ptx.size(), '?');
    CHECK(DRIVER(cuModuleGetFunction)(&function, module, "_Z10vector_addIfjEvPKT_S2_PS0_T0_"));

    unsigned n = 100;
    std::vector<float> host(n, 1.5f);
    CUdeviceptr a, sum;
    CHECK(DRIVER(cuMemAlloc)(&a, n * sizeof(float)));
    CHECK(DRIVER(cuMemAlloc)(&sum, n * sizeof(float)));
    CHECK(DRIVER(cuMemcpyHtoD)(a, host.data(), n * sizeof(float)));
    void *args[] = {&a, &a, &sum, &n};
    CUresult status = DRIVER(cuLaunchKernel)(function, 2, 1, 1, 64, 1, 1, 0, nullptr, args, nullptr);
    launched("vector_add<float, unsigned int>", {2, 64}, status, a, a, sum, n);
    CHECK(DRIVER(cuMemcpyDtoH)(host.data(), sum, n * sizeof(float)));
    printf("{\"result\":%g}\n", host[n - 1]);
}
