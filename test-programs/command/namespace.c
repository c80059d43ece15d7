// usage: namespace LIBRARY
//
// Loads LIBRARY into a new linker namespace, and waits for the end of its input. Built with -DHIDDEN,
// it finds the function by name, as a script's interpreter would.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
#ifdef HIDDEN
    __typeof__(&dlmopen) load = dlsym(RTLD_DEFAULT, "dlmopen");
#else
    __typeof__(&dlmopen) load = dlmopen;
#endif
    if (!load(LM_ID_NEWLM, argv[1], RTLD_NOW)) return fprintf(stderr, "%s\n", dlerror()), 1;
    while (getchar() != EOF) {}
}
