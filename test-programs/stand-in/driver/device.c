// Start-up, and what each GPU is.
#include "driver.h"

static bool is_older(CUdevice device) { return switches.unlike_gpus && device == 1; }

CUresult cuInit(unsigned flags) {
    API();
    TRY(switches.init_error);
    initialised = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    EARLY_API();
    errno = ENOTTY;
    ANSWER(version, switches.version);
}

CUresult cuDeviceGetCount(int *count) {
    QUERY();
    REQUIRE(initialised, NOT_INITIALIZED);
    ANSWER(count, DEVICES);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    QUERY();
    REQUIRE_DEVICE(ordinal);
    ANSWER(device, ordinal);
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    QUERY();
    REQUIRE_DEVICE(device);
    snprintf(name, length, "Stand-in GPU %d", device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *address, int length, CUdevice device) {
    QUERY();
    REQUIRE_DEVICE(device);
    snprintf(address, length, "0000:%02X:00.0", 0x10 + device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    QUERY();
    REQUIRE_DEVICE(device);
    ANSWER(bytes, (is_older(device) ? 40ull : 80ull) << 30);
}

int device_attribute(CUdevice device, CUdevice_attribute attribute) {
    bool older = is_older(device);
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return older ? 8 : 9;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return older ? 108 : 132;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return 2147483647;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y: return 65535;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 65535;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: return 65536;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return 49152;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return older ? 166912 : 232448;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 65536;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return older ? 167936 : 233472;
    case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK: return 1024;
    case CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS: return 1;
    default: return 0;
    }
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    QUERY();
    REQUIRE_DEVICE(device);
    ANSWER(value, device_attribute(device, attribute));
}

static int least(int a, int b) { return a < b ? a : b; }

// No kernel here has registers or static shared memory to limit it.
static CUresult occupancy(int *blocks, CUfunction function, int threads, size_t shared_bytes) {
    REQUIRE(holds(&contexts, current_context), INVALID_CONTEXT);
    REQUIRE(holds(&functions, function), INVALID_HANDLE);
    REQUIRE(threads > 0, INVALID_VALUE);
#define LIMIT(name) device_attribute(current_context->device, CU_DEVICE_ATTRIBUTE_##name)
    int warps = (threads + 31) / 32;
    int by_threads = threads > LIMIT(MAX_THREADS_PER_BLOCK) ? 0 : LIMIT(MAX_THREADS_PER_MULTIPROCESSOR) / (32 * warps);
    size_t shared_each = shared_bytes + LIMIT(RESERVED_SHARED_MEMORY_PER_BLOCK);
    int by_shared = LIMIT(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) / shared_each;
    ANSWER(blocks, least(LIMIT(MAX_BLOCKS_PER_MULTIPROCESSOR), least(by_threads, by_shared)));
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads, size_t shared) {
    QUERY();
    return occupancy(blocks, function, threads, shared);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, CUfunction function, int threads,
                                                              size_t shared, unsigned flags) {
    QUERY();
    return occupancy(blocks, function, threads, shared);
}
