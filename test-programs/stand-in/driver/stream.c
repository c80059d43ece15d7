// Streams, their capture, events and waiting.
#include "driver.h"

struct Capture {
    CUstream origin;
    CUgraph graph;
    CUstreamCaptureMode mode;
    bool invalidated;
};
struct CUevent_st {
    bool live, recorded, never_reached, timed;
    uint64_t at_ns;
    // Set if it was recorded in a capture, which a stream that waits for it then joins.
    Capture *capture;
    CUgraphNode node;
};

POOL(streams, CUstream_st, 1 << 15);
POOL(events, CUevent_st, 1 << 17);

static __thread CUstream own_stream[DEVICES];
static __thread CUstreamCaptureMode thread_mode;
static __thread int captures_of_thread;
static int captures;

static CUstream new_stream(bool blocking) {
    CUstream stream = take(&streams);
    stream->context = current_context;
    stream->blocking = blocking;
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
CUresult find_stream(CUstream *stream, bool per_thread) {
    if ((uintptr_t)*stream > (uintptr_t)CU_STREAM_PER_THREAD)
        return holds(&streams, *stream) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
    REQUIRE(holds(&contexts, current_context), INVALID_CONTEXT);
    if (*stream == CU_STREAM_LEGACY || (!*stream && !per_thread)) {
        *stream = current_context->legacy_stream;
        return CUDA_SUCCESS;
    }
    CUstream *own = &own_stream[current_context->device];
    if (!holds(&streams, *own) || (*own)->context != current_context) *own = new_stream(true);
    *stream = *own;
    return CUDA_SUCCESS;
}

// The capture that work on the legacy stream would have to wait for.
static Capture *capture_in_the_way(CUstream stream) {
    if (!captures || stream != stream->context->legacy_stream) return NULL;
    EACH (other, streams, CUstream)
        if (other->capture && other->blocking && other->context == stream->context) return other->capture;
    return NULL;
}

CUresult stream_for_work(CUstream *stream, bool per_thread) {
    TRY(find_stream(stream, per_thread));
    REQUIRE(health != FAULT_NOTICED, ILLEGAL_ADDRESS);
    Capture *broken = capture_in_the_way(*stream);
    if (broken) broken->invalidated = true;
    REQUIRE(!broken, STREAM_CAPTURE_IMPLICIT);
    REQUIRE(!(*stream)->capture || !(*stream)->capture->invalidated, STREAM_CAPTURE_INVALIDATED);
    return CUDA_SUCCESS;
}

// Called by what CUDA calls unsafe during a capture. It spoils the captures that forbid it.
CUresult refuse_during_capture(void) {
    CUresult result = CUDA_SUCCESS;
    if (!captures || thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return result;
    EACH (stream, streams, CUstream) {
        if (!stream->capture || stream->capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
        bool global =
            stream->capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        if (!global && !captures_of_thread) continue;
        stream->capture->invalidated = true;
        result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    return result;
}

static void extend_frontier(CUstream stream, CUgraphNode node) {
    for (size_t i = 0; i < stream->frontier_count; i++)
        if (stream->frontier[i] == node) return;
    stream->frontier = realloc(stream->frontier, ++stream->frontier_count * sizeof node);
    stream->frontier[stream->frontier_count - 1] = node;
}

CUgraphNode capture_node(CUstream stream, CUgraphNodeType type) {
    CUgraphNode node = add_node(stream->capture->graph, type, stream->frontier, stream->frontier_count);
    stream->frontier_count = 0;
    extend_frontier(stream, node);
    return node;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    API();
    REQUIRE(holds(&contexts, current_context), INVALID_CONTEXT);
    *stream = new_stream(!(flags & CU_STREAM_NON_BLOCKING));
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    API();
    REQUIRE(holds(&contexts, current_context), INVALID_CONTEXT);
    *stream = new_stream(!(flags & CU_STREAM_NON_BLOCKING));
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    API();
    REQUIRE(holds(&streams, stream), INVALID_HANDLE);
    destroy_stream(stream);
    return CUDA_SUCCESS;
}

static CUresult context_of(CUstream stream, CUcontext *context, bool per_thread) {
    TRY(find_stream(&stream, per_thread));
    *context = stream->context;
    return CUDA_SUCCESS;
}
TWINS(cuStreamGetCtx, _ptsz, (CUstream s, CUcontext *context), context_of(s, context, per_thread))

static CUresult begin_capture(CUstream stream, CUgraph graph, CUstreamCaptureMode mode, bool per_thread) {
    TRY(find_stream(&stream, per_thread));
    REQUIRE(stream != stream->context->legacy_stream, STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!stream->capture, ILLEGAL_STATE);
    stream->capture = malloc(sizeof(Capture));
    *stream->capture = (Capture){stream, graph ? graph : take(&graphs), mode, false};
    captures++;
    captures_of_thread++;
    reasons_to_watch++;
    return CUDA_SUCCESS;
}
TWINS(cuStreamBeginCapture, _ptsz, (CUstream s), begin_capture(s, NULL, CU_STREAM_CAPTURE_MODE_GLOBAL, per_thread))
TWINS(cuStreamBeginCapture_v2, _ptsz, (CUstream s, CUstreamCaptureMode mode), begin_capture(s, NULL, mode, per_thread))
TWINS(cuStreamBeginCaptureToGraph, _ptsz,
      (CUstream s, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *edges, size_t count,
       CUstreamCaptureMode mode),
      count ? CUDA_ERROR_NOT_SUPPORTED : begin_capture(s, graph, mode, per_thread))

static CUresult end_capture(CUstream stream, CUgraph *graph, bool per_thread) {
    TRY(find_stream(&stream, per_thread));
    REQUIRE(stream->capture, ILLEGAL_STATE);
    REQUIRE(stream->capture->origin == stream, STREAM_CAPTURE_UNMATCHED);
    Capture *ending = stream->capture, capture = *ending;
    EACH (member, streams, CUstream) {
        if (member->capture != ending) continue;
        member->capture = NULL;
        member->frontier_count = 0;
    }
    EACH (event, events, CUevent)
        if (event->capture == ending) event->capture = NULL;
    free(ending);
    captures--;
    captures_of_thread--;
    reasons_to_watch--;
    if (capture.invalidated) destroy_graph(capture.graph);
    if (graph) *graph = capture.invalidated ? NULL : capture.graph;
    return capture.invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}
TWINS(cuStreamEndCapture, _ptsz, (CUstream s, CUgraph *graph), end_capture(s, graph, per_thread))

static CUresult is_capturing(CUstream stream, CUstreamCaptureStatus *status, bool per_thread) {
    TRY(find_stream(&stream, per_thread));
    REQUIRE(!capture_in_the_way(stream), STREAM_CAPTURE_IMPLICIT);
    *status = !stream->capture               ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                             : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}
TWINS(cuStreamIsCapturing, _ptsz, (CUstream s, CUstreamCaptureStatus *status), is_capturing(s, status, per_thread))

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    API();
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

// The first call that asks after the GPU's progress is the one that learns of a fault.
static CUresult notice_fault(void) {
    if (health == FAULTED) health = FAULT_NOTICED;
    return health == FAULT_NOTICED ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

CUresult wait_until(uint64_t ns) {
    if (health == HUNG) block_for_ever();
    sleep_until(ns);
    return notice_fault();
}

CUresult synchronize_context(CUcontext context) {
    uint64_t idle_at = 0;
    bool capturing = false;
    REQUIRE(holds(&contexts, context), INVALID_CONTEXT);
    EACH (stream, streams, CUstream) {
        if (stream->context != context) continue;
        if (stream->capture) capturing = stream->capture->invalidated = true;
        if (stream->busy_until_ns > idle_at) idle_at = stream->busy_until_ns;
    }
    REQUIRE(!capturing, STREAM_CAPTURE_UNSUPPORTED);
    return wait_until(idle_at);
}

static CUresult await_stream(CUstream stream, bool wait, bool per_thread) {
    TRY(stream_for_work(&stream, per_thread));
    if (stream->capture) stream->capture->invalidated = true;
    REQUIRE(!stream->capture, STREAM_CAPTURE_UNSUPPORTED);
    TRY(refuse_during_capture());
    REQUIRE(wait || (health != HUNG && stream->busy_until_ns <= now_ns()), NOT_READY);
    return wait_until(stream->busy_until_ns);
}
TWINS(cuStreamSynchronize, _ptsz, (CUstream s), await_stream(s, true, per_thread))
TWINS(cuStreamQuery, _ptsz, (CUstream s), await_stream(s, false, per_thread))

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    API();
    REQUIRE(holds(&contexts, current_context), INVALID_CONTEXT);
    *event = take(&events);
    (*event)->timed = !(flags & CU_EVENT_DISABLE_TIMING);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
    API();
    REQUIRE(holds(&events, event), INVALID_HANDLE);
    give_back(&events, event);
    return CUDA_SUCCESS;
}

static CUresult record(CUevent event, CUstream stream, bool per_thread) {
    REQUIRE(holds(&events, event), INVALID_HANDLE);
    TRY(stream_for_work(&stream, per_thread));
    uint64_t now = now_ns();
    event->recorded = true;
    event->never_reached = health != HEALTHY;
    event->at_ns = stream->busy_until_ns > now ? stream->busy_until_ns : now;
    event->capture = stream->capture;
    event->node = stream->frontier_count ? stream->frontier[stream->frontier_count - 1] : NULL;
    return CUDA_SUCCESS;
}
TWINS(cuEventRecord, _ptsz, (CUevent event, CUstream s), record(event, s, per_thread))
TWINS(cuEventRecordWithFlags, _ptsz, (CUevent event, CUstream s, unsigned flags), record(event, s, per_thread))

static CUresult wait_for_event(CUstream stream, CUevent event, bool per_thread) {
    REQUIRE(holds(&events, event), INVALID_HANDLE);
    TRY(stream_for_work(&stream, per_thread));
    if (event->capture) {
        stream->capture = event->capture;
        if (event->node) extend_frontier(stream, event->node);
    } else if (event->at_ns > stream->busy_until_ns) {
        stream->busy_until_ns = event->at_ns;
    }
    return CUDA_SUCCESS;
}
TWINS(cuStreamWaitEvent, _ptsz, (CUstream s, CUevent event, unsigned flags), wait_for_event(s, event, per_thread))

static bool reached(CUevent event) { return !event->never_reached && event->at_ns <= now_ns(); }

static CUresult await_event(CUevent event, bool wait) {
    REQUIRE(holds(&events, event), INVALID_HANDLE);
    if (event->capture) event->capture->invalidated = true;
    REQUIRE(!event->capture, CAPTURED_EVENT);
    TRY(refuse_during_capture());
    TRY(notice_fault());
    if (reached(event)) return CUDA_SUCCESS;
    return wait ? wait_until(event->at_ns) : CUDA_ERROR_NOT_READY;
}

CUresult cuEventQuery(CUevent event) {
    API();
    return await_event(event, false);
}

CUresult cuEventSynchronize(CUevent event) {
    API();
    return await_event(event, true);
}

static CUresult elapsed(float *milliseconds, CUevent start, CUevent end) {
    REQUIRE(holds(&events, start) && holds(&events, end), INVALID_HANDLE);
    REQUIRE(start->recorded && end->recorded && start->timed && end->timed, INVALID_HANDLE);
    REQUIRE(!start->capture && !end->capture, CAPTURED_EVENT);
    REQUIRE(reached(start) && reached(end), NOT_READY);
    *milliseconds = (int64_t)(end->at_ns - start->at_ns) / 1e6;
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    API();
    return elapsed(milliseconds, start, end);
}

CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent end) {
    API();
    return elapsed(milliseconds, start, end);
}
