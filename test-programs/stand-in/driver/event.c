// Events: recording them, and waiting for them on the GPU or the host.
#include "driver.h"

POOL(events, CUevent_st, 1 << 17);

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    API();
    REQUIRE(holds(&contexts, current_context), INVALID_CONTEXT);
    *event = take(&events);
    (*event)->timed = !(flags & CU_EVENT_DISABLE_TIMING);
    (*event)->context = current_context->home;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
    API();
    REQUIRE(holds(&events, event), INVALID_HANDLE);
    give_back(&events, event);
    return CUDA_SUCCESS;
}

void destroy_events_of(CUcontext context) {
    EACH (event, events, CUevent)
        if (event->context == context) give_back(&events, event);
}

static void set_time(CUevent event, uint64_t ns) {
    event->recorded = true;
    event->at_ns = ns;
    event->capture = NULL;
}

void record_now(CUevent event, CUstream stream) { set_time(event, next_start_ns(stream)); }

static CUresult record(CUevent event, CUstream stream, unsigned flags, bool per_thread) {
    REQUIRE(holds(&events, event), INVALID_HANDLE);
    TRY(stream_for_work(&stream, per_thread));
    REQUIRE(event->context == stream->context->home, INVALID_HANDLE);
    if (stream->capture && flags & CU_EVENT_RECORD_EXTERNAL) {
        capture_node(stream, CU_GRAPH_NODE_TYPE_EVENT_RECORD)->event = event;
        return CUDA_SUCCESS;
    }
    record_now(event, stream);
    event->capture = stream->capture;
    event->node = stream->frontier_count ? stream->frontier[stream->frontier_count - 1] : NULL;
    return CUDA_SUCCESS;
}
TWINS(cuEventRecord, _ptsz, (CUevent event, CUstream s), record(event, s, 0, per_thread))
TWINS(cuEventRecordWithFlags, _ptsz, (CUevent event, CUstream s, unsigned flags), record(event, s, flags, per_thread))

static CUresult stream_waits(CUstream stream, CUevent event, unsigned flags, bool per_thread) {
    REQUIRE(holds(&events, event), INVALID_HANDLE);
    TRY(stream_for_work(&stream, per_thread));
    if (stream->capture && flags & CU_EVENT_WAIT_EXTERNAL) {
        capture_node(stream, CU_GRAPH_NODE_TYPE_WAIT_EVENT)->event = event;
    } else if (event->capture) {
        stream->capture = event->capture;
        if (event->node) extend_frontier(stream, event->node);
    } else if (event->at_ns != STAND_IN_NEVER || *health_of(stream->context->device) == HEALTHY) {
        // A GPU that has faulted must still answer that it has.
        hold_until(stream, event->at_ns);
    }
    return CUDA_SUCCESS;
}
TWINS(cuStreamWaitEvent, _ptsz, (CUstream s, CUevent event, unsigned flags), stream_waits(s, event, flags, per_thread))

CUresult record_context(CUcontext context, CUevent event) {
    REQUIRE(holds(&contexts, context), INVALID_CONTEXT);
    REQUIRE(holds(&events, event) && event->context == context->home, INVALID_HANDLE);
    TRY(refuse_captures_in(context));
    uint64_t idle_at = idle_at_ns(context), earliest = next_start_ns(context->legacy_stream);
    set_time(event, idle_at > earliest ? idle_at : earliest);
    return CUDA_SUCCESS;
}

CUresult context_waits(CUcontext context, CUevent event) {
    REQUIRE(holds(&contexts, context), INVALID_CONTEXT);
    REQUIRE(holds(&events, event), INVALID_HANDLE);
    if (event->capture) event->capture->invalidated = true;
    REQUIRE(!event->capture, STREAM_CAPTURE_UNSUPPORTED);
    TRY(refuse_captures_in(context));
    if (event->at_ns > context->not_before_ns) context->not_before_ns = event->at_ns;
    return CUDA_SUCCESS;
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event) {
    API();
    return record_context(context, event);
}

CUresult cuCtxWaitEvent(CUcontext context, CUevent event) {
    API();
    return context_waits(context, event);
}

static bool reached(CUevent event) { return event->at_ns <= now_ns(); }

static CUresult await_event(CUevent event, bool wait) {
    REQUIRE(holds(&events, event), INVALID_HANDLE);
    if (event->capture) event->capture->invalidated = true;
    REQUIRE(!event->capture, CAPTURED_EVENT);
    TRY(refuse_during_capture());
    TRY(notice_fault(event->context->device));
    if (reached(event)) return CUDA_SUCCESS;
    return wait ? wait_until(event->context->device, event->at_ns) : CUDA_ERROR_NOT_READY;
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
