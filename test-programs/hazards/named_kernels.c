// Launches one kernel with saxpy's parameters for each SYMBOL.
#include "program.h"

int main(int argc, char **argv) {
    use_device(0);
    for (int i = 1; i < argc; i++) launch_saxpy(load_kernel(argv[i], SAXPY_SIZES, NULL), i, 0, NULL);
}
