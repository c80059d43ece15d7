// Kernels whose parameter lists are hard to read back. Run, it prints what the compiler knows of
// each: a line with the kernel's name and every parameter's kind and size.
#include <cstdio>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <type_traits>

struct Empty {};
struct Pair { char tag; double value; };
struct alignas(64) Aligned { char bytes[64]; };
template <int N> struct Blob { char bytes[N]; };
template <class A, class B> struct Both { A a; B b; };
enum class Mode : short { fast, exact };

__global__ void none() {}
__global__ void scalars(bool, signed char, unsigned char, short, unsigned short, int, unsigned, long,
                        unsigned long long, float, double, __half, __nv_bfloat16) {}
__global__ void structs(Empty, Pair, Mode, Both<int, float *>, float4) {}
__global__ void over_aligned(char, Aligned, int) {}
__global__ void largest_ordinary(Blob<4352>) {}
__global__ void wide(int, Blob<5000>, double) {}
__global__ void widest(Blob<32764>) {}
__global__ void pointers(const float *__restrict__, void **, int (*)(int, float), float (*)[4]) {}
extern "C" __global__ void f(int, float *) {}
static __global__ void file_local(long) {}
namespace {
__global__ void anonymous(Pair, unsigned) {}
}

__global__ void __launch_bounds__(192) bounded(float *out) {
    __shared__ float tile[300];
    tile[threadIdx.x] = out[threadIdx.x];
    __syncthreads();
    out[0] = tile[(int)out[1]];
}

template <class T, class Index> __global__ void vector_add(T *sum, const T *term, Index count) {
    if (threadIdx.x < count) sum[threadIdx.x] += term[threadIdx.x];
}
template <class... Ts> __global__ void pack(int, Ts...) {}
template <class... Ts> __global__ void pointer_pack(Ts *...) {}
template <class... Ts> __global__ void empty_pack(float, Ts...) {}
template <class F> __global__ void apply(F op, long *out) { *out = op(*out); }

template <class T> const char *kind() {
    if (std::is_same<T, bool>::value) return "bool";
    if (std::is_same<T, __half>::value) return "half";
    if (std::is_same<T, __nv_bfloat16>::value) return "bfloat16";
    if (std::is_pointer<T>::value) return "pointer";
    if (std::is_floating_point<T>::value) return "float";
    if (std::is_integral<T>::value) return std::is_signed<T>::value ? "signed" : "unsigned";
    return "opaque";
}

template <class... Ts> void describe(const char *name, void (*)(Ts...)) {
    std::printf("%s", name);
    (std::printf(" %s:%zu", kind<Ts>(), sizeof(Ts)), ...);
    std::printf("\n");
}
#define DESCRIBE(kernel, ...) describe(#kernel, kernel __VA_ARGS__)

int main() {
    DESCRIBE(none);
    DESCRIBE(scalars);
    DESCRIBE(structs);
    DESCRIBE(over_aligned);
    DESCRIBE(largest_ordinary);
    DESCRIBE(wide);
    DESCRIBE(widest);
    DESCRIBE(pointers);
    DESCRIBE(f);
    DESCRIBE(file_local);
    DESCRIBE(anonymous);
    DESCRIBE(bounded);
    DESCRIBE(vector_add, <float, unsigned>);
    describe<int, double, Pair, char *>("pack", pack<double, Pair, char *>);
    describe<long *, double *, float *>("pointer_pack", pointer_pack<long, double, float>);
    describe<float>("empty_pack", empty_pack<>);
    long step = 3;
    auto add = [step] __device__(long x) { return x + step; };
    std::printf("apply opaque:%zu pointer:%zu\n", sizeof add, sizeof &step);
    apply<<<1, 1>>>(add, nullptr);
}
