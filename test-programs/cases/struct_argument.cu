// Answer: the fourth apply (marked "cause") faults: the field stride is 16,777,216 where the three before had 256.
// Build with -g.
#include <cstdio>

struct Params { const float* in; float* out; int rows, columns; long stride; float alpha; bool relu; };

__global__ void apply(Params p) {
  float value = p.in[blockIdx.x * p.columns + threadIdx.x] * p.alpha;
  p.out[blockIdx.x * p.stride + threadIdx.x] = p.relu ? fmaxf(value, 0) : value;
}

int main(int argc, char**) {
  bool fixed = argc > 1;
  float *in, *out;
  cudaMalloc(&in, 1 << 20);
  cudaMalloc(&out, 1 << 20);
  for (int i = 0; i < 5; i++) {
    long stride = i == 3 && !fixed ? 1L << 24 : 256;
    apply<<<256, 256>>>({in, out, 256, 256, stride, 0.5f, true});  // cause
  }
  cudaError_t status = cudaDeviceSynchronize();
  puts(cudaGetErrorName(status));
  return status != cudaSuccess;
}
