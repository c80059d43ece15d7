// Every way to launch a kernel outside a graph, and what "running" one means.
#include "driver.h"

static uint64_t kernels_launched;
static void (*on_kernel)(const StandInKernel *);

static bool fits(Dim3 grid, Dim3 block) {
    uint64_t threads = (uint64_t)block.x * block.y * block.z;
    return grid.x && grid.y && grid.z && threads && threads <= 1024;
}

static CUresult read_extra(void **extra, const char **buffer, size_t *size) {
    for (; extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) *buffer = extra[1];
        else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE && extra[1]) *size = *(size_t *)extra[1];
        else return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

// Checks a launch, and gives `work` its own copy of the arguments.
CUresult fill_work(Work *work, void **arguments, void **extra) {
    REQUIRE(holds(&functions, work->function), INVALID_HANDLE);
    REQUIRE(fits(work->grid, work->block) && !(arguments && extra), INVALID_VALUE);
    const Signature *signature = work->function->signature;
    const Parameter *parameters = signature->parameters;
    size_t count = signature->count, given = 0;
    size_t needed = count ? parameters[count - 1].offset + parameters[count - 1].size : 0;
    const char *buffer = NULL;
    TRY(read_extra(extra, &buffer, &given));
    REQUIRE(!count || arguments || (buffer && given >= needed), INVALID_VALUE);
    for (size_t i = 0; arguments && i < count; i++) REQUIRE(arguments[i], INVALID_VALUE);

    work->bytes = calloc(needed + 1, 1);
    work->arguments = calloc(count + 1, sizeof(void *));
    for (size_t i = 0; i < count; i++) {
        const void *value = arguments ? arguments[i] : buffer + parameters[i].offset;
        work->arguments[i] = memcpy(work->bytes + parameters[i].offset, value, parameters[i].size);
    }
    return CUDA_SUCCESS;
}

void free_work(Work *work) {
    free(work->bytes);
    free(work->arguments);
}

static void log_kernel(const Work *work, CUdevice device) {
    const Signature *signature = work->function->signature;
    char *text;
    size_t length;
    FILE *line = open_memstream(&text, &length);
    fputs("\"ran\":\"", line);
    for (const unsigned char *at = (const unsigned char *)signature->name; *at; at++)
        fprintf(line, *at < ' ' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
    fprintf(line, "\",\"api\":\"%s\",\"grid\":[%u,%u,%u],\"block\":[%u,%u,%u],", current_call(), work->grid.x,
            work->grid.y, work->grid.z, work->block.x, work->block.y, work->block.z);
    fprintf(line, "\"shared_bytes\":%u,\"device\":%d,\"args\":[", work->shared_bytes, device);
    for (size_t i = 0; i < signature->count; i++) {
        fputs(i ? ",\"" : "\"", line);
        for (size_t byte = 0; byte < signature->parameters[i].size; byte++)
            fprintf(line, "%02x", ((unsigned char *)work->arguments[i])[byte]);
        fputs("\"", line);
    }
    fclose(line);
    log_line("%s]", text);
    free(text);
}

void standInOnKernel(void (*callback)(const StandInKernel *)) {
    LOCKED();
    reasons_to_watch += (callback != NULL) - (on_kernel != NULL);
    on_kernel = callback;
}

static uint64_t duration_ns(const Work *work, CUdevice device) {
    const Signature *signature = work->function->signature;
    uint32_t number = 0;
    if (signature->count && signature->parameters[0].size == sizeof number) memcpy(&number, work->bytes, sizeof number);
    uint64_t blocks = (uint64_t)work->grid.x * work->grid.y * work->grid.z;
    return (blocks * switches.block_ns + number * switches.number_ns) * (switches.unlike_gpus && device ? 2 : 1);
}

// Gives the kernel its time on the stream. A graph's kernels take turns there, whatever its edges.
static void occupy(const Work *work, CUstream stream, uint32_t graph, uint64_t node) {
    // CUPTI sees a graph's kernels on streams of the driver's own.
    enum { GRAPH_STREAM = 1 << 30 };
    CUdevice device = work->context->device;
    uint64_t start = *health_of(device) == HEALTHY ? next_start_ns(stream) : STAND_IN_NEVER;
    uint64_t end = start == STAND_IN_NEVER ? start : start + duration_ns(work, device);
    if (end != STAND_IN_NEVER) hold_until(stream, end);
    if (!on_kernel) return;
    on_kernel(&(StandInKernel){.name = work->function->signature->name,
                               .grid = {work->grid.x, work->grid.y, work->grid.z},
                               .block = {work->block.x, work->block.y, work->block.z},
                               .shared_bytes = work->shared_bytes,
                               .device = device,
                               .context = work->context->number,
                               .stream = graph ? GRAPH_STREAM + graph : stream->number,
                               .call = calls_made,
                               .graph = graph,
                               .node = node,
                               .start_ns = start,
                               .end_ns = end,
                               .arguments = work->arguments});
}

CUresult run(const Work *work, CUstream stream, uint32_t graph, uint64_t node) {
    if (run_scan(work, stream) || run_snapshot_node(work, stream)) return noticed_fault(work->context->device);
    uint64_t number = ++kernels_launched;
    CUdevice device = work->context->device;
    Health *health = health_of(device);
    if (number == switches.block_at) block_for_ever();
    if (switches.fault_lag && number >= switches.fault_at + switches.fault_lag) notice_fault(device);
    TRY(noticed_fault(device));
    kernels_run++;
    if (switches.log) log_kernel(work, device);
    if (number == switches.fault_at) *health = FAULTED;
    if (number == switches.hang_at && switches.hang_alone) hold_until(stream, STAND_IN_NEVER);
    else if (number == switches.hang_at) *health = HUNG;
    occupy(work, stream, graph, node);
    return CUDA_SUCCESS;
}

CUgraphDeviceNode new_device_node(void) {
    static uintptr_t last = 0x300000000000;
    return (CUgraphDeviceNode)(last += 256);
}

static CUresult submit(Work work, CUstream stream, void **arguments, void **extra, bool per_thread) {
    TRY(stream_for_work(&stream, per_thread));
    REQUIRE(stream->capture || !work.device_node, INVALID_VALUE);
    TRY(fill_work(&work, arguments, extra));
    work.context = stream->context;
    if (stream->capture) {
        capture_node(stream, CU_GRAPH_NODE_TYPE_KERNEL)->work = work;
        return CUDA_SUCCESS;
    }
    CUresult result = run(&work, stream, 0, 0);
    free_work(&work);
    return result;
}

// A refused launch sets errno, so that tests can see the driver's errno reach the program.
static CUresult launch(Work work, CUstream stream, void **arguments, void **extra, bool per_thread) {
    CUresult result = submit(work, stream, arguments, extra, per_thread);
    if (result != CUDA_SUCCESS) errno = EDOM;
    return result;
}

#define SHAPE unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz
#define WORK(...) ((Work){.function = f, .grid = {gx, gy, gz}, .block = {bx, by, bz}, __VA_ARGS__})

// The benchmarks launch through here, so a sound launch that nothing watches returns at once.
#define PLAIN_LAUNCH(name, per_thread)                                                                     \
    CUresult name(CUfunction f, SHAPE, unsigned shared, CUstream stream, void **arguments, void **extra) { \
        if (!reasons_to_watch && current_context && holds(&functions, f) && arguments && !extra &&         \
            (!stream || holds(&streams, stream)) && fits((Dim3){gx, gy, gz}, (Dim3){bx, by, bz})) {        \
            if (__builtin_expect(expects_signals, false)) kernels_run++;                                   \
            return CUDA_SUCCESS;                                                                           \
        }                                                                                                  \
        API();                                                                                             \
        return launch(WORK(.shared_bytes = shared), stream, arguments, extra, per_thread);                 \
    }
PLAIN_LAUNCH(cuLaunchKernel, false)
PLAIN_LAUNCH(cuLaunchKernel_ptsz, true)

TWINS(cuLaunchCooperativeKernel, _ptsz, (CUfunction f, SHAPE, unsigned shared, CUstream stream, void **arguments),
      launch(WORK(.shared_bytes = shared, .cooperative = true), stream, arguments, NULL, per_thread))

static CUresult launch_ex(const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra,
                          bool per_thread) {
    REQUIRE(config && (config->attrs || !config->numAttrs), INVALID_VALUE);
    Work work = {.function = function,
                 .grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
                 .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
                 .shared_bytes = config->sharedMemBytes};
    for (unsigned i = 0; i < config->numAttrs; i++) {
        CUlaunchAttributeValue *value = &config->attrs[i].value;
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) work.cooperative = value->cooperative;
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            work.cluster = (Dim3){value->clusterDim.x, value->clusterDim.y, value->clusterDim.z};
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE &&
            value->deviceUpdatableKernelNode.deviceUpdatable)
            value->deviceUpdatableKernelNode.devNode = work.device_node = new_device_node();
    }
    return launch(work, config->hStream, arguments, extra, per_thread);
}
TWINS(cuLaunchKernelEx, _ptsz, (const CUlaunchConfig *config, CUfunction f, void **arguments, void **extra),
      launch_ex(config, f, arguments, extra, per_thread))

#ifdef STAND_IN_FUTURE
CUresult cuLaunchKernel_v99(void **arguments, const CUlaunchConfig *config, CUfunction function) {
    API();
    return launch_ex(config, function, arguments, NULL, false);
}
#endif

CUresult cuLaunchCooperativeKernelMultiDevice(CUDA_LAUNCH_PARAMS *list, unsigned count, unsigned flags) {
    API();
    REQUIRE(list && count && count <= DEVICES, INVALID_VALUE);
    for (const CUDA_LAUNCH_PARAMS *one = list; one < list + count; one++) {
        Work work = {.function = one->function,
                     .grid = {one->gridDimX, one->gridDimY, one->gridDimZ},
                     .block = {one->blockDimX, one->blockDimY, one->blockDimZ},
                     .shared_bytes = one->sharedMemBytes,
                     .cooperative = true};
        TRY(launch(work, one->hStream, one->kernelParams, NULL, false));
    }
    return CUDA_SUCCESS;
}

CUresult cuFuncSetBlockShape(CUfunction function, int x, int y, int z) {
    API();
    REQUIRE(holds(&functions, function), INVALID_HANDLE);
    function->legacy.block = (Dim3){x, y, z};
    return CUDA_SUCCESS;
}

CUresult cuFuncSetSharedSize(CUfunction function, unsigned bytes) {
    API();
    REQUIRE(holds(&functions, function), INVALID_HANDLE);
    function->legacy.shared_bytes = bytes;
    return CUDA_SUCCESS;
}

static CUresult set_bytes(CUfunction function, int offset, const void *bytes, size_t size) {
    REQUIRE(holds(&functions, function), INVALID_HANDLE);
    REQUIRE(bytes && offset >= 0 && offset + size <= LEGACY_PARAMETER_BYTES, INVALID_VALUE);
    if (!function->legacy.parameters) function->legacy.parameters = calloc(LEGACY_PARAMETER_BYTES, 1);
    memcpy(function->legacy.parameters + offset, bytes, size);
    return CUDA_SUCCESS;
}

CUresult cuParamSetSize(CUfunction function, unsigned bytes) {
    API();
    return set_bytes(function, bytes, "", 0);
}

CUresult cuParamSeti(CUfunction function, int offset, unsigned value) {
    API();
    return set_bytes(function, offset, &value, sizeof value);
}

CUresult cuParamSetf(CUfunction function, int offset, float value) {
    API();
    return set_bytes(function, offset, &value, sizeof value);
}

CUresult cuParamSetv(CUfunction function, int offset, void *bytes, unsigned size) {
    API();
    return set_bytes(function, offset, bytes, size);
}

static CUresult launch_legacy(CUfunction function, int width, int height, CUstream stream) {
    REQUIRE(holds(&functions, function), INVALID_HANDLE);
    size_t size = LEGACY_PARAMETER_BYTES;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, function->legacy.parameters, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                     CU_LAUNCH_PARAM_END};
    Work work = {.function = function,
                 .grid = {width, height, 1},
                 .block = function->legacy.block,
                 .shared_bytes = function->legacy.shared_bytes};
    return launch(work, stream, NULL, extra, false);
}

CUresult cuLaunch(CUfunction function) {
    API();
    return launch_legacy(function, 1, 1, NULL);
}

CUresult cuLaunchGrid(CUfunction function, int width, int height) {
    API();
    return launch_legacy(function, width, height, NULL);
}

CUresult cuLaunchGridAsync(CUfunction function, int width, int height, CUstream stream) {
    API();
    return launch_legacy(function, width, height, stream);
}
