// nested HOW LAUNCHES CALL...: makes each CALL of nested.h from inside the one before it, and all of
// that twice. Inside each it launches LAUNCHES times, has one launch refused, and replays a graph.
//
// HOW it gets inside is by a `callback`, or by a signal whose handler is on the thread's `stack`, or
// on another one `above` or `below` that.
#include "nested.h"

#include <sys/mman.h>

enum { STACK_BYTES = 1 << 20 };
static const char *how;
static char **calls, *stacks;
static int launches, depth;

static void go_inside(void);

static void work_inside(void) {
    depth++;
    for (int i = 0; i < launches; i++) launch_well();
    launch_too_wide();
    if (calls[depth]) go_inside();
    replay_graph();
    launch_well();
    depth--;
}

static void handler(int signal) { work_inside(); }

static void go_inside(void) { call_with_inside(calls[depth], IS(how, "callback") ? work_inside : raise_signal); }

static void *work(void *unused) {
    set_up();
    if (IS(how, "above") || IS(how, "below")) {
        stack_t other = {.ss_sp = stacks + (IS(how, "above") ? 2 * STACK_BYTES : 0), .ss_size = STACK_BYTES};
        ENSURE(!sigaltstack(&other, NULL));
    }
    on_signal(SIGUSR1, handler, SA_ONSTACK | SA_NODEFER);
    // The second time, a tracer has seen every launch before.
    for (int round = 0; round < 2; round++) {
        go_inside();
        for (int i = 0; i < 6; i++) launch_well();
    }
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_attr_t attributes;
    how = argv[1];
    launches = atoi(argv[2]);
    calls = argv + 3;
    stacks = mmap(NULL, 3 * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_attr_init(&attributes);
    ENSURE(!pthread_attr_setstack(&attributes, stacks + STACK_BYTES, STACK_BYTES));
    ENSURE(!pthread_create(&thread, &attributes, work, NULL));
    pthread_join(thread, NULL);
}
