// Launches kernels with one parameter of each SIZE given, then one with 100 parameters, twice over.
#include "program.h"

static void launch(const char *name, const size_t *sizes) {
    static unsigned char bytes[40000];
    CUfunction function = load_kernel(name, sizes, NULL);
    void *arguments[100];
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = rand();
        for (size_t i = 0; sizes[i]; i++) arguments[i] = bytes + 17 * i;
        MUST(cuLaunchKernel, function, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL);
    }
}

int main(int argc, char **argv) {
    size_t many[101] = {0};
    use_device(0);
    for (int i = 1; i < argc; i++) launch("one", SIZES(atoi(argv[i])));
    for (int i = 0; i < 100; i++) many[i] = 1 + i % 12;
    launch("many", many);
}
