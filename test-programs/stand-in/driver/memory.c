// Allocations. Device memory is host memory, and both GPUs share one range of addresses.
#include "driver.h"

#include <sys/mman.h>

// Allocations lie at fixed addresses, first fit, so that runs can be compared and addresses recur.
static const CUdeviceptr ARENA = 0x200000000000;
static const size_t ARENA_BYTES = 16ull << 30, ALIGNMENT = 512;
static struct Allocation {
    CUdeviceptr address;
    size_t size;
    CUmemorytype type;
    CUdevice device;
    CUcontext owner; // null for memory from a pool, which outlasts every context
    struct Allocation *next;
} *allocations;

static CUresult allocate(CUdeviceptr *address, size_t size, CUmemorytype type, CUcontext context, bool pooled) {
    static void *arena;
    REQUIRE(address && size, INVALID_VALUE);
    REQUIRE(holds(&contexts, context), INVALID_CONTEXT);
    TRY(noticed_fault(context->device));
    if (!arena)
        arena = mmap((void *)ARENA, ARENA_BYTES, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
    REQUIRE(arena == (void *)ARENA && size <= ARENA_BYTES, OUT_OF_MEMORY);
    CUdeviceptr start = ARENA;
    struct Allocation **link = &allocations;
    for (; *link && start + size > (*link)->address; link = &(*link)->next)
        start = ((*link)->address + (*link)->size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    REQUIRE(start + size <= ARENA + ARENA_BYTES, OUT_OF_MEMORY);
    struct Allocation *made = malloc(sizeof *made);
    *made = (struct Allocation){start, size, type, context->device, pooled ? NULL : context->home, *link};
    *link = made;
    *address = start;
    return CUDA_SUCCESS;
}

static CUresult release(CUdeviceptr address) {
    struct Allocation **link = &allocations;
    if (!address) return CUDA_SUCCESS;
    while (*link && (*link)->address != address) link = &(*link)->next;
    REQUIRE(*link, INVALID_VALUE);
    struct Allocation *gone = *link;
    *link = gone->next;
    free(gone);
    return CUDA_SUCCESS;
}

void free_memory_of(CUcontext context) {
    for (struct Allocation *one = allocations, *next; one; one = next) {
        next = one->next;
        if (one->owner == context) release(one->address);
    }
}

static CUresult allocate_now(void *address, size_t size, CUmemorytype type) {
    TRY(refuse_during_capture());
    return allocate(address, size, type, current_context, false);
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    API();
    return allocate_now(address, size, CU_MEMORYTYPE_DEVICE);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
    API();
    return allocate_now(address, size, CU_MEMORYTYPE_DEVICE);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element) {
    API();
    *pitch = (width + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    return allocate_now(address, *pitch * height, CU_MEMORYTYPE_DEVICE);
}

CUresult cuMemAllocHost_v2(void **address, size_t size) {
    API();
    return allocate_now(address, size, CU_MEMORYTYPE_HOST);
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) {
    API();
    return allocate_now(address, size, CU_MEMORYTYPE_HOST);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    API();
    return release(address);
}

CUresult cuMemFreeHost(void *address) {
    API();
    return release((CUdeviceptr)address);
}

static CUresult allocate_on(CUstream stream, CUdeviceptr *address, size_t size, bool per_thread) {
    TRY(stream_for_work(&stream, per_thread));
    if (stream->capture) capture_node(stream, CU_GRAPH_NODE_TYPE_MEM_ALLOC);
    return allocate(address, size, CU_MEMORYTYPE_DEVICE, stream->context, true);
}
TWINS(cuMemAllocAsync, _ptsz, (CUdeviceptr * address, size_t size, CUstream s),
      allocate_on(s, address, size, per_thread))
TWINS(cuMemAllocFromPoolAsync, _ptsz, (CUdeviceptr * address, size_t size, CUmemoryPool pool, CUstream s),
      allocate_on(s, address, size, per_thread))

static CUresult release_on(CUstream stream, CUdeviceptr address, bool per_thread) {
    TRY(stream_for_work(&stream, per_thread));
    if (stream->capture) capture_node(stream, CU_GRAPH_NODE_TYPE_MEM_FREE);
    return release(address);
}
TWINS(cuMemFreeAsync, _ptsz, (CUdeviceptr address, CUstream s), release_on(s, address, per_thread))

static const struct Allocation *allocation_at(CUdeviceptr address) {
    const struct Allocation *one = allocations;
    while (one && address - one->address >= one->size) one = one->next;
    return one;
}

bool is_allocated(CUdeviceptr address, size_t size) {
    const struct Allocation *found = allocation_at(address);
    return found && address + size <= found->address + found->size;
}

// Plain host memory has the type 0 and no device.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr address) {
    QUERY();
    static const struct Allocation NONE = {.device = CU_DEVICE_INVALID};
    const struct Allocation *found = allocation_at(address) ?: &NONE;
    for (unsigned i = 0; i < count; i++) {
        switch (attributes[i]) {
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *(CUmemorytype *)values[i] = found->type; break;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)values[i] = found->device; break;
        case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)values[i] = found->owner; break;
        case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(CUdeviceptr *)values[i] = found->address; break;
        case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)values[i] = found->size; break;
        default: return CUDA_ERROR_NOT_SUPPORTED;
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister_v2(void *address, size_t size, unsigned flags) {
    API();
    REQUIRE(holds(&contexts, current_context), INVALID_CONTEXT);
    REQUIRE(address && size, INVALID_VALUE);
    return refuse_during_capture();
}

CUresult cuMemHostUnregister(void *address) {
    API();
    return refuse_during_capture();
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *host, unsigned flags) {
    QUERY();
    REQUIRE(holds(&contexts, current_context), INVALID_CONTEXT);
    *address = (CUdeviceptr)host;
    return CUDA_SUCCESS;
}
