// plugin_host PLUGIN TIMES: opens plugin.c locally, runs it and closes it. The driver goes with
// it, and comes back at another address.
#include "program.h"

#include <sys/mman.h>

int main(int argc, char **argv) {
    for (int i = 0; i < atoi(argv[2]); i++) {
        Dl_info driver;
        void *plugin = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
        ENSURE(plugin && dladdr(dlsym(plugin, "standInOnEveryCall"), &driver));
        ((void (*)(void))dlsym(plugin, "run"))();
        dlclose(plugin);
        mmap(driver.dli_fbase, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    }
}
