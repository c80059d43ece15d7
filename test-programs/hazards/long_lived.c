// Allocates twice and opens a range, then launches COUNT times. Before its last two launches, which
// are given one allocation each, it frees the second.
#include "program.h"

#include <nvtx3/nvToolsExt.h>

int main(int argc, char **argv) {
    CUdeviceptr memory[2];
    use_device(0);
    CUfunction fill = load_kernel("_Z4fillPf", SIZES(8), NULL);
    for (int i = 0; i < 2; i++) MUST(cuMemAlloc, &memory[i], 4000);
    nvtxRangePushA("training");
    for (int left = atoi(argv[1]); left > 0; left--) {
        if (left == 2) MUST(cuMemFree, memory[1]);
        MUST(cuLaunchKernel, fill, 1, 1, 1, 32, 1, 1, 0, NULL, (void *[]){&memory[left == 1]}, NULL);
    }
}
