// Makes a CPU build of PyTorch behave as a CUDA one does towards the shim. It reports each block as the CUDA
// allocator would, and launches a kernel for it, so every operator that makes a tensor has a launch.
#include <c10/core/Allocator.h>
#include <c10/core/CPUAllocator.h>

#include <cstdlib>
#include <mutex>
#include <unordered_map>

extern "C" void start(), launch();

namespace {

const c10::Device GPU(c10::DeviceType::CUDA, 0);
constexpr size_t CAP = 1 << 30, RESERVED = 2ul << 30;

// Never destroyed, since tensors are freed after the destructors have run.
auto &lock = *new std::mutex;
auto &blocks = *new std::unordered_map<void *, size_t>;
size_t allocated, peak;

void release(void *block) {
    std::lock_guard<std::mutex> held(lock);
    size_t bytes = blocks.extract(block).mapped();
    allocated -= bytes;
    c10::reportMemoryUsageToProfiler(block, -int64_t(bytes), allocated, RESERVED, GPU);
    free(block);
}

struct Launching : c10::Allocator {
    c10::DataPtr allocate(size_t bytes) override {
        if (!bytes) return {nullptr, c10::DeviceType::CPU};
        bytes = (bytes + 511) / 512 * 512;
        std::unique_lock<std::mutex> held(lock);
        if (allocated + bytes > CAP) {
            c10::reportOutOfMemoryToProfiler(bytes, allocated, RESERVED, GPU);
            throw std::runtime_error("over the cap");
        }
        void *block = aligned_alloc(512, bytes);
        blocks[block] = bytes;
        peak = std::max(peak, allocated += bytes);
        c10::reportMemoryUsageToProfiler(block, bytes, allocated, RESERVED, GPU);
        held.unlock();
        launch();
        return {block, block, release, c10::DeviceType::CPU};
    }

    void copy_data(void *to, const void *from, size_t bytes) const override { default_copy_data(to, from, bytes); }
};

}  // namespace

extern "C" void install() {
    start();
    c10::SetCPUAllocator(new Launching, 1);
}

extern "C" size_t peak_bytes() { return peak; }
