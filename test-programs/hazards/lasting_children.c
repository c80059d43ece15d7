// Forks 300 times beside a thread that launches without pause, and exits. The children make no CUDA
// call, and live until standard input ends.
#include "program.h"

enum { CHILDREN = 300 };
static _Atomic int launched;
static _Atomic bool finished;

static void *launch_on(void *unused) {
    use_device(0);
    CUfunction saxpy = load_saxpy();
    while (!finished) launch_saxpy(saxpy, ++launched, 0, NULL);
    return NULL;
}

int main(void) {
    int ready[2];
    char byte;
    ENSURE(!pipe(ready));
    pthread_t thread = spawn(launch_on, NULL);
    for (int child = 0; child < CHILDREN; child++) {
        for (int before = launched; launched < before + 2;) usleep(50);
        pid_t pid = fork();
        ENSURE(pid >= 0);
        if (!pid) _exit(write(ready[1], "", 1) != 1 || read(STDIN_FILENO, &byte, 1) != 0);
        // Until a child has returned from fork, it holds all that its parent did.
        ENSURE(read(ready[0], &byte, 1) == 1);
    }
    finished = true;
    pthread_join(thread, NULL);
}
