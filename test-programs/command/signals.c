// Prints its pid, then the number of each signal that it gets, and exits with 7 after SIGTERM.
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    dprintf(STDOUT_FILENO, "%d\n", getpid());
    for (int number = 0; number != SIGTERM;) {
        if (!sigwait(&all, &number)) dprintf(STDOUT_FILENO, "%d\n", number);
    }
    return 7;
}
