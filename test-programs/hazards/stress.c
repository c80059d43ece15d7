// stress THREADS LAUNCHES [PROGRESS]: each thread launches saxpy LAUNCHES times, as the caller of
// its own number. With PROGRESS, it keeps there how many of each thread's launches have returned,
// as 64-bit numbers, and loads its kernel anew every so often.
#include "memory_use.h"

#include <fcntl.h>
#include <sys/mman.h>

enum { RELOAD_EVERY = 500 };
static int launches;
static pthread_barrier_t all_loaded;
static volatile uint64_t *progress;

static void *launch_all(void *number) {
    int caller = (intptr_t)number;
    CUmodule module;
    use_device(0);
    CUstream stream = new_stream();
    CUfunction saxpy = load_kernel(SAXPY, SAXPY_SIZES, &module);
    pthread_barrier_wait(&all_loaded);
    for (int n = 1; n <= launches; n++) {
        launch_saxpy(saxpy, n, caller, stream);
        if (!caller && (n == launches / 10 || n == launches)) note_memory_use();
        if (!progress) continue;
        progress[caller] = n;
        if (n % RELOAD_EVERY) continue;
        MUST(cuModuleUnload, module);
        saxpy = load_kernel(SAXPY, SAXPY_SIZES, &module);
    }
    return NULL;
}

int main(int argc, char **argv) {
    int count = atoi(argv[1]);
    pthread_t threads[count];
    launches = atoi(argv[2]);
    if (argc > 3) {
        progress = mmap(NULL, count * sizeof *progress, PROT_WRITE, MAP_SHARED, open(argv[3], O_RDWR), 0);
        ENSURE(progress != MAP_FAILED);
    }
    pthread_barrier_init(&all_loaded, NULL, count);
    for (intptr_t i = 0; i < count; i++) threads[i] = spawn(launch_all, (void *)i);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}
