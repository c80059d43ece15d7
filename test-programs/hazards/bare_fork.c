// Forks with the system call, so that no fork handler runs, and launches on both sides.
#include "program.h"

#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

int main(void) {
    int status;
    use_device(0);
    CUfunction saxpy = load_saxpy();
    launch_saxpys(saxpy, 1, 3, 0);
    if (!syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) {
        launch_saxpys(saxpy, 1, 5, 1);
        _exit(0);
    }
    ENSURE(wait(&status) > 0 && status == 0);
    launch_saxpys(saxpy, 4, 6, 0);
}
