// What programs for the stand-in driver share: calling it, making PTX, and one ordinary kernel.
//
// A program reaches the driver by linking it, unless built with -DVIA_DLSYM or -DVIA_PROC_ADDRESS.
#pragma once
#define _GNU_SOURCE
#define CUDA_ENABLE_DEPRECATED
#include <cuda.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "newer.h"
#include "stand_in.h"

// Unbuffered, so that a fork does not double a line and a crash does not lose one.
#define SAY(...) dprintf(STDOUT_FILENO, __VA_ARGS__)
#define ENSURE(condition) \
    ((condition) ? (void)0 : (SAY("%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), _exit(99)))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define IS(a, b) (!strcmp(a, b))

// In 12.9, base names mean what cuda.h means by them. A program that needs newer ones sets its own.
#ifndef PROC_ADDRESS_VERSION
#define PROC_ADDRESS_VERSION 12090
#endif

#if defined VIA_DLSYM || defined VIA_PROC_ADDRESS
static inline void *entry_point(const char *exported) {
    int saved = errno;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *found = NULL;
    ENSURE(driver);
#ifdef VIA_DLSYM
    found = dlsym(driver, exported);
#else
    // As the runtime does: one dlsym, then base names.
    __typeof__(&cuGetProcAddress) get = dlsym(driver, "cuGetProcAddress_v2");
    bool per_thread = strstr(exported, "_pt");
    get(strndupa(exported, strcspn(exported, "_")), &found, PROC_ADDRESS_VERSION,
        per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0, NULL);
#endif
    ENSURE(found);
    errno = saved;
    return found;
}
#define EXPORTED(name) #name
#define CU(name) ((__typeof__(&name))entry_point(EXPORTED(name)))
#else
#define CU(name) name
#endif

// A value that no call sets, so that any change shows.
enum { ERRNO_BEFORE = 4242 };

static inline CUresult reported(const char *name, CUresult result, bool always) {
    if (always || result || errno != ERRNO_BEFORE) SAY("%s: %d, errno %d\n", name, result, errno);
    return result;
}

// Makes a call and prints its result and errno, for comparison with an untraced run.
#define CALL(name, ...) (errno = ERRNO_BEFORE, reported(#name, CU(name)(__VA_ARGS__), true))
// Makes a call that has to succeed. It prints only if errno changed.
#define MUST(name, ...) (errno = ERRNO_BEFORE, reported(#name, CU(name)(__VA_ARGS__), false) ? _exit(98) : (void)0)

// Initialises the driver and makes a device's primary context current on this thread.
static inline CUcontext use_device(CUdevice device) {
    CUcontext context;
    MUST(cuInit, 0);
    MUST(cuDevicePrimaryCtxRetain, &context, device);
    MUST(cuCtxSetCurrent, context);
    return context;
}

static inline CUstream new_stream(void) {
    CUstream stream;
    MUST(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    return stream;
}

// The sizes of a kernel's parameters, ended by a zero.
#define SIZES(...) ((const size_t[]){__VA_ARGS__, 0})

// PTX for one kernel, in memory from malloc.
static inline char *ptx(const char *name, const size_t *sizes) {
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    fprintf(out, ".version 8.1\n.target sm_75\n.address_size 64\n\n.visible .entry %s(", name);
    for (size_t i = 0; sizes[i]; i++) {
        size_t size = sizes[i];
        fputs(i ? ",\n" : "\n", out);
        if (size <= 8 && !(size & (size - 1))) fprintf(out, "\t.param .u%zu p%zu", size * 8, i);
        else fprintf(out, "\t.param .align 1 .b8 p%zu[%zu]", i, size);
    }
    fputs("\n)\n{\n\tret;\n}\n", out);
    fclose(out);
    return text;
}

// Turns PTX from malloc into an image that only the stand-in can read.
static inline char *opaque(char *text) {
    char *image;
    for (char *at = text; *at; at++) *at ^= 0x80;
    ENSURE(asprintf(&image, "%s%s", STAND_IN_OPAQUE, text) > 0);
    free(text);
    return image;
}

// Loads an image from malloc, which it then wipes and frees, as a caller may. `module` can be null.
static inline CUfunction load_image(char *image, const char *name, CUmodule *module) {
    CUmodule loaded;
    CUfunction function;
    MUST(cuModuleLoadData, &loaded, image);
    explicit_bzero(image, strlen(image));
    free(image);
    MUST(cuModuleGetFunction, &function, loaded, name);
    if (module) *module = loaded;
    return function;
}

static inline CUfunction load_kernel(const char *name, const size_t *sizes, CUmodule *module) {
    return load_image(ptx(name, sizes), name, module);
}

// saxpy(int, float, float*, float*)
#define SAXPY "_Z5saxpyifPfS_"
#define SAXPY_SIZES SIZES(4, 4, 8, 8)

static inline CUfunction load_saxpy(void) { return load_kernel(SAXPY, SAXPY_SIZES, NULL); }

// The arguments of saxpy's nth launch by one caller. The last is a checksum, so that a torn record
// shows.
#define SAXPY_ARGS(n, caller)                                   \
    ((void *[]){&(int){n}, &(float){0.5f}, &(uint64_t){caller}, \
                &(uint64_t){((uint64_t)(caller) << 32 | (n)) * 0x9e3779b97f4a7c15}})

static inline void launch_saxpy(CUfunction saxpy, int n, int caller, CUstream stream) {
    MUST(cuLaunchKernel, saxpy, 1 + n % 3, 1, 1, 256, 1, 1, 0, stream, SAXPY_ARGS(n, caller), NULL);
}

// Launches numbers `first` to `last` on the default stream.
static inline void launch_saxpys(CUfunction saxpy, int first, int last, int caller) {
    for (int n = first; n <= last; n++) launch_saxpy(saxpy, n, caller, NULL);
}

static inline pthread_t spawn(void *(*body)(void *), void *argument) {
    pthread_t thread;
    ENSURE(!pthread_create(&thread, NULL, body, argument));
    return thread;
}
