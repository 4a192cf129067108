// Proof-of-work search: follows a plan of Tip5 permutations (see plans.py) for each counter of a range, and
// reports the digests at or below a threshold. A new puzzle is a new plan, not new code.
//
// Four threads share two counters. Warps stay resident and draw tickets in rising order, so those drawn
// always cover the front of the range.
//
// Bound by the seventh powers' integer work. On Hopper a wide multiply takes two turns of the multiplier and
// one of the ALU, which the carries need. The linear layer runs on the tensor cores.
#include "tip5/permutation.cuh"

constexpr int STATES = 2;
constexpr u32 TICKET = 8 * STATES;  // Counters that a warp takes at once.

// Mirrors `STEP` in plans.py.
struct alignas(8) Step {
    u64 constants[16];
    u8 load_cells[16], store_cells[16];
    unsigned short varying, loaded, stored, wanted;
};

// Mirrors `_RANGE` in cuda_layout.py. The counters differ only in element 0, which stays below p.
struct Range {
    u64 first[DIGEST], threshold[DIGEST];
    u32 count, most_winners, steps, cells;
};

struct Winner {
    u64 offset, digest[DIGEST];
};

// Zeroed before each launch. Winners follow it, with room for `most_winners` and a ticket for each warp.
struct Tally {
    u32 counters_drawn, winners_found;
};

// The first counter of this warp's next ticket, or a value past the range.
DEVICE u32 draw(Tally* tally, const Range& range) {
    u32 offset = range.count;
    __syncwarp();
    if (threadIdx.x % 32 == 0 && *(volatile u32*)&tally->winners_found <= range.most_winners)
        offset = atomicAdd(&tally->counters_drawn, TICKET);
    return __shfl_sync(WHOLE_WARP, offset, 0);
}

// Whether a mask has the bit for the element in this lane's slot.
DEVICE bool has(u32 mask, int slot) { return mask >> quad_lane() & 1 << 4 * slot; }

// One permutation. Cell c of this quad's state s is tape[c * TICKET + 8 s].
DEVICE void follow(const Permutation& permutation, const Step& step, u64* tape, u64 (&x)[STATES][4]) {
    u32 varying = step.varying, loaded = step.loaded, stored = step.stored;
    if (loaded) {
        __syncwarp();
        UNROLL for (int slot = 0; slot < 4; ++slot)
            if (has(loaded, slot)) {
                const u64* cell = tape + (step.load_cells + quad_lane())[4 * slot] * TICKET;
                UNROLL for (int s = 0; s < STATES; ++s) x[s][slot] = cell[8 * s];
            }
    }
    Mds::Input inputs[STATES][4];
    UNROLL for (int slot = 0; slot < 4; ++slot) {
        const u64& constant = (step.constants + quad_lane())[4 * slot];
        u32 lanes = varying >> 4 * slot & 15;
        if ((slot == 1 || slot == 2) && lanes && !(lanes & lanes >> 2)) {
            // Only part of this slot varies, so the lanes that would idle take the second state's powers.
            bool own = has(varying, slot);
            u64 guest = __shfl_xor_sync(WHOLE_WARP, x[1][slot], 2);
            u64 first = reduce(seventh_power(own ? x[0][slot] : guest));
            u64 second = __shfl_xor_sync(WHOLE_WARP, first, 2);
            if (!own) first = second = constant;
            inputs[0][slot] = Mds::input(first);
            inputs[1][slot] = Mds::input(second);
        } else if (has(varying, slot)) {
            UNROLL for (int s = 0; s < STATES; ++s) inputs[s][slot] = permutation.sbox(slot, x[s][slot]);
        } else {
            inputs[0][slot] = inputs[1][slot] = Mds::input(constant);
        }
    }
    permutation.finish(inputs, x, step.wanted);
    if (stored) {
        UNROLL for (int slot = 0; slot < 4; ++slot)
            if (has(stored, slot)) {
                u64* cell = tape + (step.store_cells + quad_lane())[4 * slot] * TICKET;
                UNROLL for (int s = 0; s < STATES; ++s) cell[8 * s] = x[s][slot];
            }
    }
}

DEVICE void judge(const u64 (&x)[4], u32 offset, const Range& range, Tally* tally) {
    // The top element alone rules out nearly every counter.
    u64 top = from_montgomery(x[1]);
    if (!__any_sync(WHOLE_WARP, quad_lane() == 0 && top <= range.threshold[DIGEST - 1])) return;
    Winner winner = {offset, {}};
    u64 own = from_montgomery(x[0]);
    bool wins = true;
    UNROLL for (int i = 0; i < DIGEST; ++i) {
        u64 digit = winner.digest[i] = i < 4 ? __shfl_xor_sync(WHOLE_WARP, own, i) : top;
        if (digit != range.threshold[i]) wins = digit < range.threshold[i];
    }
    if (quad_lane() == 0 && wins && offset < range.count)
        ((Winner*)(tally + 1))[atomicAdd(&tally->winners_found, 1u)] = winner;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
search(const Parameters* __restrict__ parameters, const Step* __restrict__ plan, const Range range, u64* tapes,
       Tally* tally) {
    __shared__ Tables tables;
    Permutation permutation(*parameters, tables);
    u32 warp = (blockIdx.x * blockDim.x + threadIdx.x) / 32, quad = threadIdx.x % 32 / 4;
    u64* tape = tapes + u64(warp) * range.cells * TICKET + quad;
    // Cells 0 to 4 are the counter.
    UNROLL for (int i = 1; i < DIGEST; ++i)
        if (quad_lane() == i - 1) {
            UNROLL for (int s = 0; s < STATES; ++s) tape[i * TICKET + 8 * s] = to_montgomery(range.first[i]);
        }
    for (u32 offset; (offset = draw(tally, range)) < range.count;) {
        if (quad_lane() < STATES)
            tape[8 * quad_lane()] = to_montgomery(range.first[0] + offset + 8 * quad_lane() + quad);
        u64 x[STATES][4] = {};
#pragma unroll 1
        for (u32 step = 0; step < range.steps; ++step) follow(permutation, plan[step], tape, x);
        UNROLL for (int s = 0; s < STATES; ++s) judge(x[s], offset + 8 * s + quad, range, tally);
    }
}
