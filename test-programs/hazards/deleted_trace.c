// deleted_trace PATTERN: launches, deletes the files that match, and launches on.
#include "program.h"

#include <glob.h>

int main(int argc, char **argv) {
    glob_t found = {0};
    use_device(0);
    CUfunction saxpy = load_saxpy();
    launch_saxpys(saxpy, 1, 3, 0);
    glob(argv[1], 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) unlink(found.gl_pathv[i]);
    launch_saxpys(saxpy, 4, 6, 0);
}
