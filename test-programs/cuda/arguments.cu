// Explicit cudaLaunchKernel calls, which give no count or size of their arguments, and awkward parameters.
#include "witness.cuh"

__global__ void saxpy(int n, float a, float *x, float *y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}

__global__ void nothing() {}

struct Image {
    float *pixels;
    int width, height;
    double gain[3];
};
struct Empty {};
__global__ void by_value(char index, Image image, Empty) { image.pixels[index] += image.gain[2]; }

// Its offset depends on where the architecture starts its parameters.
struct alignas(64) Aligned {
    float values[16];
};
__global__ void aligned(float *y, Aligned block, int index) { *y += block.values[index]; }

template <int Size> struct Blob {
    unsigned char bytes[Size];
};
template <int Size> __global__ void large(float *y, const __grid_constant__ Blob<Size> blob, int index) {
    *y += blob.bytes[index];
}

template <class Body> __global__ void each(Body body) { body(threadIdx.x); }

template <class... Args> static void call(const char *name, void (*kernel)(Args...), Shape shape, Args... args) {
    void *pointers[] = {&args...};
    cudaError_t status = cudaLaunchKernel((void *)kernel, shape.grid, shape.block, pointers, shape.shared_bytes, 0);
    launched(name, shape, status, args...);
}

template <int Size> static void call_large(float *y) {
    Blob<Size> blob;
    for (int i = 0; i < Size; i++) blob.bytes[i] = i % 251;
    call(("large<" + std::to_string(Size) + ">").c_str(), large<Size>, {1, 1}, y, blob, Size - 1);
}

int main() {
    int n = 1 << 20;
    float *x = ones<float>(n), *y = ones<float>(n);

    call("saxpy(int, float, float*, float*)", saxpy, {4097, 256}, n, 2.0f, x, y);
    launched("nothing()", {1, 1}, cudaLaunchKernel((void *)nothing, 1, 1, nullptr, 0, 0));
    launch("nothing()", nothing, {2, 2});
    call("by_value", by_value, {1, 1}, char(2), Image{y, 640, 480, {0.5, 1.5, 2.5}}, Empty{});
    call("aligned", aligned, {1, 1}, y, Aligned{{1, 2, 3, 4}}, 3);
    // The cubin changes to its second kind of parameter record above 4,352 bytes.
    call_large<4200>(y);
    call_large<5000>(y);
    call_large<32000>(y);

    float gain = 3, bias = 4;
    auto scale = [y, gain, bias] __device__(int i) { y[i] = y[i] * gain + bias; };
    each<<<1, 32>>>(scale);
    launched("each<", {1, 32}, cudaGetLastError(), scale);

    print_sum(y, n);
}
