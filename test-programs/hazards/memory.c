// Allocates, copies, waits and frees in each way. Every call has a size of its own.
#include "program.h"

int main(void) {
    static char host[4096] = "copied";
    char back[sizeof host];
    CUdeviceptr plain, pitched, managed, pooled;
    void *pinned;
    size_t pitch;
    CUevent event;
    use_device(0);
    CUfunction saxpy = load_saxpy();
    CUstream stream = new_stream();
    launch_saxpy(saxpy, 1, 0, stream);

    CALL(cuMemAlloc, &plain, 4096);
    CALL(cuMemAllocPitch, &pitched, &pitch, 100, 3, 4);
    CALL(cuMemAllocManaged, &managed, 300, CU_MEM_ATTACH_GLOBAL);
    CALL(cuMemAllocAsync, &pooled, 400, stream);
    CALL(cuMemHostAlloc, &pinned, 500, 0);
    CALL(cuMemAlloc, &(CUdeviceptr){0}, 1ull << 50);
    SAY("at %#llx %#llx %#llx %#llx %p\n", plain, pitched, managed, pooled, pinned);

    CALL(cuMemcpyHtoD, plain, host, 11);
    CALL(cuMemcpyDtoD, pooled, plain, 12);
    CALL(cuMemcpyDtoH, back, pooled, 13);
    CALL(cuMemcpyHtoDAsync, plain, pinned, 14, stream);
    CALL(cuMemcpyDtoHAsync, pinned, plain, 15, stream);
    CALL(cuMemsetD8, plain, 1, 16);
    CALL(cuMemsetD32Async, plain, 1, 17, stream);
    CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                          .srcHost = host,
                          .srcPitch = 100,
                          .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                          .dstDevice = pitched,
                          .dstPitch = pitch,
                          .WidthInBytes = 100,
                          .Height = 3};
    CALL(cuMemcpy2D, &rows);
    CALL(cuMemcpyAsync, (CUdeviceptr)host, plain, 18, stream);
    CALL(cuMemcpyAsync, plain + 100, (CUdeviceptr)pinned, 19, stream);
    SAY("%s\n", back);

    MUST(cuEventCreate, &event, 0);
    MUST(cuEventRecord, event, stream);
    launch_saxpy(saxpy, 2, 0, stream);
    CALL(cuEventSynchronize, event);
    CALL(cuStreamSynchronize, stream);
    CALL(cuCtxSynchronize);

    CALL(cuMemFree, plain);
    CALL(cuMemFree, pitched);
    CALL(cuMemFree, managed);
    CALL(cuMemFreeAsync, pooled, stream);
    CALL(cuMemFreeHost, pinned);
}
