// Prints the state that belongs to the program, after launches enough to grow a trace.
#include "program.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

int main(int argc, char **argv) {
    sigset_t blocked, pending;
    int taken;
    // A daemon counts on the next open taking the place of the descriptor that it closed.
    close(STDIN_FILENO);
    use_device(0);
    launch_saxpys(load_saxpy(), 1, atoi(argv[1]), 0);
    for (int i = 0; i < 3; i++) SAY("descriptor %d\n", open("/dev/null", O_RDONLY));

    sigprocmask(SIG_BLOCK, NULL, &blocked);
    sigpending(&pending);
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        SAY("signal %d: %d %d %d\n", number, action.sa_handler == SIG_DFL, sigismember(&blocked, number),
            sigismember(&pending, number));
    }
    SAY("umask %o, random %d, children %d\n", umask(0), rand(), waitpid(-1, NULL, WNOHANG));

    // A thread of the tracer's that left this unblocked would take it, and the process would die.
    sigaddset(&blocked, SIGUSR1);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    kill(getpid(), SIGUSR1);
    usleep(20000);
    ENSURE(!sigwait(&blocked, &taken) && taken == SIGUSR1);

    // Nothing of the tracer's is inherited across exec.
    execl("/bin/ls", "ls", "/proc/self/fd", NULL);
}
