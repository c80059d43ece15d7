// handler_forks WHERE: a signal handler forks, and the child returns from it, launches three times as
// caller 1, and exits. WHERE is a CALL of nested.h, or `anywhere` for 300 signals from a timer.
// The last line says how many children died, and how many kernels the parent ran.
#include "nested.h"

#include <sys/time.h>
#include <sys/wait.h>

enum { TIMED_FORKS = 300, CALLED_FORKS = 3 };
static volatile sig_atomic_t forks, deaths, is_child;

static void fork_and_wait(int signal) {
    int saved = errno, status;
    pid_t child = fork();
    ENSURE(child >= 0);
    if (child) {
        ENSURE(waitpid(child, &status, 0) == child);
        deaths += status != 0;
        forks++;
    } else {
        is_child = true;
        // A child that hangs is a dead one too.
        on_signal(SIGALRM, SIG_DFL, 0);
        alarm(30);
    }
    errno = saved;
}

static void end_if_child(void) {
    if (!is_child) return;
    launch_saxpys(saxpy, 1, 3, 1);
    exit(0);
}

static void fork_anywhere(void) {
    on_signal(SIGALRM, fork_and_wait, SA_RESTART | SA_NODEFER);
    for (int n = 1; forks < TIMED_FORKS;) {
        int before = forks;
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 20 + before % 61}}, NULL);
        for (; forks == before; n++) {
            launch_saxpy(saxpy, n, 0, NULL);
            if (n % 64 == 0) replay_graph();
            end_if_child();
        }
    }
}

static void fork_inside(const char *call) {
    on_signal(SIGUSR1, fork_and_wait, 0);
    for (int i = 0; i < CALLED_FORKS; i++) {
        call_with_inside(call, raise_signal);
        end_if_child();
        for (int j = 0; j < 5; j++) launch_well();
    }
    ENSURE(forks == CALLED_FORKS);
}

int main(int argc, char **argv) {
    set_up();
    standInExpectSignals();
    if (IS(argv[1], "anywhere")) fork_anywhere();
    else fork_inside(argv[1]);
    SAY("[%d, %lu]\n", deaths, standInKernelsRun());
}
