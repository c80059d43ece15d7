// What taking a snapshot and rerunning one ask of a driver: chosen addresses, variables, and the copying node.
#include "driver.h"

#include <sys/mman.h>
#include <unistd.h>

enum { GRANULE = 2 << 20, RESERVATION = 32 << 20, VARIABLE_BYTES = 16, BLOCKS = 64 };

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags which) {
    QUERY();
    *bytes = GRANULE;
    return CUDA_SUCCESS;
}

// As the real one, it gives another address rather than fail.
CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr wanted,
                             unsigned long long flags) {
    API();
    void *hint = wanted % RESERVATION ? NULL : (void *)wanted;
    *address = (CUdeviceptr)mmap(hint, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(*address != (CUdeviceptr)MAP_FAILED, OUT_OF_MEMORY);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties,
                     unsigned long long flags) {
    API();
    REQUIRE(size && size % GRANULE == 0 && properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE);
    *handle = size;
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    API();
    REQUIRE(address % GRANULE == 0 && size == handle, INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count) {
    API();
    REQUIRE(!mprotect((void *)address, size, PROT_READ | PROT_WRITE), INVALID_VALUE);
    return CUDA_SUCCESS;
}

// Every module shares one variable, `state`, which lies elsewhere in each process.
CUresult cuModuleGetGlobal_v2(CUdeviceptr *address, size_t *bytes, CUmodule module, const char *name) {
    QUERY();
    REQUIRE(!strcmp(name, "state"), NOT_FOUND);
    *address = (CUdeviceptr)standInState();
    *bytes = VARIABLE_BYTES;
    return CUDA_SUCCESS;
}

void *standInState(void) {
    static _Alignas(8) char places[251][VARIABLE_BYTES];
    return places[getpid() % 251];
}

bool run_snapshot_node(const Work *work, CUstream stream) {
    typedef struct {
        uint64_t done[BLOCKS], count;
        struct {
            void *from, *to;
            uint64_t bytes;
        } copies[];
    } Job;
    if (strcmp(work->function->signature->name, "cudatrace_snapshot_node")) return false;
    Job *job = **(Job ***)work->arguments[0];
    if (!job || *health_of(work->context->device) != HEALTHY || next_start_ns(stream) == STAND_IN_NEVER) return true;
    for (uint64_t i = 0; i < job->count; i++) memcpy(job->copies[i].to, job->copies[i].from, job->copies[i].bytes);
    memset(job->done, 1, sizeof job->done);
    return true;
}
