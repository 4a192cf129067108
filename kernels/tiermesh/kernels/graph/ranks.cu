// PageRank by pulling. Bound by scattered loads of the neighbours' shares from L2.
//
// So shares are kept in slots by falling degree, and the first slots, which most edges of a skewed graph read, are
// copied to shared memory. Every warp takes an equal span of the edges' codes, whatever the degrees are, and writes
// its running sum at each row's end. Sums are integers, so a row's is exactly the difference of two of those.
#include "graph/hot_shares.cuh"

constexpr u32 UPDATE_THREADS = 256;
constexpr double ONE = 2305843009213693952.0;

DEVICE void sum_span(const uint4* __restrict__ codes, u32 tiles, u32 span_tiles, const u32* __restrict__ first_rows,
                     const HotShares& shares, u64* __restrict__ row_ends, u64* span_sums) {
    const u32 lane = threadIdx.x % WARP, number = threadIdx.x / WARP * gridDim.x + blockIdx.x;
    const u32 first = number * span_tiles, last = min(first + span_tiles, tiles);
    if (first >= last) return;
    u32 row = first_rows[number];
    u64 running = 0;
    codes += first * (TILE / 4) + lane;
    uint4 low = __ldcs(codes), high = __ldcs(codes + WARP);
    for (u32 tile = first; tile < last; tile++) {
        const u32 code[RUN] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        // All the slow loads go first, into registers of their own, so that none waits for another.
        float cold[RUN];
        UNROLL for (u32 i = 0; i < RUN; i++) cold[i] = shares.cold(code[i] & ~ROW_END);
        if (tile + 1 < last) {
            codes += TILE / 4;
            low = __ldcs(codes);
            high = __ldcs(codes + WARP);
        }
        u64 partial[RUN], sum = 0;
        u32 marks = 0;
        UNROLL for (u32 i = 0; i < RUN; i++) {
            partial[i] = sum += __float2ull_rz(cold[i] + shares.hot(code[i] & ~ROW_END));
            marks += code[i] >> 31;
        }
        u64 sum_through = sum;
        u32 marks_through = marks;
        UNROLL for (u32 distance = 1; distance < WARP; distance *= 2) {
            const u64 other_sum = __shfl_up_sync(ALL_LANES, sum_through, distance);
            const u32 other_marks = __shfl_up_sync(ALL_LANES, marks_through, distance);
            if (lane >= distance) sum_through += other_sum, marks_through += other_marks;
        }
        const u64 before = running + sum_through - sum;
        u32 own_row = row + marks_through - marks;
        UNROLL for (u32 i = 0; i < RUN; i++) {
            if (code[i] & ROW_END) row_ends[own_row++] = before + partial[i];
        }
        running += __shfl_sync(ALL_LANES, sum_through, WARP - 1);
        row += __shfl_sync(ALL_LANES, marks_through, WARP - 1);
    }
    if (lane == 0) span_sums[number] = running;
}

// There is an even number of blocks, each with shared memory for `hot_slots` shares.
extern "C" __global__ void IN_PAIRS __launch_bounds__(THREADS, 1)
    sum_spans(const uint4* __restrict__ codes, u32 tiles, u32 span_tiles, const u32* __restrict__ first_rows,
              const float* __restrict__ shares, u32 hot_slots, u64* __restrict__ row_ends, u64* span_sums) {
    extern __shared__ float4 room[];
    const HotShares held(shares, room, hot_slots);
    sum_span(codes, tiles, span_tiles, first_rows, held, row_ends, span_sums);
    held.leave();
}

// The rank that is on sinks after a step, and how much the step changed the ranks.
struct Totals {
    u64 sunk, change;
};

// Step s reads `totals[s % 3]`, adds to the next and clears the third. With no damping, it sets the ranks to where
// the walk starts. Only the shares carry over, so `ranks` is null in a step whose ranks nobody reads. Products and
// sums are rounded one at a time, as the CPU's are.
extern "C" __global__ void __launch_bounds__(UPDATE_THREADS)
    update_ranks(const u32* __restrict__ offsets, const u32* __restrict__ rows, const u32* __restrict__ degrees,
                 const u32* __restrict__ slots, u32 vertices, u32 span, u32 undirected,
                 const u64* __restrict__ row_ends, const u64* __restrict__ span_sums, const double* __restrict__ jumps,
                 double* __restrict__ ranks, float* __restrict__ shares, Totals* totals, u32 step, double damping) {
    const double jump = __dadd_rn(1 - damping, __dmul_rn(damping, double(totals[step % 3].sunk) / ONE));
    const double even = 1.0 / vertices;
    u64 sunk = 0, change = 0;
    for (u32 vertex = blockIdx.x * blockDim.x + threadIdx.x; vertex < vertices; vertex += gridDim.x * blockDim.x) {
        const u32 begin = offsets[vertex], end = offsets[vertex + 1], degree = __ldcs(degrees + vertex);
        const u32 row = __ldcs(rows + vertex) - 1, slot = __ldcs(slots + vertex);
        const double old = ranks ? __ldcs(ranks + vertex) : 0;
        u64 total = 0;
        if (damping > 0 && begin < end) {
            total = row_ends[row] - (row ? row_ends[row - 1] : 0);
            for (u32 number = begin ? (begin - 1) / span : 0; number < (end - 1) / span; number++) {
                total += span_sums[number];
            }
            // A self loop is stored twice, and is one way out.
            if (undirected && end - begin > degree) total -= (end - begin - degree) * __float2ull_rz(shares[slot]);
        }
        const double rank =
            __dadd_rn(__dmul_rn(jump, jumps ? jumps[vertex] : even), __dmul_rn(damping, double(total) / ONE));
        change += u64(fabs(rank - old) * ONE);
        if (ranks) __stcs(ranks + vertex, rank);
        if (degree) {
            shares[slot] = float(rank * ONE / degree);
        } else {
            sunk += u64(rank * ONE);
        }
    }
    UNROLL for (u32 distance = WARP / 2; distance; distance /= 2) {
        sunk += __shfl_xor_sync(ALL_LANES, sunk, distance);
        change += __shfl_xor_sync(ALL_LANES, change, distance);
    }
    __shared__ Totals warps[UPDATE_THREADS / WARP];
    if (threadIdx.x % WARP == 0) warps[threadIdx.x / WARP] = {sunk, change};
    __syncthreads();
    if (threadIdx.x == 0) {
        for (u32 warp = 1; warp < UPDATE_THREADS / WARP; warp++) sunk += warps[warp].sunk, change += warps[warp].change;
        atomicAdd(&totals[(step + 1) % 3].sunk, sunk);
        atomicAdd(&totals[(step + 1) % 3].change, change);
    }
    if (blockIdx.x == 0 && threadIdx.x == 0) totals[(step + 2) % 3] = {0, 0};
}
