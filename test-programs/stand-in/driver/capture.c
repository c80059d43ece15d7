// Capturing a stream's work into a graph.
#include "driver.h"

static __thread CUstreamCaptureMode thread_mode;
static __thread int captures_of_thread;
static int captures;

// The capture that work on the legacy stream would have to wait for.
Capture *capture_in_the_way(CUstream stream) {
    if (!captures || stream != stream->context->legacy_stream) return NULL;
    EACH (other, streams, CUstream)
        if (other->capture && other->blocking && other->context == stream->context) return other->capture;
    return NULL;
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

// Called by what acts on all the streams of a context.
CUresult refuse_captures_in(CUcontext context) {
    bool capturing = false;
    EACH (stream, streams, CUstream)
        if (stream->capture && covers(context, stream)) capturing = stream->capture->invalidated = true;
    return capturing ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

void extend_frontier(CUstream stream, CUgraphNode node) {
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

static CUresult begin_capture(CUstream stream, CUgraph graph, CUstreamCaptureMode mode, bool per_thread) {
    TRY(find_stream(&stream, per_thread));
    REQUIRE(stream != stream->context->legacy_stream, STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!stream->capture, ILLEGAL_STATE);
    stream->capture = malloc(sizeof(Capture));
    *stream->capture = (Capture){.origin = stream, .graph = graph ? graph : take(&graphs), .mode = mode};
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

static CUresult begin_recapture(CUstream stream, CUgraph graph, CUstreamCaptureMode mode, bool per_thread) {
    REQUIRE(holds(&graphs, graph), INVALID_VALUE);
    TRY(find_stream(&stream, per_thread));
    TRY(begin_capture(stream, NULL, mode, per_thread));
    stream->capture->recaptured = graph;
    return CUDA_SUCCESS;
}
TWINS(cuStreamBeginRecaptureToGraph, _ptsz,
      (CUstream s, CUstreamCaptureMode mode, CUgraph graph, CUgraphRecaptureCallback callback, void *data),
      callback ? CUDA_ERROR_NOT_SUPPORTED : begin_recapture(s, graph, mode, per_thread))

// There is no graphics API here to submit the command list, so its work never runs.
static CUresult begin_for_graphics(CUstream stream, CUstreamCigCaptureParams *parameters, bool per_thread) {
    REQUIRE(parameters && parameters->streamCigParams, INVALID_VALUE);
    TRY(find_stream(&stream, per_thread));
    TRY(begin_capture(stream, NULL, CU_STREAM_CAPTURE_MODE_RELAXED, per_thread));
    stream->capture->for_graphics = true;
    return CUDA_SUCCESS;
}
TWINS(cuStreamBeginCaptureToCig, _ptsz, (CUstream s, CUstreamCigCaptureParams *parameters),
      begin_for_graphics(s, parameters, per_thread))

static CUresult end_capture(CUstream stream, CUgraph *graph, bool for_graphics, bool per_thread) {
    TRY(find_stream(&stream, per_thread));
    REQUIRE(stream->capture && stream->capture->for_graphics == for_graphics, ILLEGAL_STATE);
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
    CUresult result = capture.invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
    if (!result && capture.recaptured && update(capture.recaptured, capture.graph))
        result = CUDA_ERROR_GRAPH_RECAPTURE_FAILURE;
    if (result || capture.recaptured || for_graphics) destroy_graph(capture.graph);
    if (graph) *graph = result ? NULL : capture.recaptured ?: capture.graph;
    return result;
}
TWINS(cuStreamEndCapture, _ptsz, (CUstream s, CUgraph *graph), end_capture(s, graph, false, per_thread))
TWINS(cuStreamEndCaptureToCig, _ptsz, (CUstream s), end_capture(s, NULL, true, per_thread))

// cuda.h does not promise that a capture for a graphics API shows here, so it does not.
static CUresult is_capturing(CUstream stream, CUstreamCaptureStatus *status, bool per_thread) {
    TRY(find_stream(&stream, per_thread));
    REQUIRE(!capture_in_the_way(stream), STREAM_CAPTURE_IMPLICIT);
    const Capture *capture = stream->capture;
    if (!capture || capture->for_graphics) *status = CU_STREAM_CAPTURE_STATUS_NONE;
    else *status = capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}
TWINS(cuStreamIsCapturing, _ptsz, (CUstream s, CUstreamCaptureStatus *status), is_capturing(s, status, per_thread))

CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                   const CUgraphNode **nodes, const CUgraphEdgeData **edges, size_t *count) {
    QUERY();
    TRY(find_stream(&stream, false));
    TRY(is_capturing(stream, status, false));
    if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUDA_SUCCESS;
    if (id) *id = (uintptr_t)stream->capture;
    if (graph) *graph = stream->capture->graph;
    if (nodes) *nodes = stream->frontier;
    if (edges) *edges = NULL;
    if (count) *count = stream->frontier_count;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    API();
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
