// Loads the image of kernels.cu in FILE in every way, and gets at its kernels in every way.
// An image in memory ends at an unreadable page, and is unmapped as soon as it is loaded.
#include "program.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum { PAGE = 4096 };
static char *pages;
static size_t pages_size, image_size;

static void *map_image(const char *path, bool wrapped) {
    struct stat file;
    int descriptor = open(path, O_RDONLY);
    ENSURE(!fstat(descriptor, &file));
    image_size = file.st_size + (strstr(path, ".ptx") != NULL);
    // The first page is for a wrapper, and the last is the unreadable one.
    pages_size = (image_size / PAGE + 3) * PAGE;
    pages = mmap(NULL, pages_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *end = pages + pages_size - PAGE, *image = end - image_size;
    ENSURE(read(descriptor, image, file.st_size) == file.st_size && !close(descriptor));
    ENSURE(!mprotect(end, PAGE, PROT_NONE));
    uint64_t wrapper[] = {1ull << 32 | 0x466243b1, (uintptr_t)image, 0};
    return wrapped ? memcpy(pages, wrapper, sizeof wrapper) : image;
}

// Leaves the addresses taken, so that a late read faults.
static void drop_image(void) { ENSURE(!mprotect(pages, pages_size, PROT_NONE)); }

// Both kernels can take these, whichever a handle is.
static void launch(void *handle) {
    static int launches;
    char bytes[4][32];
    for (int i = 0; i < 4; i++) memset(bytes[i], 4 * launches + i, sizeof bytes[i]);
    void *arguments[] = {bytes[0], bytes[1], bytes[2], bytes[3]};
    MUST(cuLaunchKernel, handle, ++launches, 1, 1, 32, 1, 1, 0, NULL, arguments, NULL);
}

static void use_module(CUmodule module) {
    CUfunction function, all[3] = {0};
    MUST(cuModuleGetFunction, &function, module, SAXPY);
    launch(function);
    MUST(cuModuleEnumerateFunctions, all, COUNT(all), module);
    launch(all[0]);
    launch(all[1]);
}

static void use_library(CUlibrary library) {
    CUkernel kernel, all[3] = {0};
    CUfunction function;
    CUmodule module;
    MUST(cuLibraryGetKernel, &kernel, library, SAXPY);
    launch(kernel);
    MUST(cuLibraryEnumerateKernels, all, COUNT(all), library);
    for (int i = 0; i < 2; i++) {
        MUST(cuKernelGetFunction, &function, all[i]);
        launch(function);
        launch(all[i]);
    }
    MUST(cuLibraryGetModule, &module, library);
    use_module(module);
}

static CUmodule link_and_load(const char *path) {
    CUlinkState linker;
    CUmodule module;
    void *input = map_image(path, false), *linked;
    MUST(cuLinkCreate, 0, NULL, NULL, &linker);
    MUST(cuLinkAddData, linker, CU_JIT_INPUT_PTX, input, image_size, "input", 0, NULL, NULL);
    drop_image();
    MUST(cuLinkComplete, linker, &linked, NULL);
    MUST(cuModuleLoadData, &module, linked);
    MUST(cuLinkDestroy, linker);
    return module;
}

// A compiler's cache may replace or remove a file as soon as it is loaded.
static const char *temporary_copy(const char *path) {
    FILE *copy = fopen("image.tmp", "w");
    const void *image = map_image(path, false);
    ENSURE(fwrite(image, image_size, 1, copy) == 1 && !fclose(copy));
    return "image.tmp";
}

int main(int argc, char **argv) {
    const char *path = argv[1];
    bool wrapped = argc > 2 && IS(argv[2], "wrapped");
    CUmodule modules[5];
    CUlibrary libraries[2];
    use_device(0);
    MUST(cuModuleLoadData, &modules[0], map_image(path, wrapped));
    drop_image();
    MUST(cuModuleLoadDataEx, &modules[1], map_image(path, wrapped), 0, NULL, NULL);
    drop_image();
    MUST(cuModuleLoadFatBinary, &modules[2], map_image(path, wrapped));
    drop_image();
    MUST(cuModuleLoad, &modules[3], temporary_copy(path));
    modules[4] = link_and_load(path);
    MUST(cuLibraryLoadData, &libraries[0], map_image(path, wrapped), NULL, NULL, 0, NULL, NULL, 0);
    drop_image();
    MUST(cuLibraryLoadFromFile, &libraries[1], temporary_copy(path), NULL, NULL, 0, NULL, NULL, 0);
    ENSURE(!truncate("image.tmp", 0) && !unlink("image.tmp"));

    for (size_t i = 0; i < COUNT(modules); i++) use_module(modules[i]);
    for (size_t i = 0; i < COUNT(libraries); i++) use_library(libraries[i]);
    for (size_t i = 0; i < COUNT(modules); i++) CALL(cuModuleUnload, modules[i]);
    for (size_t i = 0; i < COUNT(libraries); i++) CALL(cuLibraryUnload, libraries[i]);
}
