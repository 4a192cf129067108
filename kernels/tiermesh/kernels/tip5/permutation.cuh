// The Tip5 permutation, on Montgomery words below p.
//
// Four lanes, a quad, share a state: lane t holds elements t, t + 4, t + 8 and t + 12. Every lane thus has
// one look-up and three seventh powers a round. All 32 lanes of a warp must call together.
#pragma once
#include "tip5/mds.cuh"

#ifndef THREADS
#define THREADS 128
#endif
constexpr int MOST_ROUNDS = 7;
constexpr int RATE = 10;
constexpr int DIGEST = 5;

// Mirrors `_PARAMETERS` in cuda_layout.py.
struct Parameters {
    u64 round_constants[MOST_ROUNDS][16];
    u32 column[16];
    u8 lookup[256];
    u64 rounds;
};

// The parameters as a block keeps them in shared memory.
struct Tables {
    // The padding puts the four lanes' constants in different banks.
    struct alignas(16) Padded {
        Mds::Addend addend;
        u32 padding[4];
    };
    u8 lookup[256];
    Padded constants[MOST_ROUNDS][4];
};

#ifdef WIDE_LOOKUP
// The look-up for two bytes at once, which saves a round one instruction in twenty. It takes 128 KiB of
// dynamic shared memory, which not every card has.
#ifdef __CUDACC__
extern __shared__ unsigned short wide_lookup[];
#else
static unsigned short wide_lookup[1 << 16];
#endif
#endif

// Sets of slots, with a bit for each. A tile is what one tensor-core product gives.
constexpr u32 ALL_SLOTS = 0b1111, LOW_TILE = 0b0011, HIGH_TILE = 0b1100;
// The slots of the seventh powers, which take any word. Between rounds these are not fully reduced.
constexpr u32 POWERS = 0b1110;

// The element in this lane's slot.
DEVICE u32 element(int slot) { return quad_lane() + 4 * slot; }

struct Permutation {
    const Tables& tables;
    int rounds;
    Mds mds;

    // Every thread of the block must take part.
    METHOD Permutation(const Parameters& parameters, Tables& shared)
        : tables(shared), rounds(parameters.rounds) {
        for (u32 i = threadIdx.x; i < 256; i += blockDim.x) shared.lookup[i] = parameters.lookup[i];
        if (threadIdx.x < 4 * MOST_ROUNDS) {
            u64 bias = 0, halves[2][4];
            for (int i = 0; i < 16; ++i) bias += Mds::BIAS * parameters.column[i];
            UNROLL for (int slot = 0; slot < 4; ++slot) {
                u64 constant = subtract(parameters.round_constants[threadIdx.x / 4][element(slot)], bias);
                bool loose = POWERS >> slot & 1 && threadIdx.x / 4 + 1 < parameters.rounds;
                halves[0][slot] = u64(low(constant)) + (loose ? 0 : F_LESS_1);  // As `fold` asks.
                halves[1][slot] = high(constant);
            }
            shared.constants[threadIdx.x / 4][quad_lane()].addend = Mds::addend(halves);
        }
        mds.load(parameters.column);
        __syncthreads();
#ifdef WIDE_LOOKUP
        for (u32 i = threadIdx.x; i < 1 << 16; i += blockDim.x)
            wide_lookup[i] = shared.lookup[i % 256] | shared.lookup[i / 256] << 8;
        __syncthreads();
#endif
    }

    METHOD u32 look_up(u32 x) const {
#ifdef WIDE_LOOKUP
        // A dot product picks a half and doubles it in one instruction.
        const u8* table = (const u8*)wide_lookup;
        return __byte_perm(*(const unsigned short*)(table + __dp2a_lo(x, 0x0002u, 0u)),
                           *(const unsigned short*)(table + __dp2a_lo(x, 0x0200u, 0u)), 0x5410);
#else
        u32 byte[4];
        UNROLL for (int i = 0; i < 4; ++i) byte[i] = tables.lookup[__byte_perm(x, 0, 0x4440 + i)];
        return byte[0] + (byte[1] << 8) + (byte[2] << 16) + (byte[3] << 24);
#endif
    }

    METHOD Mds::Input sbox(int slot, u64 x) const {
        if (slot == 0) return Mds::input(join(look_up(low(x)), look_up(high(x))));
        return Mds::input(seventh_power(x));
    }

    template <int STATES>
    METHOD void run(u64 (&x)[STATES][4]) const {
        Mds::Input inputs[STATES][4];
        sboxes(x, inputs);
        finish(inputs, x, 0xFFFF);
    }

    // All that follows the first round's S-boxes. It may leave out the elements with no bit in `wanted`.
    template <int STATES>
    METHOD void finish(Mds::Input (&inputs)[STATES][4], u64 (&x)[STATES][4], u32 wanted) const {
        int round = 0;
        mix<ALL_SLOTS, POWERS>(round++, inputs, x);
#pragma unroll 1  // Unrolled, the rounds would overflow the instruction cache.
        do {
            sboxes(x, inputs);
            mix<ALL_SLOTS, POWERS>(round, inputs, x);
        } while (++round < rounds - 1);
        sboxes(x, inputs);
        if (!(wanted & 0xFF00)) mix<LOW_TILE>(round, inputs, x);
        else if (!(wanted & 0x00FF)) mix<HIGH_TILE>(round, inputs, x);
        else mix<ALL_SLOTS>(round, inputs, x);
    }

private:
    template <int STATES>
    METHOD void sboxes(const u64 (&x)[STATES][4], Mds::Input (&inputs)[STATES][4]) const {
        UNROLL for (int s = 0; s < STATES; ++s)
            UNROLL for (int slot = 0; slot < 4; ++slot) inputs[s][slot] = sbox(slot, x[s][slot]);
    }

    // The rest of a round, after its S-boxes. The compiler drops the products that no slot in SLOTS needs.
    template <u32 SLOTS, u32 LOOSE = 0, int STATES>
    METHOD void mix(int round, const Mds::Input (&inputs)[STATES][4], u64 (&x)[STATES][4]) const {
        Mds::Addend addend = tables.constants[round][quad_lane()].addend;
        UNROLL for (int s = 0; s < STATES; ++s) {
            u64 sums[2][4];
            mds.apply(inputs[s], addend, sums);
            UNROLL for (int slot = 0; slot < 4; ++slot) {
                u64 a = sums[0][slot], b = sums[1][slot];
                x[s][slot] = LOOSE >> slot & 1 ? fold_loosely(a, b) : SLOTS >> slot & 1 ? fold(a, b) : 0;
            }
        }
    }
};
