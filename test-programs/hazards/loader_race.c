// One thread opens and closes PLUGIN, which launches while the loader's lock is held. Meanwhile
// others make their first launches.
#include "program.h"

enum { ROUNDS = 40 };

static void *open_and_close(void *path) {
    for (int i = 0; i < ROUNDS; i++) ENSURE(!dlclose(dlopen(path, RTLD_NOW | RTLD_LOCAL)));
    return NULL;
}

static void *launch_once(void *caller) {
    use_device(1);
    launch_saxpy(load_saxpy(), 1, (intptr_t)caller, NULL);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t loader = spawn(open_and_close, argv[1]);
    for (intptr_t i = 1; i <= ROUNDS; i++) pthread_join(spawn(launch_once, (void *)i), NULL);
    pthread_join(loader, NULL);
}
