// last_thread COUNT: launches with a pipe open, closes its writing end and reads to the end, which comes only if
// nothing else holds that. It then leaves by pthread_exit, with a line still in stdout's buffer.
#include "program.h"

int main(int argc, char **argv) {
    int ends[2];
    ENSURE(!pipe(ends));
    use_device(0);
    launch_saxpys(load_saxpy(), 1, atoi(argv[1]), 0);
    close(ends[1]);
    ENSURE(read(ends[0], &(char){0}, 1) == 0);
    SAY("the pipe has ended\n");
    printf("flushed at exit\n");
    pthread_exit(NULL);
}
