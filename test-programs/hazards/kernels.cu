// Kernels for programs that load an image through the driver.
struct Box {
    char tag;
    double sides[3];
};

__global__ void saxpy(int n, float a, float *x, float *y) {
    if (threadIdx.x < n) y[threadIdx.x] += a * x[threadIdx.x];
}

extern "C" __global__ void measure(char unit, Box box, double *volume) {
    *volume = unit * box.sides[0] * box.sides[1] * box.sides[2];
}
