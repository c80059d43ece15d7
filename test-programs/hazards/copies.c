// Launches and waits, copies in each pitched, batched and recent way, and launches and waits again.
// Each copy has a size of its own, and is checked byte for byte if the GPU has not faulted.
#define PROC_ADDRESS_VERSION 13050
#include "program.h"

enum { BYTES = 4096, ROW = 10, ROWS = 3, FROM_PITCH = 16, TO_PITCH = 32, HEIGHT = 4 };
static CUdeviceptr from, to;
static CUstream stream;
static unsigned char expected[BYTES];

static void expect(size_t to_offset, size_t from_offset, size_t size) {
    memcpy(expected + to_offset, (char *)from + from_offset, size);
}

static void expect_layers(size_t to_offset, size_t layers) {
    for (size_t layer = 0; layer < layers; layer++)
        for (size_t row = 0; row < ROWS; row++)
            expect(to_offset + (layer * HEIGHT + row) * TO_PITCH, (layer * HEIGHT + row) * FROM_PITCH, ROW);
}

#define PITCHED(to_offset)                                                                    \
    .srcMemoryType = CU_MEMORYTYPE_DEVICE, .srcDevice = from, .srcPitch = FROM_PITCH,         \
    .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = to + to_offset, .dstPitch = TO_PITCH, \
    .WidthInBytes = ROW, .Height = ROWS

static CUDA_MEMCPY3D_BATCH_OP solid(size_t to_offset, size_t layers) {
    expect_layers(to_offset, layers);
    return (CUDA_MEMCPY3D_BATCH_OP){{CU_MEMCPY_OPERAND_TYPE_POINTER, .op.ptr = {from, FROM_PITCH, HEIGHT}},
                                    {CU_MEMCPY_OPERAND_TYPE_POINTER, .op.ptr = {to + to_offset, TO_PITCH, HEIGHT}},
                                    {ROW, ROWS, layers},
                                    CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
}

static CUDA_FABRIC_COPY_BATCH_OP over_fabric(size_t to_offset, size_t size) {
    expect(to_offset, 0, size);
    return (CUDA_FABRIC_COPY_BATCH_OP){{CU_FABRIC_COPY_OPERAND_TYPE_POINTER, .op.ptr = {from}},
                                       {CU_FABRIC_COPY_OPERAND_TYPE_POINTER, .op.ptr = {to + to_offset}},
                                       size};
}

static void copy_in_every_way(void) {
    CUmemcpyAttributes in_order = {CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    cuuint32_t decompressed = 0;

    // It starts three bytes into the second row.
    expect_layers(TO_PITCH + 3, 1);
    MUST(cuMemcpy2DAsync, &(CUDA_MEMCPY2D){PITCHED(0), .dstXInBytes = 3, .dstY = 1}, stream);
    expect_layers(256, 2);
    MUST(cuMemcpy3DAsync, &(CUDA_MEMCPY3D){PITCHED(256), .srcHeight = HEIGHT, .dstHeight = HEIGHT, .Depth = 2}, stream);

    expect(512, 1, 11);
    expect(528, 2, 12);
    MUST(cuMemcpyBatchAsync, (CUdeviceptr[]){to + 512, to + 528}, (CUdeviceptr[]){from + 1, from + 2},
         (size_t[]){11, 12}, 2, &in_order, &(size_t){0}, 1, stream);
    MUST(cuMemcpy3DBatchAsync, 2, (CUDA_MEMCPY3D_BATCH_OP[]){solid(1024, 3), solid(1536, 4)}, 0, stream);
    expect(544, 0, 13);
    MUST(cuMemcpyWithAttributesAsync, to + 544, from, 13, &in_order, stream);
    MUST(cuMemcpy3DWithAttributesAsync, (CUDA_MEMCPY3D_BATCH_OP[]){solid(2048, 5)}, 0, stream);
    CUDA_FABRIC_COPY_BATCH_OP far[] = {over_fabric(560, 14), over_fabric(576, 15)};
    MUST(cuFabricCpyBatchAsync, 2, far, 0, stream);
    expect(592, 0, 16);
    CUmemDecompressParams packed = {16, 16, &decompressed, (void *)from, (void *)(to + 592),
                                    CU_MEM_DECOMPRESS_ALGORITHM_SNAPPY};
    MUST(cuMemBatchDecompressAsync, &packed, 1, 0, &(size_t){0}, stream);

    for (size_t row = 0; row < ROWS; row++) memset(expected + 3072 + row * TO_PITCH, 0xee, 2 * ROW);
    MUST(cuMemsetD2D16Async, to + 3072, TO_PITCH, 0xeeee, ROW, ROWS, stream);
}

int main(void) {
    use_device(0);
    CUfunction saxpy = load_saxpy();
    stream = new_stream();
    MUST(cuMemAlloc, &from, BYTES);
    MUST(cuMemAlloc, &to, BYTES);
    for (int i = 0; i < BYTES; i++) ((unsigned char *)from)[i] = 1 + i % 251;
    launch_saxpy(saxpy, 1, 0, stream);
    MUST(cuStreamSynchronize, stream);
    copy_in_every_way();
    launch_saxpy(saxpy, 2, 0, stream);
    if (!CALL(cuStreamSynchronize, stream)) ENSURE(!memcmp((void *)to, expected, BYTES));
}
