// Starts COUNT threads, four at a time. Each launches once and ends.
#include "memory_use.h"

static CUcontext context;
static CUfunction saxpy;

static void *launch_once(void *caller) {
    MUST(cuCtxSetCurrent, context);
    launch_saxpy(saxpy, 1, (intptr_t)caller, NULL);
    return NULL;
}

int main(int argc, char **argv) {
    context = use_device(0);
    saxpy = load_saxpy();
    for (intptr_t started = 0; started < atoi(argv[1]);) {
        pthread_t threads[4];
        for (size_t i = 0; i < COUNT(threads); i++) threads[i] = spawn(launch_once, (void *)started++);
        for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
        if (started == 100) note_memory_use();
    }
    note_memory_use();
}
