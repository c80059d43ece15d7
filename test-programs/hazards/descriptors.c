// descriptors HOW BEFORE AFTER: launches BEFORE times, takes over the descriptors, launches AFTER
// times, and prints what its own file then holds.
//   close   closes all from 3 up, and opens its file under every number that is allowed
//   stderr  closes all from 2 up, so that its file becomes descriptor 2
#include "program.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

int main(int argc, char **argv) {
    int before = atoi(argv[2]), after = atoi(argv[3]), highest = 0;
    use_device(0);
    CUfunction saxpy = before ? load_saxpy() : NULL;
    launch_saxpys(saxpy, 1, before, 0);

    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    static bool was_open[1 << 16];
    for (int i = IS(argv[1], "stderr") ? 2 : 3; i < (int)COUNT(was_open) && i < (int)limit.rlim_cur; i++)
        if ((was_open[i] = !close(i))) highest = i;
    int data = open("data", O_RDWR | O_CREAT | O_APPEND, 0600);
    for (int i = 0; i <= highest; i++)
        if (was_open[i]) dup2(data, i);
    ENSURE(write(data, "mine", 4) == 4);

    launch_saxpys(saxpy ? saxpy : load_saxpy(), before + 1, before + after, 0);
    for (int i = 0; i <= highest; i++) {
        struct stat file;
        ENSURE(!was_open[i] || (!fstat(i, &file) && file.st_size == 4));
    }
    char bytes[64] = {0};
    ENSURE(pread(data, bytes, sizeof bytes - 1, 0) >= 0);
    SAY("descriptor %d holds %s\n", data, bytes);
}
