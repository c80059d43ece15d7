// Launches on every kind of stream, on two devices. Each launch's second-last argument is the
// number that its stream should be given.
#include "program.h"

static CUfunction saxpy;

static void *on_own_stream(void *number) {
    use_device(0);
    launch_saxpy(saxpy, 0, (intptr_t)number, CU_STREAM_PER_THREAD);
    launch_saxpy(saxpy, 0, 2, CU_STREAM_LEGACY);
    return NULL;
}

int main(void) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    const int null_stream = 3;
#else
    const int null_stream = 2;
#endif
    CUcontext first = use_device(0);
    saxpy = load_saxpy();
    CUstream made_first = new_stream(), used_first = new_stream();
    launch_saxpy(saxpy, 0, 1, used_first);
    launch_saxpy(saxpy, 0, 2, CU_STREAM_LEGACY);
    launch_saxpy(saxpy, 0, 3, CU_STREAM_PER_THREAD);
    launch_saxpy(saxpy, 0, null_stream, NULL);
    launch_saxpy(saxpy, 0, 4, made_first);
    pthread_join(spawn(on_own_stream, (void *)5), NULL);
    pthread_join(spawn(on_own_stream, (void *)6), NULL);

    // The handle comes back as a stream of the other device.
    use_device(1);
    MUST(cuStreamDestroy, used_first);
    CUstream reborn = new_stream();
    ENSURE(reborn == used_first);
    CUfunction on_second = load_saxpy();
    launch_saxpy(on_second, 0, 7, reborn);
    launch_saxpy(on_second, 0, 8, CU_STREAM_LEGACY);
    MUST(cuCtxPushCurrent, first);
    launch_saxpy(saxpy, 0, 2, CU_STREAM_LEGACY);
    MUST(cuCtxPopCurrent, NULL);
    launch_saxpy(on_second, 0, 8, CU_STREAM_LEGACY);

    // A CUkernel runs where its stream is, whichever context is current.
    CUlibrary library;
    CUkernel kernel;
    MUST(cuLibraryLoadData, &library, ptx(SAXPY, SAXPY_SIZES), NULL, NULL, 0, NULL, NULL, 0);
    MUST(cuLibraryGetKernel, &kernel, library, SAXPY);
    launch_saxpy((CUfunction)kernel, 0, 4, made_first);
    launch_saxpy((CUfunction)kernel, 0, 7, reborn);
}
