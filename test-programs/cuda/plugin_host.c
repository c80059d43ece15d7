// usage: plugin_host STEP...
// A program with no CUDA of its own, as Python is. A path opens that plugin with RTLD_LOCAL and runs
// it; `close` closes the one that was opened last.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    void *plugin = NULL;
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "close") == 0) {
            dlclose(plugin);
            continue;
        }
        plugin = dlopen(argv[i], RTLD_NOW | RTLD_LOCAL);
        void (*run)(void) = plugin ? dlsym(plugin, "plugin_run") : NULL;
        if (!run) {
            fprintf(stderr, "%s\n", dlerror());
            return 1;
        }
        run();
    }
}
