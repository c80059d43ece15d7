// busy_exit [join]: returns from main while other threads launch. With `join`, an exit handler that
// runs after every library's destructor waits for each of them to launch once more.
#include "program.h"

#include <stdatomic.h>

// So many bytes that a line of the log spans pages, between which the kernel can end a write.
enum { THREADS = 2, ARGUMENT_BYTES = 32000 };
static pthread_t threads[THREADS];
static pthread_barrier_t all_launching;
static atomic_bool stopping;
static bool joins;

// Ignores the result, since the driver is torn down under it.
static void launch(CUfunction kernel, unsigned grid) {
    static char argument[ARGUMENT_BYTES];
    cuLaunchKernel(kernel, grid, 1, 1, 1, 1, 1, 0, NULL, (void *[]){argument}, NULL);
}

static void *keep_launching(void *kernel) {
    use_device(0);
    launch(kernel, 1);
    pthread_barrier_wait(&all_launching);
    while (!stopping) launch(kernel, 1);
    launch(kernel, 2);
    return NULL;
}

static void join_all(int status, void *unused) {
    stopping = true;
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    SAY("joined\n");
}

__attribute__((destructor)) static void at_end(void) {
    if (joins) on_exit(join_all, NULL);
}

int main(int argc, char **argv) {
    joins = argc > 1;
    use_device(0);
    CUfunction kernel = load_kernel("wide", SIZES(ARGUMENT_BYTES), NULL);
    pthread_barrier_init(&all_launching, NULL, THREADS + 1);
    for (int i = 0; i < THREADS; i++) threads[i] = spawn(keep_launching, kernel);
    pthread_barrier_wait(&all_launching);
}
