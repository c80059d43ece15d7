// Launches COUNT times on a thread whose cancellation is pending. A launch is no cancellation
// point, so the thread gets through them all.
#include "program.h"

static int count, done;

static void *launch_all(void *unused) {
    use_device(0);
    pthread_cancel(pthread_self());
    for (CUfunction saxpy = load_saxpy(); done < count; done++) launch_saxpy(saxpy, done + 1, 0, NULL);
    pthread_testcancel();
    return NULL;
}

int main(int argc, char **argv) {
    void *result;
    count = atoi(argv[1]);
    pthread_join(spawn(launch_all, NULL), &result);
    SAY("%d launches, cancelled: %d\n", done, result == PTHREAD_CANCELED);
}
