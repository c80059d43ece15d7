// Linked to two copies of named_library.c, it prints whose definition each kind of look-up finds.
#include "program.h"

const char *ask(void *handle, const char *name);

int main(int argc, char **argv) {
    const char *names[] = {"f", "cudnnCreate", "curl_easy_init", "cuLaunchKernelOfMine"};
    void *second = dlopen(argv[1], RTLD_NOW);
    for (size_t i = 0; i < COUNT(names); i++) {
        const char *(*after_main)(void) = dlsym(RTLD_NEXT, names[i]);
        SAY("%s %s %s %s\n", after_main(), ask(RTLD_DEFAULT, names[i]), ask(RTLD_NEXT, names[i]),
            ask(second, names[i]));
    }
}
