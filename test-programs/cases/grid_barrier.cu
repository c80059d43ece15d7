// Answer: the second meet launch (marked "cause") hangs: its barrier waits for 300 blocks, and only 2 fit on each SM at
// once.
#include <cstdio>

constexpr long long PATIENCE = 30'000'000'000;  // Cycles, so that a forgotten run frees the GPU.

__global__ void reset(unsigned* arrived) { *arrived = 0; }

__global__ void meet(unsigned* arrived) {
  if (threadIdx.x == 0) {
    atomicAdd(arrived, 1);
    for (long long start = clock64(); atomicAdd(arrived, 0) < gridDim.x && clock64() - start < PATIENCE;)
      __nanosleep(1000);
  }
  __syncthreads();
}

int main(int argc, char**) {
  bool fixed = argc > 1;
  unsigned* arrived;
  cudaMalloc(&arrived, sizeof(unsigned));
  for (int blocks : {64, fixed ? 128 : 300, 64}) {
    reset<<<1, 1>>>(arrived);
    meet<<<blocks, 1024>>>(arrived);  // cause
  }
  puts(cudaGetErrorName(cudaDeviceSynchronize()));
}
