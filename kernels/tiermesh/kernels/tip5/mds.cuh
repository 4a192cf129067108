// Tip5's linear layer, in three forms with one result: -DMDS_FP64, -DMDS_INT8, or else the scalar form.
//
// Four lanes share a state, and lane t of them holds element t + 4i in its slot i. That is the layout of both
// the input and the output of a tensor-core product, so no word moves between lanes. Each form multiplies
// the low and the high halves of the words apart, and leaves the two sums to be folded. It offers:
//
//   Input, input()   an S-box's output, from a word or from a product that has not been reduced
//   BIAS             what input() adds to every element, for the round constants to take away
//   Addend, addend() a lane's round constants, from their halves [half][slot]
//   load()           reads the lane's share of the matrix from its first column
//   apply()          sums[half][slot] = matrix * inputs + addend
#pragma once
#include "tip5/field.cuh"
#include "tip5/tensor.cuh"

constexpr u32 WHOLE_WARP = 0xFFFFFFFF;

DEVICE u32 quad_lane() { return threadIdx.x % 4; }

// The matrix entry from this lane's slot to its column of a tensor-core product. Product `tile` of two gives
// slots 2 tile and 2 tile + 1, so its column g stands for element g / 2 + 4 (2 tile + g % 2).
// Volatile hides that the tiles share entries. Otherwise they are copied into order before every product.
DEVICE u32 fragment_entry(const volatile u32* column, int tile, int slot) {
    u32 g = threadIdx.x % 32 / 4;
    return column[(g / 2 + 4 * (2 * tile + g % 2) - quad_lane() - 4 * slot) % 16];
}

#if defined(MDS_FP64)

// On the FP64 tensor cores. An integer below 2^53, read as a double, is that integer times 2^-1074, and
// subnormal arithmetic is exact and runs at full speed. So nothing is converted on the way in or out.
// Halves are below 3 F and the column adds up to just over 2^19, which keeps every sum below 2^53.
struct Mds {
    struct Input {
        double half[2];
    };
    struct Addend {
        double tile[2][4];
    };
    // F on each half, which keeps them positive: F + F^2.
    static constexpr u64 BIAS = 2 * u64(F_LESS_1) + 1;

    double matrix[2][4];  // [tile][slot]

    METHOD static Input input(u64 word) {
        return {{__longlong_as_double(join(low(word), 1)), __longlong_as_double(join(high(word), 1))}};
    }

    // x / F = (l1 + l0 - l3) + (l2 + l3 - l0) F. The spare bits of a double save the reduction.
    METHOD static Input input(Product x) {
        u64 first = join(x.l1, 1) + join(x.l0, 0) - x.l3, second = join(x.l2, 1) + join(x.l3, 0) - x.l0;
        // Given in halves, they are computed straight into the product's registers.
        return {{__hiloint2double(high(first), low(first)), __hiloint2double(high(second), low(second))}};
    }

    METHOD static Addend addend(const u64 (&halves)[2][4]) {
        Addend result;
        UNROLL for (int tile = 0; tile < 2; ++tile)
            UNROLL for (int i = 0; i < 4; ++i)
                result.tile[tile][i] = __longlong_as_double(halves[i / 2][2 * tile + i % 2]);
        return result;
    }

    METHOD void load(const u32* column) {
        UNROLL for (int i = 0; i < 8; ++i) matrix[i / 4][i % 4] = fragment_entry(column, i / 4, i % 4);
    }

    METHOD void apply(const Input (&x)[4], const Addend& addend, u64 (&sums)[2][4]) const {
        double a[4][2];
        UNROLL for (int i = 0; i < 8; ++i) a[i / 2][i % 2] = x[i / 2].half[i % 2];
        UNROLL for (int tile = 0; tile < 2; ++tile) {
            double c[4];
            UNROLL for (int i = 0; i < 4; ++i) c[i] = addend.tile[tile][i];
            mma_fp64(c, a, matrix[tile]);
            UNROLL for (int i = 0; i < 4; ++i)
                sums[i / 2][2 * tile + i % 2] = __double_as_longlong(c[i]);
        }
    }
};

#elif defined(MDS_INT8)

// On the integer tensor cores, for cards with slow FP64: the four bytes of a half by the two of an entry,
// summed at five byte positions.
struct Mds {
    typedef u64 Input;
    struct Addend {
        u32 tile[2][2][4];  // The sums at byte positions 0 and 2 start from these.
    };
    static constexpr u64 BIAS = 0;

    u32 matrix[2][2];  // [tile][byte of the entry], with a byte for each slot.

    METHOD static Input input(u64 word) { return word; }
    METHOD static Input input(Product x) { return reduce(x); }

    METHOD static Addend addend(const u64 (&halves)[2][4]) {
        Addend result;
        UNROLL for (int tile = 0; tile < 2; ++tile)
            UNROLL for (int i = 0; i < 4; ++i) {
                u64 half = halves[i / 2][2 * tile + i % 2];
                result.tile[tile][0][i] = half & 0xFFFF;
                result.tile[tile][1][i] = half >> 16;
            }
        return result;
    }

    METHOD void load(const u32* column) {
        UNROLL for (int tile = 0; tile < 2; ++tile) {
            matrix[tile][0] = matrix[tile][1] = 0;
            UNROLL for (int slot = 0; slot < 4; ++slot) {
                u32 entry = fragment_entry(column, tile, slot);
                matrix[tile][0] |= (entry & 0xFF) << 8 * slot;
                matrix[tile][1] |= (entry >> 8) << 8 * slot;
            }
        }
    }

    METHOD void apply(const Input (&x)[4], const Addend& addend, u64 (&sums)[2][4]) const {
        u32 bytes[4][2];  // [byte of the half][half], with a byte for each slot.
        UNROLL for (int half = 0; half < 2; ++half)
            UNROLL for (int pair = 0; pair < 2; ++pair) {
                u32 order = pair ? 0x7362 : 0x5140;
                u32 first = __byte_perm(x[0] >> 32 * half, x[1] >> 32 * half, order);
                u32 second = __byte_perm(x[2] >> 32 * half, x[3] >> 32 * half, order);
                bytes[2 * pair][half] = __byte_perm(first, second, 0x5410);
                bytes[2 * pair + 1][half] = __byte_perm(first, second, 0x7632);
            }
        UNROLL for (int tile = 0; tile < 2; ++tile) {
            u32 c[5][4] = {};
            UNROLL for (int i = 0; i < 4; ++i) {
                c[0][i] = addend.tile[tile][0][i];
                c[2][i] = addend.tile[tile][1][i];
            }
            UNROLL for (int entry_byte = 0; entry_byte < 2; ++entry_byte)
                UNROLL for (int byte = 0; byte < 4; ++byte)
                    mma_int8(c[byte + entry_byte], bytes[byte], matrix[tile][entry_byte]);
            UNROLL for (int i = 0; i < 4; ++i)
                sums[i / 2][2 * tile + i % 2] =
                    join(c[0][i] + (c[1][i] << 8), c[4][i]) + wide(c[2][i] + (c[3][i] << 8), 1 << 16);
        }
    }
};

#else

// On the integer multiplier, for cards without tensor cores.
struct Mds {
    typedef u64 Input;
    struct Addend {
        u64 halves[2][4];
    };
    static constexpr u64 BIAS = 0;

    u32 matrix[4][4];  // [this lane XOR the input's lane][output slot less input slot]

    METHOD static Input input(u64 word) { return word; }
    METHOD static Input input(Product x) { return reduce(x); }

    METHOD static Addend addend(const u64 (&halves)[2][4]) {
        Addend result;
        UNROLL for (int i = 0; i < 8; ++i) result.halves[i / 4][i % 4] = halves[i / 4][i % 4];
        return result;
    }

    METHOD void load(const u32* column) {
        UNROLL for (int other = 0; other < 4; ++other)
            UNROLL for (int gap = 0; gap < 4; ++gap)
                matrix[other][gap] = column[(quad_lane() - (quad_lane() ^ other) + 4 * gap) % 16];
    }

    METHOD void apply(const Input (&x)[4], const Addend& addend, u64 (&sums)[2][4]) const {
        UNROLL for (int i = 0; i < 8; ++i) sums[i / 4][i % 4] = addend.halves[i / 4][i % 4];
        UNROLL for (int other = 0; other < 4; ++other)
            UNROLL for (int from = 0; from < 4; ++from) {
                u64 word = other ? __shfl_xor_sync(WHOLE_WARP, x[from], other) : x[from];
                UNROLL for (int to = 0; to < 4; ++to) {
                    u32 entry = matrix[other][(to - from) & 3];
                    sums[0][to] += wide(low(word), entry);
                    sums[1][to] += wide(high(word), entry);
                }
            }
    }
};

#endif
