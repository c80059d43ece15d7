// Profiles one thread where there is no perf: a timer's signal notes the instruction that it interrupted.
#define _GNU_SOURCE
#include <signal.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

static size_t *samples, room;
static volatile size_t count;
static timer_t timer;

static void note(int signal, siginfo_t *info, void *context) {
    if (count < room) samples[count++] = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
}

// Of the calling thread. Returns 0 if it has begun.
int start_sampling(size_t *addresses, size_t most, long interval_ns) {
    samples = addresses, room = most, count = 0;
    struct sigaction action = {.sa_sigaction = note, .sa_flags = SA_SIGINFO | SA_RESTART};
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGPROF};
    event._sigev_un._tid = syscall(SYS_gettid);
    struct itimerspec every = {{0, interval_ns}, {0, interval_ns}};
    return sigaction(SIGPROF, &action, NULL) || timer_create(CLOCK_MONOTONIC, &event, &timer) ||
           timer_settime(timer, 0, &every, NULL);
}

// Returns how many samples there are.
size_t stop_sampling(void) {
    timer_delete(timer);
    return count;
}
