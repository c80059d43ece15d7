// With -DREVISED, `scale` keeps its name and gets other code, and `shift` a larger struct.
// It is only traced, never run on a GPU.
#include <cuda_runtime.h>

struct Options {
    float amount;
#ifdef REVISED
    float unused;
#endif
};

__global__ void scale(float *y) {
#ifdef REVISED
    *y = sinf(*y);
#else
    *y *= 2;
#endif
}

__global__ void shift(float *y, Options options) { *y += options.amount; }
__global__ void clear(float *y) { *y = 0; }

int main() {
    for (int step = 0; step < 3; step++) {
        clear<<<1, 1>>>(nullptr);
        scale<<<1, 1>>>(nullptr);
        shift<<<1, 1>>>(nullptr, Options{1});
    }
}
