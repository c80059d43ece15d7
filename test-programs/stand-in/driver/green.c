// Green contexts: shares of a GPU's multiprocessors, inside its primary context.
#include "driver.h"

struct CUgreenCtx_st {
    bool live;
    unsigned multiprocessors;
    CUcontext context;
};
static struct CUgreenCtx_st green_slots[32];
static Pool greens = {(char *)green_slots, sizeof *green_slots, 32, 0, 0};

static CUdevResource share(unsigned multiprocessors) {
    return (CUdevResource){.type = CU_DEV_RESOURCE_TYPE_SM, .sm = {.smCount = multiprocessors}};
}

static unsigned all_of(CUdevice device) { return device_attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT); }

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource *resource, CUdevResourceType type) {
    QUERY();
    REQUIRE_DEVICE(device);
    REQUIRE(type == CU_DEV_RESOURCE_TYPE_SM, INVALID_RESOURCE_TYPE);
    ANSWER(resource, share(all_of(device)));
}

CUresult cuCtxGetDevResource(CUcontext context, CUdevResource *resource, CUdevResourceType type) {
    QUERY();
    REQUIRE(holds(&contexts, context), INVALID_CONTEXT);
    REQUIRE(type == CU_DEV_RESOURCE_TYPE_SM, INVALID_RESOURCE_TYPE);
    ANSWER(resource, share(context->green ? context->green->multiprocessors : all_of(context->device)));
}

// Shares are multiples of eight, as on sm_90.
CUresult cuDevSmResourceSplitByCount(CUdevResource *shares, unsigned *count, const CUdevResource *whole,
                                     CUdevResource *rest, unsigned flags, unsigned least) {
    API();
    REQUIRE(count && whole && least && least <= whole->sm.smCount, INVALID_VALUE);
    unsigned all = whole->sm.smCount, each = (least + 7) / 8 * 8;
    if (!shares || *count > all / each) *count = all / each;
    for (unsigned i = 0; shares && i < *count; i++) shares[i] = share(each);
    if (rest) *rest = share(all - *count * each);
    return CUDA_SUCCESS;
}

// No call frees a descriptor, so it is only its number of multiprocessors.
CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *descriptor, CUdevResource *shares, unsigned count) {
    API();
    REQUIRE(shares && count, INVALID_VALUE);
    uintptr_t multiprocessors = 0;
    for (unsigned i = 0; i < count; i++) multiprocessors += shares[i].sm.smCount;
    ANSWER(descriptor, (CUdevResourceDesc)multiprocessors);
}

CUresult cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc descriptor, CUdevice device, unsigned flags) {
    API();
    REQUIRE_DEVICE(device);
    REQUIRE(green && descriptor && flags == CU_GREEN_CTX_DEFAULT_STREAM, INVALID_VALUE);
    CUcontext primary = retain_primary(device), context = new_context(device);
    context->home = primary;
    context->green = *green = take(&greens);
    context->green->context = context;
    context->green->multiprocessors = (uintptr_t)descriptor;
    return CUDA_SUCCESS;
}

// Its streams outlive it, and can then only be destroyed.
CUresult cuGreenCtxDestroy(CUgreenCtx green) {
    API();
    REQUIRE(holds(&greens, green), INVALID_CONTEXT);
    CUcontext context = green->context;
    CUdevice device = context->device;
    refuse_captures_in(context);
    EACH (stream, streams, CUstream) {
        if (stream->context != context || stream == context->legacy_stream) continue;
        stream->detached = true;
        stream->context = context->home;
    }
    // The quick path of a launch looks neither for detached streams nor for a dead context.
    reasons_to_watch++;
    destroy_context(context);
    give_back(&greens, green);
    release_primary(device);
    return CUDA_SUCCESS;
}

CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green) {
    API();
    REQUIRE(holds(&greens, green), INVALID_CONTEXT);
    ANSWER(context, green->context);
}

CUresult cuGreenCtxStreamCreate(CUstream *stream, CUgreenCtx green, unsigned flags, int priority) {
    API();
    REQUIRE(holds(&greens, green), INVALID_CONTEXT);
    REQUIRE(flags == CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    ANSWER(stream, new_stream(green->context, false, priority));
}

CUresult cuGreenCtxRecordEvent(CUgreenCtx green, CUevent event) {
    API();
    return record_context(holds(&greens, green) ? green->context : NULL, event);
}

CUresult cuGreenCtxWaitEvent(CUgreenCtx green, CUevent event) {
    API();
    return context_waits(holds(&greens, green) ? green->context : NULL, event);
}
