// Launches without pause, while a timer's signal handler launches 200 times as caller 1. It writes
// the number of all launches to FILE.
#include "program.h"

#include <signal.h>
#include <sys/time.h>

enum { INTERRUPTIONS = 200, MOST_LAUNCHES = 1000000 };
static CUfunction saxpy;
static volatile sig_atomic_t interruptions;

static void on_timer(int signal) {
    if (interruptions == INTERRUPTIONS) return;
    int n = ++interruptions;
    ENSURE(!cuLaunchKernel(saxpy, 1 + n % 3, 1, 1, 256, 1, 1, 0, NULL, SAXPY_ARGS(n, 1), NULL));
}

static void *nothing(void *unused) { return NULL; }

int main(int argc, char **argv) {
    int n = 1;
    // From a second thread on, malloc locks, and a handler that re-enters it hangs.
    pthread_join(spawn(nothing, NULL), NULL);
    use_device(0);
    saxpy = load_saxpy();
    launch_saxpy(saxpy, n, 0, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_timer}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
    while (interruptions < INTERRUPTIONS && n < MOST_LAUNCHES) launch_saxpy(saxpy, ++n, 0, NULL);
    signal(SIGALRM, SIG_IGN);
    FILE *total = fopen(argv[1], "w");
    ENSURE(fprintf(total, "%d", n + interruptions) > 0 && !fclose(total));
}
