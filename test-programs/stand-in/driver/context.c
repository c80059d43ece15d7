// Contexts.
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

CUcontext new_context(CUdevice device) {
    static uint32_t numbers;
    CUcontext context = take(&contexts);
    context->device = device;
    context->number = ++numbers;
    context->home = context;
    context->legacy_stream = new_stream(context, false, 0);
    return context;
}

static void empty_context(CUcontext context) {
    unload_modules_of(context);
    destroy_streams_of(context);
    destroy_events_of(context);
    free_memory_of(context);
}

void destroy_context(CUcontext context) {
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

CUcontext retain_primary(CUdevice device) {
    if (!primary[device].context) primary[device].context = new_context(device);
    primary[device].users++;
    return primary[device].context;
}

void release_primary(CUdevice device) {
    if (--primary[device].users == 0) empty_context(primary[device].context);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    API();
    REQUIRE_DEVICE(device);
    ANSWER(context, retain_primary(device));
}

// A primary context keeps its handle through a release or a reset, and loses all that it held.
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    API();
    REQUIRE_DEVICE(device);
    REQUIRE(primary[device].users, INVALID_CONTEXT);
    release_primary(device);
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
