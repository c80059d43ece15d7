// <<<>>> launches. Each hands the runtime a host stub, which only the registration ties to a kernel.
#include "witness.cuh"

template <class T> __global__ void axpy(T a, const T *x, T *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

extern "C" __global__ void plain_name(float *y, char step, short times, bool enabled) {
    if (enabled) atomicAdd(y, step * times);
}

namespace image {
__global__ void tile(float *y, long long offset) {
    extern __shared__ float scratch[];
    scratch[threadIdx.x] = 1;
    atomicAdd(y + offset, scratch[threadIdx.x]);
}
} // namespace image

int main() {
    const int n = 1000;
    float *x = ones<float>(n), *y = ones<float>(n);
    double *wide_x = ones<double>(n), *wide_y = ones<double>(n);

    // CUDA 13 looks a stub up at its first launch only, so the second takes another path.
    for (float a : {2.0f, -0.5f}) {
        axpy<<<4, 256>>>(a, x, y, n);
        launched("axpy<float>", {4, 256}, cudaGetLastError(), a, x, y, n);
    }
    axpy<<<8, 128>>>(0.25, wide_x, wide_y, n);
    launched("axpy<double>", {8, 128}, cudaGetLastError(), 0.25, wide_x, wide_y, n);
    launch("plain_name", plain_name, {1, 1}, y, char(3), short(-7), true);
    launch("image::tile", image::tile, {{2, 3, 4}, {8, 4, 2}, 4096}, y, 5LL);

    print_sum(y, n);
    print_sum(wide_y, n);
}
