// Launches with COUNT different grids, and with the first of them again between every two.
#include "program.h"

int main(int argc, char **argv) {
    use_device(0);
    CUfunction tiny = load_kernel("tiny", SIZES(4), NULL);
    for (int n = 1; n <= 2 * atoi(argv[1]); n++)
        MUST(cuLaunchKernel, tiny, n % 2 ? n : 1, 1, 1, 32, 1, 1, 0, NULL, (void *[]){&n}, NULL);
}
