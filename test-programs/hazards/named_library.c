// Defines names that look more or less like CUDA's. Each returns WHO, the library's own name.
#define _GNU_SOURCE
#include <dlfcn.h>

const char *f(void) { return WHO; }
const char *cudnnCreate(void) { return WHO; }
const char *curl_easy_init(void) { return WHO; }
const char *cuLaunchKernelOfMine(void) { return WHO; }

// Calls what this library finds under `name`.
const char *ask(void *handle, const char *name) {
    const char *(*found)(void) = dlsym(handle, name);
    return found ? found() : "nobody";
}
