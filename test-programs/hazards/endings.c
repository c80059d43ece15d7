// endings COUNT HOW: launches COUNT times, then ends without warning. After `exec` it starts again.
#include "program.h"

#include <signal.h>
#include <sys/resource.h>

int main(int argc, char **argv) {
    const char *how = argv[2];
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    use_device(0);
    launch_saxpys(load_saxpy(), 1, atoi(argv[1]), 0);
    if (IS(how, "_exit")) _exit(7);
    if (IS(how, "quick_exit")) quick_exit(8);
    if (IS(how, "pthread_exit")) pthread_exit(NULL);
    if (IS(how, "abort")) abort();
    if (IS(how, "segv")) *(volatile int *)8 = 0;
    if (IS(how, "term")) raise(SIGTERM);
    if (IS(how, "kill")) raise(SIGKILL);
    if (IS(how, "exec")) execl(argv[0], argv[0], argv[1], "return", NULL);
    return 9;
}
