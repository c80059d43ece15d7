// launch_loop THREADS LAUNCHES [nested]: the threads share LAUNCHES four-argument launches between them.
// With `nested`, each makes its share from inside a wait.
// Prints the nanoseconds that one launch took its thread, the first included.
#include "program.h"

static long each;
static bool is_nested;
static CUfunction saxpy;
static __thread CUstream own_stream;
static pthread_barrier_t ready;

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static void launch_share(void) {
    CUstream stream = own_stream;
    int n;
    float a = 2;
    CUdeviceptr x = 0x7f3c5e000000, y = 0x7f3c5e400000;
    void *arguments[] = {&n, &a, &x, &y};
    for (n = 0; n < each; n++) ENSURE(!cuLaunchKernel(saxpy, 4097, 1, 1, 256, 1, 1, 0, stream, arguments, NULL));
}

static void *launch_all(void *unused) {
    use_device(0);
    own_stream = new_stream();
    pthread_barrier_wait(&ready);
    if (is_nested) {
        standInInsideNext("cuStreamSynchronize", launch_share);
        MUST(cuStreamSynchronize, own_stream);
    } else {
        launch_share();
    }
    return NULL;
}

int main(int argc, char **argv) {
    int count = atoi(argv[1]);
    pthread_t threads[count];
    each = atol(argv[2]) / count;
    is_nested = argc > 3;
    use_device(0);
    saxpy = load_saxpy();
    pthread_barrier_init(&ready, NULL, count + 1);
    for (int i = 0; i < count; i++) threads[i] = spawn(launch_all, NULL);
    double start = now_ns();
    pthread_barrier_wait(&ready);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    SAY("%f\n", (now_ns() - start) / each);
}
