// launch_loop THREADS LAUNCHES: the threads share LAUNCHES four-argument launches between them.
// Prints the nanoseconds that one launch took its thread, the first included.
#include "program.h"

static long each;
static CUfunction saxpy;
static pthread_barrier_t ready;

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static void *launch_all(void *unused) {
    use_device(0);
    CUstream stream = new_stream();
    int n;
    float a = 2;
    CUdeviceptr x = 0x7f3c5e000000, y = 0x7f3c5e400000;
    void *arguments[] = {&n, &a, &x, &y};
    pthread_barrier_wait(&ready);
    for (n = 0; n < each; n++) ENSURE(!cuLaunchKernel(saxpy, 4097, 1, 1, 256, 1, 1, 0, stream, arguments, NULL));
    return NULL;
}

int main(int argc, char **argv) {
    int count = atoi(argv[1]);
    pthread_t threads[count];
    each = atol(argv[2]) / count;
    use_device(0);
    saxpy = load_saxpy();
    pthread_barrier_init(&ready, NULL, count + 1);
    for (int i = 0; i < count; i++) threads[i] = spawn(launch_all, NULL);
    double start = now_ns();
    pthread_barrier_wait(&ready);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    SAY("%f\n", (now_ns() - start) / each);
}
