// Does the work of cudatrace's scan kernels, so that what is around them can be tested. It shares no code with
// them: the counts come from each element's exponent and fraction, and the hash is another.
#include "driver.h"

typedef struct {
    uint64_t address, bytes;
    uint32_t slot, reading, first_part, parts;
} Item;
typedef struct {
    uint64_t hash, check;
    uint32_t counts[8], padding[4];
} Result;
typedef struct {
    Result *log;
    uint32_t first_slot, count;
    Item items[];
} Job;
typedef struct {
    const Item *items;
    uint32_t count, parts;
} NodeJob;

enum { HALF = 1, DOUBLE = 4, EACH = 9 };
static uint32_t graph_switches[1 << 16];

// Adds to the counts of NaN and Inf, and of NaN that have every bit but the sign.
static void count(const Item *item, unsigned reading, uint32_t *nan_and_inf, uint32_t *canonical) {
    static const unsigned BYTES[] = {0, 2, 2, 4, 8}, FRACTION_BITS[] = {0, 10, 7, 23, 52};
    unsigned size = BYTES[reading];
    uint64_t magnitude = ~0ull >> (65 - 8 * size), fraction = (1ull << FRACTION_BITS[reading]) - 1;
    for (uint64_t at = 0; at + size <= item->bytes; at += size) {
        uint64_t bits = 0;
        memcpy(&bits, (char *)item->address + at, size);
        if ((bits & magnitude) >= magnitude - fraction) nan_and_inf[!(bits & fraction)]++;
        if (canonical) *canonical += bits == magnitude;
    }
}

static void scan(const Item *items, uint32_t length, Result *log, CUdevice device) {
    for (const Item *item = items; item < items + length; item++) {
        log_line("\"scanned\":\"%#lx\",\"bytes\":%lu", item->address, item->bytes);
        if (!is_allocated(item->address, item->bytes)) {
            *health_of(device) = FAULTED;
            return;
        }
        Result found = {0};
        for (uint64_t at = 0; at < item->bytes; at++) {
            uint64_t mixed = (at << 8 | ((uint8_t *)item->address)[at]) * 0xff51afd7ed558ccd;
            found.hash += (mixed ^ mixed >> 32) * 0xc4ceb9fe1a85ec53;
        }
        for (unsigned reading = HALF; reading <= DOUBLE; reading++) {
            if (item->reading == EACH) count(item, reading, found.counts + 2 * (reading - HALF), NULL);
            if (item->reading == reading) count(item, reading, found.counts, found.counts + 2);
        }
        found.check = found.hash;
        for (int i = 0; i < 8; i++) found.check = (found.check + found.counts[i] + 1) * 0x9e3779b97f4a7c15;
        log[item->slot] = found;
    }
}

bool run_scan(const Work *work, CUstream stream) {
    static const char PREFIX[] = "cudatrace_scan_";
    const char *name = work->function->signature->name;
    if (strncmp(name, PREFIX, strlen(PREFIX))) return false;
    name += strlen(PREFIX);
    CUdevice device = work->context->device;
    if (*health_of(device) != HEALTHY || next_start_ns(stream) == STAND_IN_NEVER) return true;
    void **arguments = work->arguments;
    if (!strcmp(name, "switch")) {
        graph_switches[*(uint32_t *)arguments[0]] = *(uint32_t *)arguments[1];
    } else if (!strcmp(name, "store")) {
        memcpy(*(void **)arguments[0], arguments[1], 8 * work->block.x);
    } else if (!strcmp(name, "node")) {
        const NodeJob *job = *(NodeJob **)arguments[0];
        uint32_t on = graph_switches[*(uint32_t *)arguments[2]];
        if (on) scan(job->items, job->count, *(Result **)arguments[1] + on - 1, device);
    } else {
        const Job *job = arguments[0];
        scan(job->items, job->count, job->log + job->first_slot, device);
    }
    return true;
}
