// Answer: the third copy_wide launch (marked "cause") faults: argument 0 is 4 bytes off the 16 that its float4 loads
// need.
#include <cstdio>

__global__ void copy_wide(const float* from, float* to) {
  reinterpret_cast<float4*>(to)[threadIdx.x] = reinterpret_cast<const float4*>(from)[threadIdx.x];
}

__global__ void add_one(float* values) { values[threadIdx.x] += 1; }

int main(int argc, char**) {
  bool fixed = argc > 1;
  float *packed, *view;
  cudaMalloc(&packed, 8192 * sizeof(float));
  cudaMalloc(&view, 1024 * sizeof(float));
  for (int offset : {0, 1024, fixed ? 2048 : 2049, 4096}) {
    copy_wide<<<1, 256>>>(packed + offset, view);  // cause
    add_one<<<1, 1024>>>(view);
  }
  cudaError_t status = cudaDeviceSynchronize();
  puts(cudaGetErrorName(status));
  return status != cudaSuccess;
}
