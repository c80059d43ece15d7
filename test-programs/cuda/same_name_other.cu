// See same_name.cu.
#include "witness.cuh"

namespace {
__global__ void hidden(int *total, long long amount, int times) { *total += amount * times; }
} // namespace

// A second, larger struct of this name: the mangled names agree and only the cubins differ.
struct Options {
    int amounts[6];
};

static __global__ void same(int *total, Options options) { *total += options.amounts[5]; }

void launch_other(int *total) {
    launch("same", same, {1, 1}, total, Options{{1, 2, 3, 4, 5, 6}});
    launch("hidden", hidden, {1, 1}, total, 1000LL, 2);
}
