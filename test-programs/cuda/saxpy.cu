// The program that scripts/demo traces. It knows nothing of cudatrace.
#include <cstdio>
#include <vector>

__global__ void saxpy(int n, float a, float *x, float *y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}

int main() {
    const int n = 1 << 20;
    const size_t bytes = n * sizeof(float);
    std::vector<float> host(n, 1.0f);
    float *x = nullptr, *y = nullptr;
    cudaMalloc(&x, bytes);
    cudaMalloc(&y, bytes);
    cudaMemcpy(x, host.data(), bytes, cudaMemcpyHostToDevice);
    cudaMemcpy(y, host.data(), bytes, cudaMemcpyHostToDevice);

    saxpy<<<n / 256, 256>>>(n, 2.0f, x, y);

    cudaError_t status = cudaGetLastError();
    if (status == cudaSuccess) status = cudaMemcpy(host.data(), y, bytes, cudaMemcpyDeviceToHost);
    if (status != cudaSuccess) {
        printf("saxpy: the launch failed: %s\n", cudaGetErrorString(status));
        return 1;
    }
    printf("saxpy: y[0] = %g\n", host[0]);
}
