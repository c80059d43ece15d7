// Launches from a thread's destructors and from exit handlers. Linked to plugin.c, which launches
// before main and after it.
#include "program.h"

int __cxa_thread_atexit_impl(void (*)(void *), void *, void *);
extern void *__dso_handle;
void run(void);

static CUfunction saxpy;
static pthread_key_t key;

static void launch(void *n) { launch_saxpy(saxpy, (intptr_t)n, 1, NULL); }
static void at_exit(void) { launch_saxpy(load_kernel("loaded_late", SAXPY_SIZES, NULL), 9, 1, NULL); }

// Arms itself again, so that it also runs after any destructor that a tracer has.
static void on_key_end(void *n) {
    launch(n);
    if ((intptr_t)n < 4) pthread_setspecific(key, (char *)n + 1);
}

static void *body(void *launch_now) {
    use_device(0);
    __cxa_thread_atexit_impl(launch, (void *)5, &__dso_handle);
    pthread_setspecific(key, (void *)1);
    if (launch_now) launch((void *)6);
    return NULL;
}

int main(void) {
    atexit(at_exit);
    __cxa_thread_atexit_impl(launch, (void *)8, &__dso_handle);
    pthread_key_create(&key, on_key_end);
    saxpy = load_saxpy();
    pthread_join(spawn(body, &key), NULL);
    pthread_join(spawn(body, NULL), NULL);
    run();
}
