// Changes directory before its first launch, then runs a child that uses no CUDA and one that does.
#include "program.h"

#include <sys/stat.h>

int main(int argc, char **argv) {
    char *again;
    if (argc == 1) ENSURE(!mkdir("elsewhere", 0700) && !chdir("elsewhere"));
    use_device(0);
    CUfunction saxpy = load_saxpy();
    launch_saxpys(saxpy, 1, 2, argc);
    if (argc > 1) return 0;
    ENSURE(asprintf(&again, "'%s' child", argv[0]) > 0);
    ENSURE(!system("echo no CUDA here") && !system(again));
    launch_saxpys(saxpy, 3, 4, argc);
}
