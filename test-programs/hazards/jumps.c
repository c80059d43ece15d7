// jumps TIMES CALL: a signal handler jumps out of a CALL of nested.h, TIMES times, each from a deeper
// frame than the last. After each jump come launches and a replay from a frame that is deeper still,
// and at the end more from a shallow one.
#include "nested.h"

#include <alloca.h>
#include <setjmp.h>

static sigjmp_buf back;
static const char *call;

static void jump_back(int signal) { siglongjmp(back, 1); }

static void be_interrupted(void) {
    call_with_inside(call, raise_signal);
    ENSURE(!"the call returned");
}

static void carry_on(void) {
    launch_well();
    replay_graph();
    launch_extended();
    wait_for_stream();
    launch_well();
}

// The bytes that it skips are left as they were, so the dead call's frame may still look alive.
__attribute__((noinline)) static void deeper_by(size_t bytes, void (*work)(void)) {
    void *skipped = alloca(bytes);
    work();
    __asm__ volatile("" : : "r"(skipped) : "memory");
}

int main(int argc, char **argv) {
    call = argv[2];
    set_up();
    on_signal(SIGUSR1, jump_back, 0);
    for (int i = 0; i < 3; i++) carry_on();
    for (volatile int jump = 1; jump <= atoi(argv[1]); jump++) {
        if (!sigsetjmp(back, 1)) deeper_by(jump * 4096, be_interrupted);
        deeper_by(jump * 4096 + 2048, carry_on);
    }
    carry_on();
}
