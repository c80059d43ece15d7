// Start-up, devices and contexts.
#include "driver.h"

POOL(contexts, CUctx_st, 64);
__thread CUcontext current_context;

enum { STACK_DEPTH = 16 };
static __thread CUcontext pushed[STACK_DEPTH];
static __thread int depth;
static struct {
    CUcontext context;
    int users;
} primary[DEVICES];

#define REQUIRE_DEVICE(device)             \
    REQUIRE(initialised, NOT_INITIALIZED); \
    REQUIRE(device >= 0 && device < DEVICES, INVALID_DEVICE)
// Ends an entry point that gives one answer.
#define ANSWER(out, value)       \
    REQUIRE(out, INVALID_VALUE); \
    *out = value;                \
    return CUDA_SUCCESS

CUresult cuInit(unsigned flags) {
    API();
    initialised = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    QUERY();
    ANSWER(version, DRIVER_VERSION);
}

CUresult cuDeviceGetCount(int *count) {
    QUERY();
    REQUIRE(initialised, NOT_INITIALIZED);
    ANSWER(count, DEVICES);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    QUERY();
    REQUIRE_DEVICE(ordinal);
    ANSWER(device, ordinal);
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    QUERY();
    REQUIRE_DEVICE(device);
    snprintf(name, length, "Stand-in GPU %d", device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *address, int length, CUdevice device) {
    QUERY();
    REQUIRE_DEVICE(device);
    snprintf(address, length, "0000:%02X:00.0", 0x10 + device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    QUERY();
    REQUIRE_DEVICE(device);
    ANSWER(bytes, 80ull << 30);
}

static int attribute_value(CUdevice_attribute attribute) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return 9;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 132;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return 2147483647;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y: return 65535;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 65535;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: return 65536;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return 49152;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return 232448;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 65536;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return 233472;
    case CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS: return 1;
    default: return 0;
    }
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    QUERY();
    REQUIRE_DEVICE(device);
    ANSWER(value, attribute_value(attribute));
}

static CUcontext new_context(CUdevice device) {
    CUcontext context = take(&contexts);
    context->device = device;
    context->legacy_stream = take(&streams);
    context->legacy_stream->context = context;
    return context;
}

static void empty_context(CUcontext context) {
    unload_modules_of(context);
    destroy_streams_of(context);
}

static void destroy_context(CUcontext context) {
    empty_context(context);
    give_back(&streams, context->legacy_stream);
    give_back(&contexts, context);
}

static CUresult push(CUcontext context) {
    REQUIRE(holds(&contexts, context) && depth < STACK_DEPTH, INVALID_CONTEXT);
    pushed[depth++] = current_context;
    current_context = context;
    return CUDA_SUCCESS;
}

static void pop(void) { current_context = depth ? pushed[--depth] : NULL; }

static CUresult create(CUcontext *context, CUdevice device) {
    REQUIRE_DEVICE(device);
    return push(*context = new_context(device));
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device) {
    API();
    return create(context, device);
}

CUresult cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *parameters, unsigned flags, CUdevice device) {
    API();
    return create(context, device);
}

CUresult cuCtxDestroy_v2(CUcontext context) {
    API();
    REQUIRE(holds(&contexts, context), INVALID_CONTEXT);
    destroy_context(context);
    if (current_context == context) pop();
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    API();
    REQUIRE_DEVICE(device);
    if (!primary[device].context) primary[device].context = new_context(device);
    primary[device].users++;
    ANSWER(context, primary[device].context);
}

// A primary context keeps its handle through a release or a reset, and loses all that it held.
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    API();
    REQUIRE_DEVICE(device);
    REQUIRE(primary[device].users, INVALID_CONTEXT);
    if (--primary[device].users == 0) empty_context(primary[device].context);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
    API();
    REQUIRE_DEVICE(device);
    if (primary[device].context) empty_context(primary[device].context);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    QUERY();
    REQUIRE_DEVICE(device);
    *flags = 0;
    ANSWER(active, primary[device].users > 0);
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    API();
    return push(context);
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    API();
    REQUIRE(current_context, INVALID_CONTEXT);
    if (context) *context = current_context;
    pop();
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    API();
    REQUIRE(!context || holds(&contexts, context), INVALID_CONTEXT);
    if (context) current_context = context;
    else pop();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    // The shim asks at each launch on a default stream, so this is as quick as an unwatched launch.
    if (!reasons_to_watch && current_context && context) {
        errno = ENOTTY;
        *context = current_context;
        return CUDA_SUCCESS;
    }
    QUERY();
    REQUIRE(initialised, NOT_INITIALIZED);
    ANSWER(context, current_context);
}

static CUresult device_of(CUdevice *device, CUcontext context) {
    REQUIRE(holds(&contexts, context), INVALID_CONTEXT);
    ANSWER(device, context->device);
}

CUresult cuCtxGetDevice(CUdevice *device) {
    QUERY();
    return device_of(device, current_context);
}

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context) {
    QUERY();
    return device_of(device, context ? context : current_context);
}

CUresult cuCtxSynchronize(void) {
    API();
    return synchronize_context(current_context);
}

CUresult cuCtxSynchronize_v2(CUcontext context) {
    API();
    return synchronize_context(context ? context : current_context);
}
