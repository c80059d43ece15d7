// Answer: the child's cudaMalloc (marked "cause") fails, because its parent had initialised CUDA before the fork.
#include <cstdio>
#include <sys/wait.h>
#include <unistd.h>

__global__ void fill(int* values) { values[threadIdx.x] = 1; }

int work(const char* who) {
  int* values;
  cudaError_t status = cudaMalloc(&values, 32 * sizeof(int));  // cause
  if (status == cudaSuccess) {
    fill<<<1, 32>>>(values);
    status = cudaDeviceSynchronize();
  }
  fprintf(stderr, "%s: %s\n", who, cudaGetErrorName(status));
  return status != cudaSuccess;
}

int main(int argc, char**) {
  bool fixed = argc > 1;
  if (!fixed) work("parent");
  if (fork() == 0) return work("child");
  int child;
  wait(&child);
  if (fixed) work("parent");
  return child != 0;
}
