// The independent account of what ran on the GPU. The driver loads it when CUDA_INJECTION64_PATH
// names it, and it writes lines of tab-separated fields to the file $COUNTER_OUTPUT/PID:
//   kernel  SYMBOL  GRID  BLOCK  START_NS  END_NS  GRAPH    from CUPTI's kernel activity
//   layout  SYMBOL  OFFSET:SIZE,...                         from the driver, if COUNTER_LAYOUTS is set
//   error   TEXT
//   end                                                     everything was written
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>
#include <string>

#include <cupti.h>
#include <dlfcn.h>
#include <unistd.h>

namespace {

// stdio locks the file for each call, so lines from several threads stay whole.
FILE *output;
pid_t owner;

void check(CUptiResult result, const char *what) {
    if (result != CUPTI_SUCCESS) fprintf(output, "error\t%s returned %d\n", what, result);
}
#define CHECK(call) check(call, #call)

void CUPTIAPI lend_buffer(uint8_t **buffer, size_t *size, size_t *max_records) {
    *size = 4 << 20;
    *buffer = static_cast<uint8_t *>(calloc(*size, 1));
    *max_records = 0;
}

void CUPTIAPI read_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t, size_t filled) {
    CUpti_Activity *record = nullptr;
    while (cuptiActivityGetNextRecord(buffer, filled, &record) == CUPTI_SUCCESS) {
        if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
        auto *kernel = reinterpret_cast<CUpti_ActivityKernel10 *>(record);
        fprintf(output, "kernel\t%s\t%d,%d,%d\t%d,%d,%d\t%lu\t%lu\t%u\n", kernel->name, kernel->gridX,
                kernel->gridY, kernel->gridZ, kernel->blockX, kernel->blockY, kernel->blockZ,
                kernel->start, kernel->end, kernel->graphId);
    }
    size_t dropped = 0;
    cuptiActivityGetNumDroppedRecords(context, stream, &dropped);
    if (dropped) fprintf(output, "error\tCUPTI dropped %zu records\n", dropped);
    free(buffer);
}

// A launch takes a CUfunction or a CUkernel, and each has queries of its own that refuse the other.
struct Queries {
    CUresult (*name)(const char **, void *);
    CUresult (*parameter)(void *, size_t, size_t *, size_t *);

    Queries(const char *name_query, const char *parameter_query) {
        void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
        name = reinterpret_cast<decltype(name)>(dlsym(driver, name_query));
        parameter = reinterpret_cast<decltype(parameter)>(dlsym(driver, parameter_query));
    }

    // Empty if the handle is of the other kind.
    std::string describe(void *handle) const {
        const char *symbol = nullptr;
        if (name(&symbol, handle) != CUDA_SUCCESS || !symbol) return "";
        std::string line = std::string("layout\t") + symbol + "\t";
        for (size_t index = 0, offset, size;; index++) {
            CUresult result = parameter(handle, index, &offset, &size);
            // How the driver says that the index is past the last parameter.
            if (result == CUDA_ERROR_INVALID_VALUE) return line;
            if (result != CUDA_SUCCESS) return "";
            line += (index ? "," : "") + std::to_string(offset) + ":" + std::to_string(size);
        }
    }
};

// Leaked, since a launch may come after static destructors have run.
auto &library_kernels = *new std::set<void *>;
auto &written_layouts = *new std::set<std::string>;
std::mutex sets_lock;

bool came_from_library(void *handle) {
    std::lock_guard<std::mutex> guard(sets_lock);
    return library_kernels.count(handle);
}

void write_layout(void *handle) {
    static const Queries function("cuFuncGetName", "cuFuncGetParamInfo");
    static const Queries kernel("cuKernelGetName", "cuKernelGetParamInfo");
    // Only a hint: handles are reused, and there are other ways to come by a CUkernel.
    bool is_kernel = came_from_library(handle);
    std::string line = (is_kernel ? kernel : function).describe(handle);
    if (line.empty()) line = (is_kernel ? function : kernel).describe(handle);
    std::lock_guard<std::mutex> guard(sets_lock);
    if (!line.empty() && written_layouts.insert(line).second) fprintf(output, "%s\n", line.c_str());
}

template <class Params> void *function_of(const void *params) { return static_cast<const Params *>(params)->f; }

#define LAUNCH(name) {CUPTI_DRIVER_TRACE_CBID_##name, function_of<name##_params>}
const struct {
    CUpti_CallbackId id;
    void *(*function)(const void *params);
} launch_calls[] = {
    LAUNCH(cuLaunchKernel),            LAUNCH(cuLaunchKernel_ptsz),
    LAUNCH(cuLaunchKernelEx),          LAUNCH(cuLaunchKernelEx_ptsz),
    LAUNCH(cuLaunchCooperativeKernel), LAUNCH(cuLaunchCooperativeKernel_ptsz),
};

void CUPTIAPI on_call(void *, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
    if (domain != CUPTI_CB_DOMAIN_DRIVER_API) return;
    auto *call = static_cast<const CUpti_CallbackData *>(data);
    if (call->callbackSite != CUPTI_API_EXIT || *static_cast<CUresult *>(call->functionReturnValue)) return;
    if (id == CUPTI_DRIVER_TRACE_CBID_cuLibraryGetKernel) {
        std::lock_guard<std::mutex> guard(sets_lock);
        library_kernels.insert(*static_cast<const cuLibraryGetKernel_params *>(call->functionParams)->pKernel);
    }
    for (auto &launch : launch_calls) {
        if (launch.id == id) write_layout(launch.function(call->functionParams));
    }
}

void finish() {
    if (getpid() != owner) return;
    CHECK(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    fputs("end\n", output);
}

} // namespace

extern "C" int InitializeInjection() {
    if (output) return 1;
    const char *folder = getenv("COUNTER_OUTPUT");
    owner = getpid();
    output = folder ? fopen((std::string(folder) + "/" + std::to_string(owner)).c_str(), "ae") : nullptr;
    if (!output) {
        fputs("counter: COUNTER_OUTPUT must name a folder that can be written\n", stderr);
        return 0;
    }
    // Nothing waits in the buffer for a forked child to write a second time.
    setvbuf(output, nullptr, _IOLBF, 1 << 16);
    if (getenv("COUNTER_LAYOUTS")) {
        CUpti_SubscriberHandle subscriber;
        CHECK(cuptiSubscribe(&subscriber, on_call, nullptr));
        CHECK(cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLibraryGetKernel));
        for (auto &launch : launch_calls) CHECK(cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, launch.id));
    }
    CHECK(cuptiActivityRegisterCallbacks(lend_buffer, read_buffer));
    CHECK(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
    atexit(finish);
    return 1;
}
