// Forks 100 times while other threads load and launch. Odd children launch three times, as the
// caller of their own number; even ones just exit.
#include "program.h"

#include <semaphore.h>
#include <sys/wait.h>

enum { CHILDREN = 100, THREADS = 2, ROUNDS_PER_FORK = 4 };
static sem_t rounds;

static void *churn(void *caller) {
    use_device(0);
    for (int n = 1; n <= CHILDREN * ROUNDS_PER_FORK / THREADS; n++) {
        CUmodule module;
        sem_wait(&rounds);
        launch_saxpy(load_kernel(SAXPY, SAXPY_SIZES, &module), n, (intptr_t)caller, NULL);
        MUST(cuModuleUnload, module);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    int status;
    use_device(0);
    CUfunction inherited = load_saxpy();
    sem_init(&rounds, 0, 0);
    for (intptr_t i = 0; i < THREADS; i++) threads[i] = spawn(churn, (void *)(1000 + i));
    for (int child = 1; child <= CHILDREN; child++) {
        launch_saxpy(inherited, child, 0, NULL);
        for (int i = 0; i < ROUNDS_PER_FORK; i++) sem_post(&rounds);
        usleep(child * 3);
        if (fork()) continue;
        alarm(30);
        if (child % 2) {
            launch_saxpys(inherited, 1, 2, child);
            launch_saxpys(load_saxpy(), 3, 3, child);
        }
        exit(0);
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    while (wait(&status) > 0) ENSURE(status == 0);
    launch_saxpy(inherited, CHILDREN + 1, 0, NULL);
}
