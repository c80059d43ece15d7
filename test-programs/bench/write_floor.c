// The least that a safe live log can cost: a hook that checks that its descriptor is still its own
// and that no file-size limit would raise SIGXFSZ, then appends FLOOR_LINE to FLOOR_OUTPUT.
#include "program.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

static __typeof__(&cuLaunchKernel) real;
static const char *line;
static ssize_t length;
static int output;
static struct stat opened;

__attribute__((constructor)) static void start(void) {
    real = dlsym(RTLD_NEXT, "cuLaunchKernel");
    length = strlen(line = getenv("FLOOR_LINE"));
    output = open(getenv("FLOOR_OUTPUT"), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    ENSURE(real && !fstat(output, &opened));
}

CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void **arguments, void **extra) {
    CUresult result = real(f, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra);
    struct stat now;
    ENSURE(!fstat(output, &now) && now.st_dev == opened.st_dev && now.st_ino == opened.st_ino);
    struct rlimit limit;
    ENSURE(!getrlimit(RLIMIT_FSIZE, &limit) && (rlim_t)(now.st_size + length) <= limit.rlim_cur);
    ENSURE(write(output, line, length) == length);
    return result;
}
