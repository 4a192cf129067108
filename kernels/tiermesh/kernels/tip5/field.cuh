// Arithmetic modulo p = F^2 - F + 1, where F = 2^32, in 32-bit limbs. Note that F^2 = F - 1 and F^3 = -1.
//
// A "word" is any u64, whether below p or not. The order of operations here is the one from which ptxas
// makes the fewest instructions: it merges neighbouring carries, so check the SASS after any change.
#pragma once
#include "runtime/portable.cuh"

// As DEVICE, for member functions.
#ifdef __CUDACC__
#define METHOD __device__ __forceinline__
#else
#define METHOD
#endif

constexpr u64 P = 0xFFFFFFFF00000001;
constexpr u32 F_LESS_1 = 0xFFFFFFFF;

// One chain of additions, or one of subtractions. A GPU has one carry flag, so chains must not interleave.
struct Chain {
#ifdef __CUDACC__
#define CHAIN_STEP(name, instruction)                                        \
    METHOD u32 name(u32 a, u32 b) {                                          \
        u32 r;                                                               \
        asm volatile(instruction " %0, %1, %2;" : "=r"(r) : "r"(a), "r"(b)); \
        return r;                                                            \
    }
#define CHAIN_PRODUCT(name, low_instruction)                                             \
    METHOD u64 name(u32 a, u32 b, u64 c) {                                               \
        asm volatile("{ .reg .u32 l, h; mov.b64 {l, h}, %0;" low_instruction             \
                     " l, %1, %2, l; madc.hi.cc.u32 h, %1, %2, h; mov.b64 %0, {l, h}; }" \
                     : "+l"(c) : "r"(a), "r"(b));                                        \
        return c;                                                                        \
    }
    CHAIN_STEP(add_first, "add.cc.u32")
    CHAIN_STEP(add, "addc.cc.u32")
    CHAIN_STEP(add_last, "addc.u32")
    CHAIN_STEP(subtract_first, "sub.cc.u32")
    CHAIN_STEP(subtract_last, "subc.u32")
    CHAIN_PRODUCT(multiply_add_first, "mad.lo.cc.u32")
    CHAIN_PRODUCT(multiply_add, "madc.lo.cc.u32")
#undef CHAIN_STEP
#undef CHAIN_PRODUCT
#else
    bool flag;
    u32 add_first(u32 a, u32 b) { return flag = false, add(a, b); }
    u32 add(u32 a, u32 b) {
        u64 sum = u64(a) + b + flag;
        return flag = sum >> 32, u32(sum);
    }
    u32 add_last(u32 a, u32 b) { return a + b + flag; }
    u32 subtract_first(u32 a, u32 b) { return flag = a < b, a - b; }
    u32 subtract_last(u32 a, u32 b) { return a - b - flag; }
    u64 multiply_add_first(u32 a, u32 b, u64 c) { return flag = false, multiply_add(a, b, c); }
    u64 multiply_add(u32 a, u32 b, u64 c) {
        u64 sum = u64(a) * b + flag + c;
        return flag = sum < c, sum;
    }
#endif
};

DEVICE u32 low(u64 x) { return u32(x); }
DEVICE u32 high(u64 x) { return u32(x >> 32); }

// As instructions, these two stay whole. As expressions, the optimiser widens them into 64-bit arithmetic.
DEVICE u64 join(u32 low, u32 high) {
#ifdef __CUDACC__
    u64 r;
    asm("mov.b64 %0, {%1, %2};" : "=l"(r) : "r"(low), "r"(high));
    return r;
#else
    return u64(high) << 32 | low;
#endif
}

DEVICE u64 wide(u32 a, u32 b) {
#ifdef __CUDACC__
    u64 r;
    asm("mul.wide.u32 %0, %1, %2;" : "=l"(r) : "r"(a), "r"(b));
    return r;
#else
    return u64(a) * b;
#endif
}

// l0 + l1 F + l2 F^2 + l3 F^3.
struct Product {
    u32 l0, l1, l2, l3;
};

DEVICE Product multiply(u64 a, u64 b) {
    Chain chain;
    u64 bottom = wide(low(a), low(b)), top = wide(high(a), high(b));
    u64 middle = chain.multiply_add_first(high(a), low(b), wide(low(a), high(b)));
    u32 l3 = chain.add_last(high(top), 0);
    u32 l1 = chain.add_first(high(bottom), low(middle));
    u32 l2 = chain.add(low(top), high(middle));
    return {low(bottom), l1, l2, chain.add_last(l3, 0)};
}

DEVICE Product square(u64 a) {
#ifdef __CUDACC__
    u64 bottom = wide(low(a), low(a)), top = wide(high(a), high(a)), middle = wide(low(a), high(a));
    // Only 64-bit carries let ptxas fold the doubling into the additions, as LEA.
    u64 centre, l3;
    asm("add.cc.u64 %0, %2, %3; addc.u64 %1, %4, %5;"
        : "=&l"(centre), "=l"(l3)
        : "l"(middle << 1), "l"(join(high(bottom), low(top))), "l"(middle >> 63), "l"(u64(high(top))));
    return {low(bottom), low(centre), high(centre), low(l3)};
#else
    return multiply(a, a);
#endif
}

// Makes up for an overflow: 2^64 is worth F - 1. Only from a branch does ptxas make a predicated addition,
// which takes one turn of the ALU where a mask takes two or three.
DEVICE u64 wrap(u64 sum, u32 overflow) {
#ifdef __CUDACC__
    asm("{ .reg .pred p; setp.eq.u32 p, %1, 0; @p bra DONE; add.u64 %0, %0, 0xFFFFFFFF; DONE: }"
        : "+l"(sum) : "r"(overflow));
    return sum;
#else
    return overflow ? sum + F_LESS_1 : sum;
#endif
}

// A word congruent to x / F, which is (l1 + l2 F) + (l3 - l0)(F - 1).
//
// Dividing by F leaves one correction where the plain remainder needs two. A borrow from l3 - l0 is worth
// -F (F - 1) = 1, so the second term is below p, and the sum cannot overflow again once corrected.
DEVICE u64 reduce(Product x) {
    Chain chain;
    u32 difference = x.l3 - x.l0;
    chain.add_first(x.l0, difference);  // Carries exactly when the subtraction borrowed.
    u64 sum = chain.multiply_add(difference, F_LESS_1, join(x.l1, x.l2));
    return wrap(sum, chain.add_last(0, 0));
}

// As `reduce`, but by additions alone, which evens the load on the multiplier and the ALU.
// It is wrong if l3 = F - 1 and l0 = 0, where `owed` may overflow.
DEVICE u64 reduce_by_adding(Product x) {
    Chain chain;
    u32 difference = chain.subtract_first(x.l3, x.l0);
    u32 owed = chain.subtract_last(difference, 0);
    u32 upper = chain.add_first(x.l2, difference);
    owed = chain.add_last(owed, 0);  // The carry is worth F - 1.
    upper = chain.add_last(upper, 0);
    u32 lower = chain.subtract_first(x.l1, owed);
    return join(lower, chain.subtract_last(upper, 0));
}

// The product whose reduction is x^7, for any word. Its six divisions by F cancel, since F^6 = 1.
//
// The cube is safe to reduce by adding. For l3 = F - 1, both factors must be p or more. With x = p + y, the
// other is congruent to y^2 / F, which is that small only if F divides y^2. Then x is odd, and l0 is not 0.
DEVICE Product seventh_power(u64 x) {
    u64 second = reduce(square(x));
    return multiply(reduce_by_adding(multiply(second, x)), reduce(square(second)));
}

// For a and b below p.
DEVICE u64 subtract(u64 a, u64 b) { return a - b + (a < b ? P : 0); }

// Montgomery form is x F^2, and F^-2 = -F. Both results are below p.
DEVICE u64 to_montgomery(u64 x) { return subtract(wide(low(x), F_LESS_1), high(x)); }
DEVICE u64 from_montgomery(u64 x) { return subtract(subtract(0, x << 32), wide(high(x), F_LESS_1)); }

// (a - (F - 1) + b F) mod p, fully reduced, for F - 1 <= a < 2^62 and b < 2^62.
// The caller's extra F - 1 makes the sum overflow exactly when it would otherwise reach p.
DEVICE u64 fold(u64 a, u64 b) {
    Chain chain;
    u64 sum = a + wide(high(b), F_LESS_1);
    u32 upper = chain.add_first(high(sum), low(b));
    u32 excess = chain.add_last(F_LESS_1, 0);
    u32 lower = chain.subtract_first(low(sum), excess);
    return join(lower, chain.subtract_last(upper, 0));
}

// A word congruent to a + b F, for a and b below 2^62. It saves `fold`'s wide multiply.
//
// In limbs the sum is (a0 - b1) + (a1 + b1 + b0) F, and a carry out of the second term is worth F - 1.
// With that added, the second term is 0 only if b1 and the carry are, so it can always lend to the first.
DEVICE u64 fold_loosely(u64 a, u64 b) {
    Chain chain;
    u32 upper = chain.add_first(high(a) + high(b), low(b));
    u32 owed = chain.add_last(high(b), 0);
    upper = chain.add_last(upper, 0);
    u32 lower = chain.subtract_first(low(a), owed);
    return join(lower, chain.subtract_last(upper, 0));
}
