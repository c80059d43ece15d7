// Modules, libraries, the linker, and the functions and kernels in them.
#include "driver.h"

struct CUmod_st {
    bool live;
    CUcontext context;
    CUlibrary library; // if set, it owns the image
    Image image;
    CUfunction *functions;
};
struct CUlib_st {
    bool live;
    Image image;
    CUfunction *kernels;
};
struct CUlinkState_st {
    char *bytes;
    size_t size;
};

POOL(functions, CUfunc_st, 1 << 17);
POOL(modules, CUmod_st, 1 << 14);
POOL(libraries, CUlib_st, 1 << 14);

static CUfunction *new_handles(const Image *image, CUmodule module, CUlibrary library) {
    CUfunction *handles = calloc(image->count + 1, sizeof *handles);
    for (size_t i = 0; i < image->count; i++) {
        handles[i] = take(&functions);
        handles[i]->signature = &image->kernels[i];
        handles[i]->module = module;
        handles[i]->library = library;
    }
    return handles;
}

static void free_handles(CUfunction *handles) {
    for (CUfunction *handle = handles; *handle; handle++) {
        free((*handle)->legacy.parameters);
        give_back(&functions, *handle);
    }
    free(handles);
}

static CUresult look_up(CUfunction *found, CUfunction *handles, const char *name) {
    REQUIRE(found && name, INVALID_VALUE);
    REQUIRE(!switches.no_code, NO_BINARY_FOR_GPU);
    while (*handles && strcmp((*handles)->signature->name, name)) handles++;
    REQUIRE(*handles, NOT_FOUND);
    *found = *handles;
    return CUDA_SUCCESS;
}

static CUresult enumerate(CUfunction *list, unsigned room, CUfunction *handles) {
    REQUIRE(list, INVALID_VALUE);
    for (unsigned i = 0; i < room && handles[i]; i++) list[i] = handles[i];
    return CUDA_SUCCESS;
}

static CUmodule new_module(Image image, CUlibrary library, CUcontext context) {
    CUmodule module = take(&modules);
    module->context = context->home;
    module->library = library;
    module->image = image;
    module->functions = new_handles(&image, module, NULL);
    return module;
}

static void unload_module(CUmodule module) {
    free_handles(module->functions);
    if (!module->library) free_image(&module->image);
    give_back(&modules, module);
}

void unload_modules_of(CUcontext context) {
    EACH (module, modules, CUmodule)
        if (module->context == context) unload_module(module);
}

static CUresult load_module(void *module, const void *bytes) {
    Image image;
    REQUIRE(module, INVALID_VALUE);
    REQUIRE(holds(&contexts, current_context), INVALID_CONTEXT);
    TRY(read_image(&image, bytes));
    *(CUmodule *)module = new_module(image, NULL, current_context);
    return CUDA_SUCCESS;
}

static CUresult load_library(void *handle, const void *bytes) {
    Image image;
    REQUIRE(handle, INVALID_VALUE);
    TRY(read_image(&image, bytes));
    CUlibrary library = *(CUlibrary *)handle = take(&libraries);
    library->image = image;
    library->kernels = new_handles(&image, NULL, library);
    return CUDA_SUCCESS;
}

static CUresult load_file(void *handle, const char *path, CUresult (*load)(void *, const void *)) {
    char *bytes;
    size_t size;
    TRY(read_file(&bytes, &size, path));
    CUresult result = load(handle, bytes);
    free(bytes);
    return result;
}

CUresult cuModuleLoad(CUmodule *module, const char *path) {
    API();
    return load_file(module, path, load_module);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    API();
    return load_module(module, image);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values) {
    API();
    return load_module(module, image);
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image) {
    API();
    return load_module(module, image);
}

CUresult cuModuleUnload(CUmodule module) {
    API();
    REQUIRE(holds(&modules, module), INVALID_HANDLE);
    REQUIRE(!module->library, NOT_PERMITTED);
    unload_module(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    API();
    REQUIRE(holds(&modules, module), INVALID_HANDLE);
    return look_up(function, module->functions, name);
}

CUresult cuModuleGetFunctionCount(unsigned *count, CUmodule module) {
    QUERY();
    REQUIRE(holds(&modules, module), INVALID_HANDLE);
    *count = module->image.count;
    return CUDA_SUCCESS;
}

CUresult cuModuleEnumerateFunctions(CUfunction *list, unsigned room, CUmodule module) {
    API();
    REQUIRE(holds(&modules, module), INVALID_HANDLE);
    return enumerate(list, room, module->functions);
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *jit_options, void **jit_values,
                           unsigned jit_count, CUlibraryOption *options, void **values, unsigned count) {
    API();
    return load_library(library, image);
}

CUresult cuLibraryLoadFromFile(CUlibrary *library, const char *path, CUjit_option *jit_options, void **jit_values,
                               unsigned jit_count, CUlibraryOption *options, void **values, unsigned count) {
    API();
    return load_file(library, path, load_library);
}

CUresult cuLibraryUnload(CUlibrary library) {
    API();
    REQUIRE(holds(&libraries, library), INVALID_HANDLE);
    EACH (module, modules, CUmodule)
        if (module->library == library) unload_module(module);
    free_handles(library->kernels);
    free_image(&library->image);
    give_back(&libraries, library);
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
    API();
    REQUIRE(holds(&libraries, library), INVALID_HANDLE);
    return look_up((CUfunction *)kernel, library->kernels, name);
}

CUresult cuLibraryGetKernelCount(unsigned *count, CUlibrary library) {
    QUERY();
    REQUIRE(holds(&libraries, library), INVALID_HANDLE);
    *count = library->image.count;
    return CUDA_SUCCESS;
}

CUresult cuLibraryEnumerateKernels(CUkernel *list, unsigned room, CUlibrary library) {
    API();
    REQUIRE(holds(&libraries, library), INVALID_HANDLE);
    return enumerate((CUfunction *)list, room, library->kernels);
}

// A library has one module in each context, made at first use.
static CUresult module_of_library(CUmodule *found, CUlibrary library, CUcontext context) {
    REQUIRE(holds(&libraries, library), INVALID_HANDLE);
    REQUIRE(holds(&contexts, context), INVALID_CONTEXT);
    REQUIRE(!switches.no_code, NO_BINARY_FOR_GPU);
    EACH (module, modules, CUmodule) {
        if (module->library != library || module->context != context->home) continue;
        *found = module;
        return CUDA_SUCCESS;
    }
    *found = new_module(library->image, library, context);
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetModule(CUmodule *module, CUlibrary library) {
    API();
    return module_of_library(module, library, current_context);
}

static bool is_kernel(CUfunction handle) { return holds(&functions, handle) && handle->library; }
static bool is_function(CUfunction handle) { return holds(&functions, handle) && handle->module; }

// Null for a CUkernel, which belongs to no context.
CUcontext context_of_function(CUfunction function) { return is_function(function) ? function->module->context : NULL; }

CUresult function_of_kernel(CUfunction *function, CUfunction kernel, CUcontext context) {
    CUmodule module;
    REQUIRE(is_kernel(kernel), INVALID_HANDLE);
    TRY(module_of_library(&module, kernel->library, context));
    return look_up(function, module->functions, kernel->signature->name);
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
    API();
    return function_of_kernel(function, (CUfunction)kernel, current_context);
}

CUresult cuFuncGetModule(CUmodule *module, CUfunction function) {
    QUERY();
    REQUIRE(is_function(function), INVALID_HANDLE);
    *module = function->module;
    return CUDA_SUCCESS;
}

#ifndef STAND_IN_OLD
static CUresult name_of(const char **name, CUfunction handle, bool valid) {
    REQUIRE(!switches.no_queries, NOT_SUPPORTED);
    REQUIRE(valid, INVALID_HANDLE);
    *name = handle->signature->name;
    return CUDA_SUCCESS;
}

static CUresult parameter_of(CUfunction handle, bool valid, size_t index, size_t *offset, size_t *size) {
    REQUIRE(!switches.no_queries, NOT_SUPPORTED);
    REQUIRE(valid, INVALID_HANDLE);
    REQUIRE(index < handle->signature->count, INVALID_VALUE);
    *offset = handle->signature->parameters[index].offset;
    if (size) *size = handle->signature->parameters[index].size;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetName(const char **name, CUfunction function) {
    QUERY();
    return name_of(name, function, is_function(function));
}

CUresult cuKernelGetName(const char **name, CUkernel kernel) {
    QUERY();
    return name_of(name, (CUfunction)kernel, is_kernel((CUfunction)kernel));
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
    QUERY();
    return parameter_of(function, is_function(function), index, offset, size);
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t *offset, size_t *size) {
    QUERY();
    return parameter_of((CUfunction)kernel, is_kernel((CUfunction)kernel), index, offset, size);
}

CUresult cuKernelGetLibrary(CUlibrary *library, CUkernel kernel) {
    QUERY();
    REQUIRE(!switches.no_queries, NOT_SUPPORTED);
    REQUIRE(is_kernel((CUfunction)kernel), INVALID_HANDLE);
    *library = ((CUfunction)kernel)->library;
    return CUDA_SUCCESS;
}
#endif

// The linker's output is a copy of its last input, and dies with the link state.
CUresult cuLinkCreate_v2(unsigned count, CUjit_option *options, void **values, CUlinkState *state) {
    API();
    *state = calloc(1, sizeof **state);
    return CUDA_SUCCESS;
}

CUresult cuLinkAddData_v2(CUlinkState state, CUjitInputType type, void *data, size_t size, const char *name,
                          unsigned count, CUjit_option *options, void **values) {
    API();
    free(state->bytes);
    state->bytes = memcpy(calloc(size + 1, 1), data, size);
    state->size = size;
    return CUDA_SUCCESS;
}

CUresult cuLinkComplete(CUlinkState state, void **image, size_t *size) {
    API();
    REQUIRE(state->bytes, INVALID_VALUE);
    *image = state->bytes;
    if (size) *size = state->size;
    return CUDA_SUCCESS;
}

CUresult cuLinkDestroy(CUlinkState state) {
    API();
    if (state->bytes) explicit_bzero(state->bytes, state->size);
    free(state->bytes);
    free(state);
    return CUDA_SUCCESS;
}
