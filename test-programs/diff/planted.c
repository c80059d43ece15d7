// usage: planted LAUNCHES PERIOD EDITS [SEED [PREFIX]]
//
// Launches a step of PERIOD kernels over and over on two streams, with EDITS edits spread evenly over
// the run. Each is printed as a line of JSON, with its launch's id in a run with no edits ("a") and in
// this one ("b"). SEED orders the step, and PREFIX names its kernels.
#include "program.h"

enum { KERNELS = 40 };
enum Edit { REMOVED, ADDED, REPLACED, GRID, BLOCK, SHARED, SCALAR, NONE };
static const char *const KINDS[] = {"removed", "added", "replaced", "grid", "block", "shared", "scalar"};

struct Launch {
    unsigned kernel, grid, block, shared;
    int counter;
    CUstream stream;
};

static CUfunction kernels[KERNELS];
static long launched;

static uint64_t scramble(uint64_t value) {
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

static void launch(struct Launch it) {
    // Like any address, it differs from run to run.
    void *pointer = &it;
    MUST(cuLaunchKernel, kernels[it.kernel], it.grid, 1, 1, it.block, 1, 1, it.shared, it.stream,
         ((void *[]){&it.counter, &(float){0.5f}, &pointer}), NULL);
    launched++;
}

int main(int argc, char **argv) {
    long launches = atol(argv[1]), period = atol(argv[2]), edits = atol(argv[3]);
    uint64_t seed = argc > 4 ? atol(argv[4]) : 0;
    const char *prefix = argc > 5 ? argv[5] : "op";
    use_device(0);
    CUstream streams[] = {new_stream(), new_stream()};
    for (int i = 0; i < KERNELS; i++) {
        char symbol[128];
        snprintf(symbol, sizeof symbol, "_Z%zu%s_%02difPf", strlen(prefix) + 3, prefix, i);
        kernels[i] = load_kernel(symbol, SIZES(4, 4, 8), NULL);
    }

    long stride = edits ? launches / edits : launches;
    for (long at = 0; at < launches; at++) {
        long place = at % period, number = at / stride;
        uint64_t random = scramble((seed << 32) + place + 1);
        // A quarter of the kernels are told the step; the other launches repeat exactly.
        struct Launch it = {random % KERNELS, 1 + place % 499, 128, 0, random % 4 ? 7 : at / period,
                            streams[place % 5 == 4]};
        bool is_edited = number < edits && at % stride == stride / 4 + (long)(scramble(number) % (stride / 2));
        enum Edit edit = is_edited ? number % NONE : NONE;
        unsigned named = it.kernel, other = (it.kernel + 1 + number % (KERNELS - 1)) % KERNELS;
        if (edit != NONE) {
            char a[24] = "null", b[24] = "null";
            if (edit != ADDED) sprintf(a, "%ld", at + 1);
            if (edit != REMOVED) sprintf(b, "%ld", launched + 1);
            if (edit == ADDED) named = number % 2 ? other : it.kernel;
            SAY("{\"kind\":\"%s\",\"name\":\"%s_%02u(int, float, float*)\",\"a\":%s,\"b\":%s}\n", KINDS[edit], prefix,
                named, a, b);
        }
        switch (edit) {
        case REMOVED: continue;
        case ADDED: launch((struct Launch){named, 777, 128, 0, 7, it.stream}); break;
        case REPLACED: it.kernel = other; break;
        case GRID: it.grid += 1000; break;
        case BLOCK: it.block = 256; break;
        case SHARED: it.shared = 4096; break;
        case SCALAR: it.counter = -1; break;
        case NONE: break;
        }
        launch(it);
    }
}
