// Copies and memsets. They move real bytes, at once, unless their stream is stuck or its GPU dead.
#include "driver.h"

// One side of a copy: where its first row starts, and how many bytes lie between rows and between layers.
typedef struct {
    CUdeviceptr start;
    size_t row_pitch, layer_pitch;
} Side;
typedef struct {
    Side to, from;
    size_t row_bytes, rows, layers;
} Copy;

static Copy linear(CUdeviceptr to, CUdeviceptr from, size_t size) {
    return (Copy){{to, size, size}, {from, size, size}, size, 1, 1};
}

static size_t span(Copy copy, Side side) {
    if (!copy.row_bytes || !copy.rows || !copy.layers) return 0;
    return (copy.layers - 1) * side.layer_pitch + (copy.rows - 1) * side.row_pitch + copy.row_bytes;
}

static void (*on_copy)(const StandInCopy *);

void standInOnCopy(void (*callback)(const StandInCopy *)) {
    LOCKED();
    on_copy = callback;
}

static void tell(CUstream stream, bool is_memset, uint64_t bytes) {
    if (!on_copy || !bytes) return;
    uint64_t start = next_start_ns(stream);
    on_copy(&(StandInCopy){is_memset, stream->number, calls_made, bytes, start, start + bytes * switches.number_ns});
}

static void move(CUstream stream, Copy copy) {
    static uint64_t copies;
    CUdevice device = stream->context->device;
    log_line("\"copied\":\"%s\",\"from\":\"%#llx\",\"to\":\"%#llx\",\"bytes\":%zu,\"from_span\":%zu,\"to_span\":%zu,"
             "\"device\":%d",
             current_call(), copy.from.start, copy.to.start, copy.row_bytes * copy.rows * copy.layers,
             span(copy, copy.from), span(copy, copy.to), device);
    if (++copies == switches.copy_fault_at) *health_of(device) = FAULTED;
    if (next_start_ns(stream) == STAND_IN_NEVER) return;
    tell(stream, false, copy.row_bytes * copy.rows * copy.layers);
    for (size_t layer = 0; layer < copy.layers; layer++)
        for (size_t row = 0; row < copy.rows; row++)
            memmove((char *)copy.to.start + layer * copy.to.layer_pitch + row * copy.to.row_pitch,
                    (char *)copy.from.start + layer * copy.from.layer_pitch + row * copy.from.row_pitch,
                    copy.row_bytes);
}

static CUresult copy_on(CUstream stream, Copy copy, bool per_thread) {
    REQUIRE(copy.to.start && copy.from.start, INVALID_VALUE);
    REQUIRE(copy.rows < 2 || (copy.row_bytes <= copy.to.row_pitch && copy.row_bytes <= copy.from.row_pitch),
            INVALID_VALUE);
    TRY(stream_for_work(&stream, per_thread));
    if (stream->capture) capture_node(stream, CU_GRAPH_NODE_TYPE_MEMCPY);
    else move(stream, copy);
    return CUDA_SUCCESS;
}

static CUresult copy_now(Copy copy, bool per_thread) {
    CUstream stream = NULL;
    TRY(stream_for_work(&stream, per_thread));
    TRY(wait_until(stream->context->device, stream->busy_until_ns));
    TRY(copy_on(stream, copy, per_thread));
    return notice_fault(stream->context->device);
}

#define COPIES(blocking, queued, To, From)                                        \
    TWINS(blocking, _ptds, (To to, From from, size_t size),                       \
          copy_now(linear((CUdeviceptr)to, (CUdeviceptr)from, size), per_thread)) \
    TWINS(queued, _ptsz, (To to, From from, size_t size, CUstream s),             \
          copy_on(s, linear((CUdeviceptr)to, (CUdeviceptr)from, size), per_thread))
COPIES(cuMemcpy, cuMemcpyAsync, CUdeviceptr, CUdeviceptr)
COPIES(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, CUdeviceptr, const void *)
COPIES(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, void *, CUdeviceptr)
COPIES(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, CUdeviceptr, CUdeviceptr)

TWINS(cuMemcpyPeer, _ptds, (CUdeviceptr to, CUcontext a, CUdeviceptr from, CUcontext b, size_t size),
      copy_now(linear(to, from, size), per_thread))
TWINS(cuMemcpyPeerAsync, _ptsz, (CUdeviceptr to, CUcontext a, CUdeviceptr from, CUcontext b, size_t size, CUstream s),
      copy_on(s, linear(to, from, size), per_thread))
TWINS(cuMemcpyWithAttributesAsync, _ptsz,
      (CUdeviceptr to, CUdeviceptr from, size_t size, CUmemcpyAttributes *attributes, CUstream s),
      attributes ? copy_on(s, linear(to, from, size), per_thread) : CUDA_ERROR_INVALID_VALUE)

// ---- Pitched copies. There are no arrays here, so a side that names one has no start and is refused.

static Side pitched(CUmemorytype type, const void *host, CUdeviceptr device, size_t x, size_t y, size_t z, size_t pitch,
                    size_t height) {
    CUdeviceptr base = type == CU_MEMORYTYPE_HOST ? (CUdeviceptr)host : type == CU_MEMORYTYPE_ARRAY ? 0 : device;
    return (Side){base ? base + (z * height + y) * pitch + x : 0, pitch, pitch * height};
}
#define SIDE(it, end, z, height)                                                                    \
    pitched(it->end##MemoryType, it->end##Host, it->end##Device, it->end##XInBytes, it->end##Y, z, \
            it->end##Pitch, height)
#define FLAT(it) ((Copy){SIDE(it, dst, 0, 0), SIDE(it, src, 0, 0), it->WidthInBytes, it->Height, 1})
#define SOLID(it)                                                                                            \
    ((Copy){SIDE(it, dst, it->dstZ, it->dstHeight), SIDE(it, src, it->srcZ, it->srcHeight), it->WidthInBytes, \
            it->Height, it->Depth})

#define PITCHED_COPY(name, Description, READ) \
    TWINS(name, _ptds, (const Description *it), it ? copy_now(READ(it), per_thread) : CUDA_ERROR_INVALID_VALUE)
#define PITCHED_COPIES(blocking, queued, Description, READ)   \
    PITCHED_COPY(blocking, Description, READ)                 \
    TWINS(queued, _ptsz, (const Description *it, CUstream s), \
          it ? copy_on(s, READ(it), per_thread) : CUDA_ERROR_INVALID_VALUE)
PITCHED_COPY(cuMemcpy2DUnaligned_v2, CUDA_MEMCPY2D, FLAT)
PITCHED_COPIES(cuMemcpy2D_v2, cuMemcpy2DAsync_v2, CUDA_MEMCPY2D, FLAT)
PITCHED_COPIES(cuMemcpy3D_v2, cuMemcpy3DAsync_v2, CUDA_MEMCPY3D, SOLID)
PITCHED_COPIES(cuMemcpy3DPeer, cuMemcpy3DPeerAsync, CUDA_MEMCPY3D_PEER, SOLID)

// ---- Batches

static CUresult copy_batch(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count, CUstream stream,
                           bool per_thread) {
    REQUIRE(to && from && sizes && count, INVALID_VALUE);
    for (size_t i = 0; i < count; i++) TRY(copy_on(stream, linear(to[i], from[i], sizes[i]), per_thread));
    return CUDA_SUCCESS;
}
#define BATCH                                                                                     \
    CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count, CUmemcpyAttributes *attributes, \
        size_t *attribute_starts, size_t attribute_count
TWINS(cuMemcpyBatchAsync, _ptsz, (BATCH, size_t *failed, CUstream s), copy_batch(to, from, sizes, count, s, per_thread))
TWINS(cuMemcpyBatchAsync_v2, _ptsz, (BATCH, CUstream s), copy_batch(to, from, sizes, count, s, per_thread))

// Between two pointers an element is one byte, and a length of 0 means that of the extent.
static Side operand(CUmemcpy3DOperand it, CUextent3D extent) {
    if (it.type != CU_MEMCPY_OPERAND_TYPE_POINTER) return (Side){0};
    size_t pitch = it.op.ptr.rowLength ?: extent.width;
    return (Side){it.op.ptr.ptr, pitch, pitch * (it.op.ptr.layerHeight ?: extent.height)};
}

static CUresult copy_solids(size_t count, CUDA_MEMCPY3D_BATCH_OP *list, CUstream stream, bool per_thread) {
    REQUIRE(list && count, INVALID_VALUE);
    for (const CUDA_MEMCPY3D_BATCH_OP *it = list; it < list + count; it++) {
        CUextent3D extent = it->extent;
        Copy copy = {operand(it->dst, extent), operand(it->src, extent), extent.width, extent.height, extent.depth};
        TRY(copy_on(stream, copy, per_thread));
    }
    return CUDA_SUCCESS;
}
TWINS(cuMemcpy3DBatchAsync, _ptsz,
      (size_t count, CUDA_MEMCPY3D_BATCH_OP *list, size_t *failed, unsigned long long flags, CUstream s),
      copy_solids(count, list, s, per_thread))
TWINS(cuMemcpy3DBatchAsync_v2, _ptsz,
      (size_t count, CUDA_MEMCPY3D_BATCH_OP *list, unsigned long long flags, CUstream s),
      copy_solids(count, list, s, per_thread))
TWINS(cuMemcpy3DWithAttributesAsync, _ptsz, (CUDA_MEMCPY3D_BATCH_OP * one, unsigned long long flags, CUstream s),
      copy_solids(1, one, s, per_thread))

// There are no logical endpoints here.
static CUdeviceptr pointer_of(CUfabricCpyOperand it) {
    return it.type == CU_FABRIC_COPY_OPERAND_TYPE_POINTER ? it.op.ptr.ptr : 0;
}

static CUresult copy_over_fabric(size_t count, CUDA_FABRIC_COPY_BATCH_OP *list, CUstream stream, bool per_thread) {
    REQUIRE(list && count, INVALID_VALUE);
    for (const CUDA_FABRIC_COPY_BATCH_OP *it = list; it < list + count; it++)
        TRY(copy_on(stream, linear(pointer_of(it->dst), pointer_of(it->src), it->size), per_thread));
    return CUDA_SUCCESS;
}
TWINS(cuFabricCpyBatchAsync, _ptsz,
      (size_t count, CUDA_FABRIC_COPY_BATCH_OP *list, unsigned long long flags, CUstream s),
      copy_over_fabric(count, list, s, per_thread))

// It takes its input for data that was stored without compression.
static CUresult decompress(CUmemDecompressParams *list, size_t count, CUstream stream, bool per_thread) {
    REQUIRE(list && count, INVALID_VALUE);
    for (const CUmemDecompressParams *it = list; it < list + count; it++) {
        REQUIRE(it->dstActBytes, INVALID_VALUE);
        TRY(copy_on(stream, linear((CUdeviceptr)it->dst, (CUdeviceptr)it->src, it->srcNumBytes), per_thread));
        *it->dstActBytes = it->srcNumBytes;
    }
    return CUDA_SUCCESS;
}
TWINS(cuMemBatchDecompressAsync, _ptsz,
      (CUmemDecompressParams * list, size_t count, unsigned flags, size_t *failed, CUstream s),
      decompress(list, count, s, per_thread))

// ---- Memsets

// Stores `rows` rows of `count` items of `size` bytes.
static CUresult store(CUstream stream, CUgraphNodeType type, Side to, const void *item, size_t size, size_t count,
                      size_t rows, bool per_thread) {
    REQUIRE(to.start, INVALID_VALUE);
    TRY(stream_for_work(&stream, per_thread));
    if (stream->capture) capture_node(stream, type);
    if (stream->capture || next_start_ns(stream) == STAND_IN_NEVER) return CUDA_SUCCESS;
    if (type == CU_GRAPH_NODE_TYPE_MEMSET) tell(stream, true, size * count * rows);
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < count; i++) memcpy((char *)to.start + row * to.row_pitch + i * size, item, size);
    return CUDA_SUCCESS;
}

#define SET(stream, pitch, rows) \
    store(stream, CU_GRAPH_NODE_TYPE_MEMSET, (Side){to, pitch, 0}, &item, sizeof item, count, rows, per_thread)
#define MEMSETS(bits, Item)                                                                                        \
    TWINS(cuMemsetD##bits##_v2, _ptds, (CUdeviceptr to, Item item, size_t count), SET(NULL, 0, 1))                 \
    TWINS(cuMemsetD##bits##Async, _ptsz, (CUdeviceptr to, Item item, size_t count, CUstream s), SET(s, 0, 1))      \
    TWINS(cuMemsetD2D##bits##_v2, _ptds, (CUdeviceptr to, size_t pitch, Item item, size_t count, size_t rows),     \
          SET(NULL, pitch, rows))                                                                                  \
    TWINS(cuMemsetD2D##bits##Async, _ptsz,                                                                         \
          (CUdeviceptr to, size_t pitch, Item item, size_t count, size_t rows, CUstream s), SET(s, pitch, rows))
MEMSETS(8, unsigned char)
MEMSETS(16, unsigned short)
MEMSETS(32, unsigned)

#define WRITE_VALUE(name, Value)                                                  \
    TWINS(name, _ptsz, (CUstream s, CUdeviceptr to, Value value, unsigned flags), \
          store(s, CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, (Side){to, 0, 0}, &value, sizeof value, 1, 1, per_thread))
WRITE_VALUE(cuStreamWriteValue32_v2, cuuint32_t)
WRITE_VALUE(cuStreamWriteValue64_v2, cuuint64_t)
