// signal_storm WHAT: launches, replays and waits without pause, while a timer's signal lands anywhere.
// Its handler does WHAT, `launch` or `replay`, on another stack. Prints how many kernels the driver ran.
#include "nested.h"

#include <sys/time.h>

enum { INTERRUPTIONS = 500, MOST_ROUNDS = 300000 };
static bool replays;
static volatile sig_atomic_t interruptions;

static void launch_as(int n, int caller) {
    ENSURE(!cuLaunchKernel(saxpy, 1 + n % 3, 1, 1, 256, 1, 1, 0, NULL, SAXPY_ARGS(n, caller), NULL));
}

// Each signal is asked for only once the last is over, so a slow handler cannot starve the loop.
static void ask_for_signal(void) {
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 50 + interruptions % 37}}, NULL);
}

static void on_timer(int signal) {
    int saved = errno, n = ++interruptions;
    if (replays) replay_graph();
    else launch_as(n, 1);
    if (n < INTERRUPTIONS) ask_for_signal();
    errno = saved;
}

static void *nothing(void *unused) { return NULL; }

int main(int argc, char **argv) {
    static char other_stack[1 << 20];
    replays = IS(argv[1], "replay");
    // From a second thread on, malloc locks, and a handler that re-enters it hangs.
    pthread_join(spawn(nothing, NULL), NULL);
    set_up();
    standInExpectSignals();
    ENSURE(!sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL));
    on_signal(SIGALRM, on_timer, SA_ONSTACK);
    for (int n = 1; interruptions < INTERRUPTIONS && n <= MOST_ROUNDS; n++) {
        launch_as(n, 0);
        if (n % 16 == 1) replay_graph();
        if (n % 16 == 1) wait_for_stream();
        if (n == 1) ask_for_signal();
    }
    signal(SIGALRM, SIG_IGN);
    SAY("%lu\n", standInKernelsRun());
}
