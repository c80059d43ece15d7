// Allocations, copies and other work on streams. Device memory is host memory, so copies are real.
#include "driver.h"

#include <sys/mman.h>

// Allocations lie at fixed addresses, first fit, so that runs can be compared and addresses recur.
static const CUdeviceptr ARENA = 0x200000000000;
static const size_t ARENA_BYTES = 16ull << 30, ALIGNMENT = 512;
static struct Allocation {
    CUdeviceptr address;
    size_t size;
    CUmemorytype type;
    struct Allocation *next;
} *allocations;

static CUresult allocate(CUdeviceptr *address, size_t size, CUmemorytype type) {
    static void *arena;
    REQUIRE(address && size, INVALID_VALUE);
    REQUIRE(holds(&contexts, current_context), INVALID_CONTEXT);
    REQUIRE(health != FAULT_NOTICED, ILLEGAL_ADDRESS);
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
    *made = (struct Allocation){start, size, type, *link};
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

static CUresult allocate_now(void *address, size_t size, CUmemorytype type) {
    TRY(refuse_during_capture());
    return allocate(address, size, type);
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
    return allocate(address, size, CU_MEMORYTYPE_DEVICE);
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

// Knows only the memory type, which is 0 for plain host memory.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr address) {
    QUERY();
    REQUIRE(count == 1 && attributes[0] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE, NOT_SUPPORTED);
    const struct Allocation *found = allocation_at(address);
    *(CUmemorytype *)values[0] = found ? found->type : 0;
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

// Stores `count` items of `size` bytes, at once, unless the GPU is stuck or dead.
static CUresult store(CUstream stream, CUgraphNodeType type, CUdeviceptr to, const void *item, size_t size,
                      size_t count, bool per_thread) {
    REQUIRE(to && item, INVALID_VALUE);
    TRY(stream_for_work(&stream, per_thread));
    if (stream->capture) capture_node(stream, type);
    else if (health == HEALTHY)
        for (size_t i = 0; i < count; i++) memmove((char *)to + i * size, item, size);
    return CUDA_SUCCESS;
}

static CUresult copy_on(CUstream stream, CUdeviceptr to, CUdeviceptr from, size_t size, bool per_thread) {
    return store(stream, CU_GRAPH_NODE_TYPE_MEMCPY, to, (void *)from, size, 1, per_thread);
}

static CUresult copy_now(CUdeviceptr to, CUdeviceptr from, size_t size, bool per_thread) {
    CUstream stream = NULL;
    TRY(stream_for_work(&stream, per_thread));
    TRY(wait_until(stream->busy_until_ns));
    return copy_on(stream, to, from, size, per_thread);
}

#define COPIES(blocking, queued, To, From)                                \
    TWINS(blocking, _ptds, (To to, From from, size_t size),               \
          copy_now((CUdeviceptr)to, (CUdeviceptr)from, size, per_thread)) \
    TWINS(queued, _ptsz, (To to, From from, size_t size, CUstream s),     \
          copy_on(s, (CUdeviceptr)to, (CUdeviceptr)from, size, per_thread))
COPIES(cuMemcpy, cuMemcpyAsync, CUdeviceptr, CUdeviceptr)
COPIES(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, CUdeviceptr, const void *)
COPIES(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, void *, CUdeviceptr)
COPIES(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, CUdeviceptr, CUdeviceptr)

TWINS(cuMemcpyPeer, _ptds, (CUdeviceptr to, CUcontext a, CUdeviceptr from, CUcontext b, size_t size),
      copy_now(to, from, size, per_thread))
TWINS(cuMemcpyPeerAsync, _ptsz, (CUdeviceptr to, CUcontext a, CUdeviceptr from, CUcontext b, size_t size, CUstream s),
      copy_on(s, to, from, size, per_thread))

// Strided copies take their place on the stream and move nothing.
static CUresult copy_strided(CUstream stream, const void *description, bool per_thread) {
    return copy_on(stream, (CUdeviceptr)description, (CUdeviceptr)description, 0, per_thread);
}
#define STRIDED_COPIES(blocking, queued, Description)                                       \
    TWINS(blocking, _ptds, (const Description *copy), copy_strided(NULL, copy, per_thread)) \
    TWINS(queued, _ptsz, (const Description *copy, CUstream s), copy_strided(s, copy, per_thread))
STRIDED_COPIES(cuMemcpy2D_v2, cuMemcpy2DAsync_v2, CUDA_MEMCPY2D)
STRIDED_COPIES(cuMemcpy3D_v2, cuMemcpy3DAsync_v2, CUDA_MEMCPY3D)

#define MEMSETS(bits, Item)                                                                     \
    TWINS(cuMemsetD##bits##_v2, _ptds, (CUdeviceptr to, Item item, size_t count),               \
          store(NULL, CU_GRAPH_NODE_TYPE_MEMSET, to, &item, sizeof item, count, per_thread))    \
    TWINS(cuMemsetD##bits##Async, _ptsz, (CUdeviceptr to, Item item, size_t count, CUstream s), \
          store(s, CU_GRAPH_NODE_TYPE_MEMSET, to, &item, sizeof item, count, per_thread))
MEMSETS(8, unsigned char)
MEMSETS(16, unsigned short)
MEMSETS(32, unsigned)

#define WRITE_VALUE(name, Value)                                                  \
    TWINS(name, _ptsz, (CUstream s, CUdeviceptr to, Value value, unsigned flags), \
          store(s, CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, to, &value, sizeof value, 1, per_thread))
WRITE_VALUE(cuStreamWriteValue32_v2, cuuint32_t)
WRITE_VALUE(cuStreamWriteValue64_v2, cuuint64_t)
