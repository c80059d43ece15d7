// Stands for a PyTorch whose interfaces have moved. With -DHAS_CALLBACKS it still calls back at an operator, with
// a record whose every field is poison; without, it has only its name in common with the real one.
#include "program.h"

#ifdef HAS_CALLBACKS
struct callback {
    void *(*start)(void **context, void *record);
    void (*end)(void *record, void *context);
    double share;
    bool scopes[10];
};

static struct callback operators;

uint64_t add(struct callback callback) __asm__("_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE");
uint64_t add(struct callback callback) {
    if (callback.scopes[0]) operators = callback;
    return 1;
}

const char *name(void *record) __asm__("_ZNK2at14RecordFunction4nameEv");
const char *name(void *record) { return "aten::<moved>\n"; }
#endif

void run(void) {
    use_device(0);
    CUfunction saxpy = load_saxpy();
#ifdef HAS_CALLBACKS
    void *context, *unmapped = (void *)8;
    operators.start(&context, unmapped);
    launch_saxpy(saxpy, 1, 0, NULL);
    operators.end(unmapped, context);
#endif
    launch_saxpy(saxpy, 2, 0, NULL);
}
