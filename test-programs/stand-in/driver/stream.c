// Streams.
#include "driver.h"

POOL(streams, CUstream_st, 1 << 15);

static __thread CUstream own_stream[DEVICES];

CUstream new_stream(CUcontext context, bool blocking, int priority) {
    static uint32_t numbers;
    CUstream stream = take(&streams);
    stream->context = context;
    stream->blocking = blocking;
    stream->priority = priority;
    stream->number = ++numbers;
    return stream;
}

static void destroy_stream(CUstream stream) {
    free(stream->frontier);
    give_back(&streams, stream);
}

void destroy_streams_of(CUcontext context) {
    EACH (stream, streams, CUstream)
        if (stream->context == context && stream != context->legacy_stream) destroy_stream(stream);
}

// Turns the three special handles into real streams.
static CUresult find_in(CUcontext context, CUstream *stream, bool per_thread) {
    if ((uintptr_t)*stream > (uintptr_t)CU_STREAM_PER_THREAD) {
        REQUIRE(holds(&streams, *stream), INVALID_HANDLE);
        REQUIRE(!(*stream)->detached, STREAM_DETACHED);
        return CUDA_SUCCESS;
    }
    REQUIRE(holds(&contexts, context), INVALID_CONTEXT);
    if (*stream == CU_STREAM_LEGACY || (!*stream && !per_thread)) {
        *stream = context->legacy_stream;
        return CUDA_SUCCESS;
    }
    REQUIRE(!context->green, INVALID_HANDLE);
    CUstream *own = &own_stream[context->device];
    if (!holds(&streams, *own) || (*own)->context != context) *own = new_stream(context, true, 0);
    *stream = *own;
    return CUDA_SUCCESS;
}

CUresult find_stream(CUstream *stream, bool per_thread) { return find_in(current_context, stream, per_thread); }

uint32_t standInStreamNumber(CUcontext context, CUstream stream, int per_thread) {
    LOCKED();
    return find_in(context ?: current_context, &stream, per_thread) ? 0 : stream->number;
}

CUresult stream_for_work(CUstream *stream, bool per_thread) {
    TRY(find_stream(stream, per_thread));
    TRY(noticed_fault((*stream)->context->device));
    Capture *broken = capture_in_the_way(*stream);
    if (broken) broken->invalidated = true;
    REQUIRE(!broken, STREAM_CAPTURE_IMPLICIT);
    REQUIRE(!(*stream)->capture || !(*stream)->capture->invalidated, STREAM_CAPTURE_INVALIDATED);
    if (!(*stream)->capture) order_work(*stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    API();
    REQUIRE(holds(&contexts, current_context), INVALID_CONTEXT);
    *stream = new_stream(current_context, !(flags & CU_STREAM_NON_BLOCKING), 0);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    API();
    REQUIRE(holds(&contexts, current_context), INVALID_CONTEXT);
    *stream = new_stream(current_context, !(flags & CU_STREAM_NON_BLOCKING), priority);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    API();
    REQUIRE(holds(&streams, stream), INVALID_HANDLE);
    destroy_stream(stream);
    return CUDA_SUCCESS;
}

// Defines a query that answers with a fact about the stream `s`.
#define STREAM_QUERY(name, Type, fact)                               \
    static CUresult answer_##name(CUstream s, Type *out, bool own) { \
        TRY(find_stream(&s, own));                                   \
        ANSWER(out, fact);                                           \
    }                                                                \
    TWINS(name, _ptsz, (CUstream s, Type * out), answer_##name(s, out, per_thread))
STREAM_QUERY(cuStreamGetCtx, CUcontext, s->context)
STREAM_QUERY(cuStreamGetDevice, CUdevice, s->context->device)
STREAM_QUERY(cuStreamGetId, unsigned long long, s->number)
STREAM_QUERY(cuStreamGetPriority, int, s->priority)
STREAM_QUERY(cuStreamGetFlags, unsigned, s->blocking || s == s->context->legacy_stream ? 0 : CU_STREAM_NON_BLOCKING)

static CUresult contexts_of(CUstream stream, CUcontext *context, CUgreenCtx *green, bool per_thread) {
    TRY(find_stream(&stream, per_thread));
    if (context) *context = stream->context->home;
    if (green) *green = stream->context->green;
    return CUDA_SUCCESS;
}
TWINS(cuStreamGetCtx_v2, _ptsz, (CUstream s, CUcontext *context, CUgreenCtx *green),
      contexts_of(s, context, green, per_thread))

CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx *green) {
    QUERY();
    return contexts_of(stream, NULL, green, false);
}

static CUresult await_stream(CUstream stream, bool wait, bool per_thread) {
    TRY(stream_for_work(&stream, per_thread));
    if (stream->capture) stream->capture->invalidated = true;
    REQUIRE(!stream->capture, STREAM_CAPTURE_UNSUPPORTED);
    TRY(refuse_during_capture());
    CUdevice device = stream->context->device;
    REQUIRE(wait || (*health_of(device) != HUNG && stream->busy_until_ns <= now_ns()), NOT_READY);
    return wait_until(device, stream->busy_until_ns);
}
TWINS(cuStreamSynchronize, _ptsz, (CUstream s), await_stream(s, true, per_thread))
TWINS(cuStreamQuery, _ptsz, (CUstream s), await_stream(s, false, per_thread))
