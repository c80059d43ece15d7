// small_stack KILOBYTES SYMBOL...: makes the process's first loads and launches on a small stack.
#include "program.h"

static void *launch_each(void *symbols) {
    static char large[32000];
    use_device(0);
    for (char **symbol = symbols; *symbol; symbol++) {
        CUfunction function = load_kernel(*symbol, SIZES(sizeof large), NULL);
        MUST(cuLaunchKernel, function, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){large}, NULL);
    }
    return NULL;
}

int main(int argc, char **argv) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    ENSURE(!pthread_attr_setstacksize(&attributes, atoi(argv[1]) * 1024));
    ENSURE(!pthread_create(&thread, &attributes, launch_each, argv + 2));
    pthread_join(thread, NULL);
}
