// Compiled to PTX, for load_ptx.cu and for `cudatrace inspect`.
template <class T, class Index> __global__ void vector_add(const T *a, const T *b, T *sum, Index n) {
    Index i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) sum[i] = a[i] + b[i];
}

template __global__ void vector_add<float, unsigned int>(const float *, const float *, float *, unsigned int);
template __global__ void vector_add<double, unsigned long>(const double *, const double *, double *, unsigned long);
