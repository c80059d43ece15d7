// Prints what dlerror and errno say after hits and misses, for hooked names and others.
#include "program.h"

static void look_up(void *handle, const char *name) {
    errno = ERRNO_BEFORE;
    void *found = dlsym(handle, name);
    int after = errno;
    const char *error = dlerror();
    SAY("%s: %s, %s, errno %d\n", name, found ? "found" : "null",
        !error                ? "clear"
        : strstr(error, name) ? "named"
                              : error,
        after);
}

static void look_up_all(void *handle) {
    const char *names[] = {"cuLaunchKernel", "cuGetProcAddress_v2", "cudaLaunchKernel", "strlen", "absent"};
    for (size_t i = 0; i < COUNT(names); i++) {
        // An error that nobody collected must not outlast the next call.
        ENSURE(!dlsym(RTLD_DEFAULT, "earlier_miss"));
        look_up(handle, names[i]);
    }
}

int main(void) {
    look_up_all(RTLD_DEFAULT);
    look_up_all(dlopen(NULL, RTLD_NOW));
    look_up_all(dlopen("libc.so.6", RTLD_NOW));
    look_up_all(dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL));
    look_up_all(RTLD_DEFAULT);
    ENSURE(dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL));
    look_up_all(RTLD_DEFAULT);
    look_up_all(dlopen(NULL, RTLD_NOW));
}
