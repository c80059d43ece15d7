// own_profiler WHEN: launches 1 to 40, and profiles itself with CUPTI, `early` from the start or `late`
// from launch 21. It prints each kernel's time, and stops at a buffer that it did not lend.
#include "program.h"

#include <cupti_activity.h>

static uint64_t lent[64][512];
static size_t lent_count;

// It does not clear its buffers, so it fails if an earlier client's promise to do so still stands.
static void lend(uint8_t **buffer, size_t *size, size_t *most) {
    ENSURE(lent_count < COUNT(lent));
    *buffer = memset(lent[lent_count++], 0xff, *size = sizeof *lent);
    *most = 0;
}

static void take_back(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
    ENSURE((uintptr_t)buffer - (uintptr_t)lent < sizeof lent);
    for (CUpti_Activity *record = NULL; !cuptiActivityGetNextRecord(buffer, used, &record);) {
        const CUpti_ActivityKernel10 *kernel = (void *)record;
        SAY("%lu\n", kernel->end - kernel->start);
    }
}

static void start_profiling(void) {
    CUpti_SubscriberHandle subscriber;
    ENSURE(!cuptiSubscribe(&subscriber, NULL, NULL));
    ENSURE(!cuptiActivityRegisterCallbacks(lend, take_back));
    ENSURE(!cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
}

int main(int argc, char **argv) {
    bool early = IS(argv[1], "early");
    if (early) start_profiling();
    use_device(0);
    CUfunction saxpy = load_saxpy();
    launch_saxpys(saxpy, 1, 20, 0);
    MUST(cuCtxSynchronize);
    if (!early) start_profiling();
    launch_saxpys(saxpy, 21, 40, 0);
    MUST(cuCtxSynchronize);
    ENSURE(!cuptiActivityFlushAll(0));
}
