// How far each GPU has come: faults, hangs, the order of work, and waiting for it.
#include "driver.h"

Health *health_of(CUdevice device) {
    static Health health[DEVICES];
    return &health[switches.unlike_gpus ? device : 0];
}

CUresult noticed_fault(CUdevice device) {
    return *health_of(device) == FAULT_NOTICED ? switches.fault_error : CUDA_SUCCESS;
}

// The first call that asks after the GPU's progress is the one that learns of a fault.
CUresult notice_fault(CUdevice device) {
    if (*health_of(device) == FAULTED) *health_of(device) = FAULT_NOTICED;
    return noticed_fault(device);
}

void hold_until(CUstream stream, uint64_t ns) {
    if (ns > stream->busy_until_ns) stream->busy_until_ns = ns;
}

// Puts the stream's next work behind all that CUDA orders it after without being told to.
void order_work(CUstream stream) {
    CUcontext context = stream->context;
    if (!switches.block_ns && !switches.number_ns && !switches.hang_alone) return;
    hold_until(stream, context->not_before_ns);
    hold_until(stream, context->home->not_before_ns);
    if (stream->blocking) hold_until(stream, context->legacy_stream->busy_until_ns);
    if (stream != context->legacy_stream) return;
    EACH (other, streams, CUstream)
        if (other->blocking && other->context == context) hold_until(stream, other->busy_until_ns);
}

// When work that is given to the stream now would start.
uint64_t next_start_ns(CUstream stream) {
    if (*health_of(stream->context->device) != HEALTHY) return STAND_IN_NEVER;
    uint64_t now = now_ns();
    return stream->busy_until_ns > now ? stream->busy_until_ns : now;
}

// A primary context stands for its green ones too.
bool covers(CUcontext context, CUstream stream) {
    return stream->context == context || stream->context->home == context;
}

uint64_t idle_at_ns(CUcontext context) {
    uint64_t idle_at = context->not_before_ns;
    EACH (stream, streams, CUstream)
        if (covers(context, stream) && stream->busy_until_ns > idle_at) idle_at = stream->busy_until_ns;
    return idle_at;
}

CUresult wait_until(CUdevice device, uint64_t ns) {
    TRY(noticed_fault(device));
    if (*health_of(device) == HUNG || (ns == STAND_IN_NEVER && *health_of(device) == HEALTHY)) block_for_ever();
    if (ns != STAND_IN_NEVER) sleep_until(ns);
    return notice_fault(device);
}

CUresult synchronize_context(CUcontext context) {
    REQUIRE(holds(&contexts, context), INVALID_CONTEXT);
    TRY(refuse_captures_in(context));
    return wait_until(context->device, idle_at_ns(context));
}
