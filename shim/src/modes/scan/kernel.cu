// The kernels of --scan. The shim embeds kernel.ptx, which scripts/make-ptx makes of this file.
// gpu.rs declares the same structs and limits.

typedef unsigned u32;
typedef unsigned long long u64;

constexpr u32 SLOTS = 1 << 18, SWITCHES = 1 << 16;
constexpr u32 THREADS = 256, LOADS = 4, TILE = THREADS * LOADS;
constexpr u32 COUNTS = 8;

// One buffer to read. Its tiles are dealt out among `parts` blocks.
struct Item {
    u64 address, bytes;
    u32 slot, reading, first_part, parts;
};

// In pinned memory. The host zeroes it, and takes it as written once `check` fits the rest, so it needs no fence.
struct alignas(64) Result {
    u64 hash, check;
    u32 counts[COUNTS];
};

// Where the parts of one buffer meet. The last part to arrive leaves it zeroed.
struct Sums {
    u64 hash, counts[COUNTS];
    u32 arrived;
};
__device__ Sums sums[SLOTS];

// For each executable graph, its replay's first slot plus one. Between replays it is 0, and its nodes do nothing.
__device__ u32 switches[SWITCHES];

// How to find NaN and Inf in a word of packed elements: adding to the bits below a sign carries into it.
struct Format {
    u32 signs, ones, to_inf, to_nan;
    // For the types whose one NaN has the sign set: the bits to flip so that it is all ones, and no exemption.
    u32 flip, any_sign;
};
enum Reading : u32 { NONE, HALF, BFLOAT16, FLOAT, DOUBLE, E5M2, E4M3, FNUZ, E8M0, EACH };
__constant__ Format formats[] = {
    {0, 0, 0, 0, 0, 0},
    {0x80008000, 0x00010001, 0x04000400, 0x03ff03ff, 0, ~0u},
    {0x80008000, 0x00010001, 0x00800080, 0x007f007f, 0, ~0u},
    {0x80000000, 0x00000001, 0x00800000, 0x007fffff, 0, ~0u},
    {0x80000000, 0x00000001, 0x00100000, 0x000fffff, 0, ~0u},
    {0x80808080, 0x01010101, 0x04040404, 0x03030303, 0, ~0u},
    {0x80808080, 0x01010101, 0x01010101, 0x01010101, 0, ~0u},
    {0x80808080, 0x01010101, 0x01010101, 0x01010101, 0x7f7f7f7f, 0},
    {0x80808080, 0x01010101, 0x01010101, 0x01010101, 0, 0},
};

// A double is told by its high word, and by whether the low one has any bit set.
__device__ __forceinline__ u32 double_word(u32 low, u32 high) { return high | min(low, 1u); }

// Counts NaN, NaN and Inf together, and canonical NaN, under one type.
struct OneType {
    Format format;
    bool is_double;
    u32 nan = 0, not_finite = 0, canonical = 0;

    __device__ __forceinline__ u32 carries(u32 word, u32 addend) const {
        word ^= format.flip;
        return ((word & ~format.signs) + addend) & (word | format.any_sign);
    }

    __device__ __forceinline__ void add(uint4 piece) {
        if (is_double) piece = make_uint4(0, double_word(piece.x, piece.y), 0, double_word(piece.z, piece.w));
        const u32 words[] = {piece.x, piece.y, piece.z, piece.w};
        u32 any = 0;
        for (u32 word : words) any |= carries(word, format.to_inf);
        if (!(any & format.signs)) return;
        for (u32 word : words) {
            nan += __popc(carries(word, format.to_nan) & format.signs);
            not_finite += __popc(carries(word, format.to_inf) & format.signs);
            canonical += __popc(carries(word, format.ones) & format.signs & ~(word ^ format.flip));
        }
    }

    __device__ __forceinline__ void give(u32 *counts) const {
        counts[0] = nan, counts[1] = not_finite - nan, counts[2] = canonical;
    }
};

// Counts under four types at once. Bytes of one type are often NaN as another, so it never branches. The two
// halves of a word have 16-bit counters side by side, which is enough for a thread's share of 256 GiB.
struct EachType {
    u32 above[COUNTS] = {};

    __device__ __forceinline__ void add(uint4 piece) {
        const u32 words[] = {piece.x, piece.y, piece.z, piece.w};
        for (u32 word : words) {
            u32 halves = word & 0x7fff7fff, whole = word & 0x7fffffff;
            above[0] += ((halves + 0x03ff03ff) & 0x80008000) >> 15;
            above[1] += ((halves + 0x04000400) & 0x80008000) >> 15;
            above[2] += ((halves + 0x007f007f) & 0x80008000) >> 15;
            above[3] += ((halves + 0x00800080) & 0x80008000) >> 15;
            above[4] += (whole + 0x007fffff) >> 31;
            above[5] += (whole + 0x00800000) >> 31;
        }
        const u32 doubles[] = {double_word(piece.x, piece.y), double_word(piece.z, piece.w)};
        for (u32 word : doubles) {
            above[6] += ((word & 0x7fffffff) + 0x000fffff) >> 31;
            above[7] += ((word & 0x7fffffff) + 0x00100000) >> 31;
        }
    }

    __device__ __forceinline__ void give(u32 *counts) const {
#pragma unroll
        for (u32 i = 0; i < COUNTS; i++) counts[i] = i < 4 ? (above[i] & 0xffff) + (above[i] >> 16) : above[i];
#pragma unroll
        for (u32 i = 0; i < COUNTS; i += 2) counts[i + 1] -= counts[i];
    }
};

// A buffer's hash is the sum of these, so it does not depend on how the work was dealt out. The key must not be
// linear in the position, or moving two values towards each other would leave the sum alone.
__device__ __forceinline__ u64 hash_of(uint4 piece, u32 position) {
    u32 key = position * 0x9e3779b1 + 0x7f4a7c15;
    key = (key ^ key >> 15) * 0x85ebca6b;
    key ^= key >> 13;
    return (u64)(piece.x + key) * (piece.y + key * 0xc2b2ae35) +
           (u64)(piece.z + key * 0x27d4eb2f) * (piece.w + key * 0x165667b1);
}

// For a buffer that is not aligned, and for the last piece of any, which is filled up with zeros.
__device__ __forceinline__ uint4 load_bytes(const Item &item, u64 position) {
    u32 words[4] = {};
#pragma unroll
    for (u32 i = 0; i < 16; i++) {
        u64 at = position * 16 + i;
        if (at < item.bytes) words[i / 4] |= (u32)__ldg((const unsigned char *)item.address + at) << i % 4 * 8;
    }
    return make_uint4(words[0], words[1], words[2], words[3]);
}

template <class Counter> __device__ __forceinline__ u64 read_part(const Item &item, u32 part, Counter counter, u32 *counts) {
    const u64 pieces = (item.bytes + 15) / 16, aligned = item.address % 16 ? 0 : item.bytes / 16;
    const uint4 *data = (const uint4 *)item.address;
    u64 hash = 0;
    for (u64 first = (u64)part * TILE + threadIdx.x; first < pieces; first += (u64)item.parts * TILE) {
        if (first + (LOADS - 1) * THREADS < aligned) {
            uint4 loaded[LOADS];
#pragma unroll
            for (u32 i = 0; i < LOADS; i++) loaded[i] = __ldg(data + first + i * THREADS);
#pragma unroll
            for (u32 i = 0; i < LOADS; i++) {
                hash += hash_of(loaded[i], first + i * THREADS);
                counter.add(loaded[i]);
            }
            continue;
        }
#pragma unroll 1
        for (u64 at = first; at < min(pieces, first + TILE); at += THREADS) {
            uint4 piece = at < aligned ? __ldg(data + at) : load_bytes(item, at);
            hash += hash_of(piece, at);
            counter.add(piece);
        }
    }
    counter.give(counts);
    return hash;
}

template <class T> __device__ __forceinline__ T sum_of_warp(T value) {
#pragma unroll
    for (u32 lanes = 16; lanes; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
    return value;
}

// `totals` are the hash and then the counts.
__device__ __forceinline__ void publish(const u64 *totals, Result *result) {
    u32 counts[COUNTS], any = 0;
    u64 check = totals[0];
#pragma unroll
    for (u32 i = 0; i < COUNTS; i++) {
        any |= counts[i] = min(totals[1 + i], 0xffffffffull);
        check = (check + counts[i] + 1) * 0x9e3779b97f4a7c15;
    }
    if (any) {
        ((uint4 *)result)[1] = make_uint4(counts[0], counts[1], counts[2], counts[3]);
        ((uint4 *)result)[2] = make_uint4(counts[4], counts[5], counts[6], counts[7]);
    }
    *(ulonglong2 *)result = make_ulonglong2(totals[0], check);
}

// Returns whether this part was the last, and then `totals` are the whole buffer's.
__device__ __forceinline__ bool meet(u64 *totals, Sums &shared, u32 parts) {
    u64 *all = &shared.hash;
#pragma unroll 1
    for (u32 i = 0; i <= COUNTS; i++)
        if (totals[i]) atomicAdd(all + i, totals[i]);
    __threadfence();
    if (atomicInc(&shared.arrived, parts - 1) != parts - 1) return false;
    __threadfence();
#pragma unroll
    for (u32 i = 0; i <= COUNTS; i++) totals[i] = atomicExch(all + i, 0);
    return true;
}

__device__ __noinline__ void scan_part(const Item item, u32 part, u32 first_slot, Result *log) {
    __shared__ u64 totals[1 + COUNTS];
    if (threadIdx.x <= COUNTS) totals[threadIdx.x] = 0;
    u32 counts[COUNTS] = {}, any = 0;
    u64 hash = item.reading == EACH
                   ? read_part(item, part, EachType{}, counts)
                   : read_part(item, part, OneType{formats[item.reading], item.reading == DOUBLE}, counts);
    __syncthreads();
    const bool leads = threadIdx.x % 32 == 0;
    hash = sum_of_warp(hash);
    if (leads) atomicAdd(totals, hash);
    for (u32 count : counts) any |= count;
    if (__any_sync(~0u, any)) {
#pragma unroll
        for (u32 i = 0; i < COUNTS; i++) {
            u32 sum = sum_of_warp(counts[i]);
            if (leads && sum) atomicAdd(totals + 1 + i, sum);
        }
    }
    __syncthreads();
    const u32 slot = first_slot + item.slot;
    if (threadIdx.x == 0 && (item.parts == 1 || meet(totals, sums[slot], item.parts))) publish(totals, log + slot);
}

template <class Items> __device__ __forceinline__ u32 item_of(const Items &items, u32 count, u32 part) {
    u32 low = 0;
    while (count > 1) {
        u32 half = count / 2;
        if (items[low + half].first_part <= part) low += half;
        count -= half;
    }
    return low;
}

// A launch costs more the longer its arguments are, so there are two sizes. The grid has a block for each part.
template <u32 N> struct Job {
    Result *log;
    u32 first_slot, count;
    Item items[N];
};

template <u32 N> __device__ __forceinline__ void scan_job(const Job<N> &job) {
    const Item item = job.items[item_of(job.items, job.count, blockIdx.x)];
    scan_part(item, blockIdx.x - item.first_part, job.first_slot, job.log);
}

extern "C" __global__ __launch_bounds__(THREADS) void cudatrace_scan_few(const Job<6> job) { scan_job(job); }
extern "C" __global__ __launch_bounds__(THREADS) void cudatrace_scan_many(const Job<120> job) { scan_job(job); }

// A node's arguments cannot be changed once it has left its graph, so its work is in memory.
struct NodeJob {
    const Item *items;
    u32 count, parts;
};

extern "C" __global__ __launch_bounds__(THREADS) void cudatrace_scan_node(const NodeJob *place, Result *log, u32 graph) {
    const u32 on = switches[graph];
    const NodeJob job = *place;
    for (u32 part = blockIdx.x; on && part < job.parts; part += gridDim.x) {
        const Item item = job.items[item_of(job.items, job.count, part)];
        scan_part(item, part - item.first_part, on - 1, log);
        __syncthreads();
    }
}

extern "C" __global__ void cudatrace_scan_switch(u32 graph, u32 value) { switches[graph] = value; }

// A copy from pageable memory may wait for the stream; arguments never do.
struct Words {
    u64 words[500];
};

extern "C" __global__ void cudatrace_scan_store(u64 *to, const Words from) { to[threadIdx.x] = from.words[threadIdx.x]; }
