// Answer: twice (marked "cause") goes to the default stream during a capture, so it runs once at that time and is in no
// replay.
#include <cstdio>

__global__ void add_one(int* value) { *value += 1; }
__global__ void twice(int* value) { *value *= 2; }

int main(int argc, char**) {
  bool fixed = argc > 1;
  int *value, result;
  cudaMalloc(&value, sizeof(int));
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaGraph_t graph;
  cudaGraphExec_t replay;

  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  add_one<<<1, 1, 0, stream>>>(value);
  twice<<<1, 1, 0, fixed ? stream : 0>>>(value);  // cause
  add_one<<<1, 1, 0, stream>>>(value);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&replay, graph);

  cudaMemset(value, 0, sizeof(int));
  cudaDeviceSynchronize();
  for (int step = 0; step < 3; step++) cudaGraphLaunch(replay, stream);
  cudaStreamSynchronize(stream);
  cudaMemcpy(&result, value, sizeof(int), cudaMemcpyDeviceToHost);
  printf("%d, expected 21; %s\n", result, cudaGetErrorName(cudaGetLastError()));
  return result != 21;
}
