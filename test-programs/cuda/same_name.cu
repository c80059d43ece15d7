// With same_name_other.cu: two objects whose static kernels share a symbol and differ in layout.
#include "witness.cuh"

namespace {
__global__ void hidden(int *total, int amount) { *total += amount; }
} // namespace

struct Options {
    int amount;
};

static __global__ void same(int *total, Options options) { *total += options.amount; }

void launch_other(int *total);

int main() {
    int *total = ones<int>(1);
    for (int round = 0; round < 2; round++) {
        launch("same", same, {1, 1}, total, Options{10});
        launch("hidden", hidden, {1, 1}, total, 100);
        launch_other(total);
    }
    print_sum(total, 1);
}
