// Launches saxpy COUNT times, then synchronises.
#include "program.h"

int main(int argc, char **argv) {
    use_device(0);
    launch_saxpys(load_saxpy(), 1, atoi(argv[1]), 0);
    CALL(cuCtxSynchronize);
}
