// A library for the benchmark: times launches at a given depth of native frames.
#include "program.h"

#include <execinfo.h>
#include <time.h>

static CUfunction saxpy;
static int launches;

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

__attribute__((noipa)) static double time_launches(void) {
    launch_saxpy(saxpy, 1, 0, NULL);
    double start = now_ns();
    for (int i = 0; i < launches; i++) launch_saxpy(saxpy, 1, 0, NULL);
    return (now_ns() - start) / launches;
}

// Each level returns to an address of its own, as the frames of a real stack do.
#define LEVEL(n) case n: result = descend(n - 1); __asm__ volatile("# " #n); break;
#define TEN(t) LEVEL(t##0) LEVEL(t##1) LEVEL(t##2) LEVEL(t##3) LEVEL(t##4) \
               LEVEL(t##5) LEVEL(t##6) LEVEL(t##7) LEVEL(t##8) LEVEL(t##9)

__attribute__((noipa, optimize("O0"))) static double descend(int levels) {
    double result;
    switch (levels) {
        TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) TEN(6) TEN(7) TEN(8) TEN(9)
        default: result = time_launches();
    }
    return result;
}

// Nanoseconds a launch, with `depth` native frames in all.
double time_at_depth(int depth, int count) {
    void *frames[100];
    use_device(0);
    saxpy = load_saxpy();
    launches = count;
    // Level 9 is the last, and time_launches is one more.
    double result = descend(depth - backtrace(frames, COUNT(frames)) + 7);
    __asm__ volatile("");
    return result;
}
