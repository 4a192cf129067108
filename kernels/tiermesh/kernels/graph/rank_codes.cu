// Gives each vertex a slot and each incoming edge a code, at the start of PageRank. Bound by scattered loads of the
// sources' slots from L2, so those of the highest degrees come from a table in shared memory.
//
// Slots are by falling degree only roughly, and differ from call to call. No rank depends on them.
#include "graph/rank_codes.cuh"

// Eight bands to each doubling of the degree, the highest first.
constexpr u32 BANDS = 256;
// Vertex v may have entry v % entries of the table: its slot in the high half, and v / entries in the low half.
// The lowest slot wins. The entries are a power of two in number, and an empty one is all ones.
constexpr u32 HALF = 16, NO_SLOT = 0xffff;

DEVICE u32 band_of(u32 degree) {
    return BANDS - 1 - (degree ? ((__float_as_uint(float(degree)) - __float_as_uint(1)) >> 20) + 1 : 0);
}

// Leaves each vertex's place within its band in `slots`. `sizes` are zero at first.
extern "C" __global__ void __launch_bounds__(THREADS)
    fill_bands(const u32* __restrict__ degrees, u32 vertices, u32* sizes, u32* slots) {
    __shared__ u32 own[BANDS];
    const u32 vertex = blockIdx.x * THREADS + threadIdx.x, band = vertex < vertices ? band_of(degrees[vertex]) : 0;
    if (threadIdx.x < BANDS) own[threadIdx.x] = 0;
    __syncthreads();
    const u32 place = vertex < vertices ? atomicAdd(own + band, 1u) : 0;
    __syncthreads();
    if (threadIdx.x < BANDS && own[threadIdx.x]) own[threadIdx.x] = atomicAdd(sizes + threadIdx.x, own[threadIdx.x]);
    __syncthreads();
    if (vertex < vertices) slots[vertex] = own[band] + place;
}

// `ends` are the running sums of the bands' sizes. No degree is high enough for the first band.
extern "C" __global__ void assign_slots(const u32* __restrict__ degrees, u32 vertices, const u32* __restrict__ ends,
                                        u32* slots, u32* table, u32 entries) {
    const u32 vertex = blockIdx.x * blockDim.x + threadIdx.x;
    if (vertex >= vertices) return;
    const u32 slot = slots[vertex] += ends[band_of(degrees[vertex]) - 1];
    const u32 tag = vertex / entries;
    if (slot < NO_SLOT && tag < 1 << HALF) atomicMin(table + vertex % entries, slot << HALF | tag);
}

// What pads the last tile comes after every mark, so it is never used.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    write_codes(const u32* __restrict__ neighbours, u32 edges, const u32* __restrict__ slots,
                const u32* __restrict__ table, u32 entries, u32* __restrict__ codes) {
    extern __shared__ u32 near_table[];
    for (u32 i = threadIdx.x; i < entries; i += THREADS) near_table[i] = table[i];
    __syncthreads();

    const u32 lane = threadIdx.x % WARP, entry_bits = __ffs(entries) - 1;
    for (u32 first = (blockIdx.x * THREADS + threadIdx.x - lane) * RUN; first < edges;
         first += gridDim.x * THREADS * RUN) {
        u32 source[RUN], slot[RUN];
        UNROLL for (u32 i = 0; i < RUN; i++) source[i] = __ldcs(neighbours + min(first + i * WARP + lane, edges - 1));
        UNROLL for (u32 i = 0; i < RUN; i++) {
            const u32 entry = near_table[source[i] & (entries - 1)];
            slot[i] = entry >> HALF;
            if (slot[i] == NO_SLOT || entry % (1 << HALF) != source[i] >> entry_bits) slot[i] = slots[source[i]];
        }
        UNROLL for (u32 i = 0; i < RUN; i++) __stcs(codes + place_of(first + i * WARP + lane), slot[i]);
    }
}

// `rows` counts the vertices up to each one that have incoming edges.
extern "C" __global__ void mark_rows(const u32* __restrict__ offsets, const u32* __restrict__ rows, u32 vertices,
                                     u32 span, u32* codes, u32* first_rows) {
    const u32 vertex = blockIdx.x * blockDim.x + threadIdx.x;
    if (vertex >= vertices) return;
    const u32 begin = offsets[vertex], end = offsets[vertex + 1];
    if (begin == end) return;
    codes[place_of(end - 1)] |= ROW_END;
    for (u32 number = (begin + span - 1) / span; number <= (end - 1) / span; number++) {
        first_rows[number] = rows[vertex] - 1;
    }
}
