// usage: threads FIRST
//
// Three threads, each with a stream of its own, start one after another from thread FIRST and then race.
// They pass saxpy's pointers, and an address as an integer, that differ from run to run.
#include "program.h"

#include <semaphore.h>

enum { THREADS = 3, LAUNCHES = 500 };
static CUfunction saxpy, handled;
static sem_t started;

static void *work(void *argument) {
    int number = (int)(intptr_t)argument;
    use_device(0);
    CUstream stream = new_stream();
    for (int n = 0; n < LAUNCHES; n++) {
        launch_saxpy(saxpy, number * LAUNCHES + n, getpid(), stream);
        MUST(cuLaunchKernel, handled, 1, 1, 1, 32, 1, 1, 0, stream, ((void *[]){&(uintptr_t){(uintptr_t)&n}}), NULL);
        if (n == 0) sem_post(&started);
    }
    return NULL;
}

int main(int argc, char **argv) {
    use_device(0);
    saxpy = load_saxpy();
    handled = load_kernel("_Z7handledm", SIZES(8), NULL);
    sem_init(&started, 0, 0);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        threads[i] = spawn(work, (void *)(intptr_t)((atoi(argv[1]) + i) % THREADS));
        sem_wait(&started);
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}
