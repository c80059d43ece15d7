// usage: fields STRIDE. Four launches with a struct that has every sort of member. The last has that stride.
#include <cstdlib>
#include <cuda.h>

// nvcc's name for this file's device code. It goes straight to the driver, since the runtime refuses the stand-in.
extern "C" const unsigned long long fatbinData[];

enum Mode { PLAIN, FUSED };
struct Tile {
    short sizes[2][2];
    double gain;
};
struct Base {
    const float *in;
};
typedef long Stride;
struct Params : Base {
    bool relu;
    Stride stride;
    Tile tile;
    Mode mode;
    unsigned flags : 3;
    static const int VERSION = 2;
};

__global__ void apply(float *out, Params params) { out[params.stride] = *params.in; }

int main(int, char **argv) {
    Params params = {};
    params.relu = true;
    params.tile = {{{1, 2}, {3, -4}}, 0.25};
    params.mode = FUSED;
    CUcontext context;
    CUmodule module;
    CUfunction function;
    CUdeviceptr out;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    cuModuleLoadData(&module, fatbinData);
    cuModuleGetFunction(&function, module, "_Z5applyPf6Params");
    cuMemAlloc(&out, 4096);
    void *arguments[] = {&out, &params};
    for (int i = 0; i < 4; i++) {
        params.stride = i < 3 ? 256 : atol(argv[1]);
        if (cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr) || cuCtxSynchronize()) return 1;
    }
}
