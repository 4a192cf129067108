// SHA-512 of R, the key and the message, which gives a signature's challenge h.
#pragma once
#include "ed25519/scalar.cuh"

CONSTANT u64 ROUND_CONSTANTS[80] = {
    0x428a2f98d728ae22, 0x7137449123ef65cd, 0xb5c0fbcfec4d3b2f, 0xe9b5dba58189dbbc,
    0x3956c25bf348b538, 0x59f111f1b605d019, 0x923f82a4af194f9b, 0xab1c5ed5da6d8118,
    0xd807aa98a3030242, 0x12835b0145706fbe, 0x243185be4ee4b28c, 0x550c7dc3d5ffb4e2,
    0x72be5d74f27b896f, 0x80deb1fe3b1696b1, 0x9bdc06a725c71235, 0xc19bf174cf692694,
    0xe49b69c19ef14ad2, 0xefbe4786384f25e3, 0x0fc19dc68b8cd5b5, 0x240ca1cc77ac9c65,
    0x2de92c6f592b0275, 0x4a7484aa6ea6e483, 0x5cb0a9dcbd41fbd4, 0x76f988da831153b5,
    0x983e5152ee66dfab, 0xa831c66d2db43210, 0xb00327c898fb213f, 0xbf597fc7beef0ee4,
    0xc6e00bf33da88fc2, 0xd5a79147930aa725, 0x06ca6351e003826f, 0x142929670a0e6e70,
    0x27b70a8546d22ffc, 0x2e1b21385c26c926, 0x4d2c6dfc5ac42aed, 0x53380d139d95b3df,
    0x650a73548baf63de, 0x766a0abb3c77b2a8, 0x81c2c92e47edaee6, 0x92722c851482353b,
    0xa2bfe8a14cf10364, 0xa81a664bbc423001, 0xc24b8b70d0f89791, 0xc76c51a30654be30,
    0xd192e819d6ef5218, 0xd69906245565a910, 0xf40e35855771202a, 0x106aa07032bbd1b8,
    0x19a4c116b8d2d0c8, 0x1e376c085141ab53, 0x2748774cdf8eeb99, 0x34b0bcb5e19b48a8,
    0x391c0cb3c5c95a63, 0x4ed8aa4ae3418acb, 0x5b9cca4f7763e373, 0x682e6ff3d6b2b8a3,
    0x748f82ee5defb2fc, 0x78a5636f43172f60, 0x84c87814a1f0ab72, 0x8cc702081a6439ec,
    0x90befffa23631e28, 0xa4506cebde82bde9, 0xbef9a3f7b2c67915, 0xc67178f2e372532b,
    0xca273eceea26619c, 0xd186b8c721c0c207, 0xeada7dd6cde0eb1e, 0xf57d4f7fee6ed178,
    0x06f067aa72176fba, 0x0a637dc5a2c898a6, 0x113f9804bef90dae, 0x1b710b35131c471b,
    0x28db77f523047d84, 0x32caab7b40c72493, 0x3c9ebe0a15c9bebc, 0x431d67c49c100d4c,
    0x4cc5d4becb3e42b6, 0x597f299cfc657e2a, 0x5fcb6fab3ad6faec, 0x6c44198c4a475817,
};

DEVICE u64 rotate_right(u64 x, int bits) {
#ifdef __CUDACC__
    u32 low = bits < 32 ? x : x >> 32, high = bits < 32 ? x >> 32 : x;
    return (u64)__funnelshift_r(high, low, bits) << 32 | __funnelshift_r(low, high, bits);
#else
    return x >> bits | x << (64 - bits);
#endif
}

DEVICE u32 swap_bytes(u32 x) {
#ifdef __CUDACC__
    return __byte_perm(x, 0, 0x0123);
#else
    return __builtin_bswap32(x);
#endif
}

DEVICE u64 big_endian(u32 first, u32 second) { return (u64)swap_bytes(first) << 32 | swap_bytes(second); }

DEVICE void compress(u64* state, u64* block) {
    u64 v[8];
    UNROLL for (int i = 0; i < 8; i++) v[i] = state[i];
    ROLLED for (int round = 0;; round += 16) {
        UNROLL for (int i = 0; i < 16; i++) {
            u64 a = v[0], e = v[4];
            u64 sum = v[7] + (rotate_right(e, 14) ^ rotate_right(e, 18) ^ rotate_right(e, 41)) +
                      ((e & v[5]) ^ (~e & v[6])) + ROUND_CONSTANTS[round + i] + block[i];
            u64 mix = (rotate_right(a, 28) ^ rotate_right(a, 34) ^ rotate_right(a, 39)) +
                      ((a & v[1]) ^ (a & v[2]) ^ (v[1] & v[2]));
            UNROLL for (int j = 7; j > 0; j--) v[j] = v[j - 1];
            v[4] += sum, v[0] = sum + mix;
        }
        if (round == 64) break;
        UNROLL for (int i = 0; i < 16; i++) {
            u64 x = block[(i + 1) % 16], y = block[(i + 14) % 16];
            block[i] += (rotate_right(x, 1) ^ rotate_right(x, 8) ^ x >> 7) + block[(i + 9) % 16] +
                        (rotate_right(y, 19) ^ rotate_right(y, 61) ^ y >> 6);
        }
    }
    UNROLL for (int i = 0; i < 8; i++) state[i] += v[i];
}

// The aligned word in which the message ends, read bytewise so that nothing past the end is touched.
DEVICE u64 last_word(const u8* message, int length) {
    int bytes = ((u64)message + length) % 8;
    u64 word = 0;
    UNROLL for (int i = 0; i < 7; i++) {
        if (i < bytes && bytes - i <= length) word |= (u64)message[length - bytes + i] << 8 * i;
    }
    return word;
}

// Eight bytes of the padded message, from the two aligned words that hold them.
DEVICE u64 padded_word(const u8* message, int length, u64 last, int at) {
    int left = length - at, skew = (u64)message % 8;
    const u64* aligned = (const u64*)(message - skew + at);
    u64 word = left > 0 ? (left + skew >= 8 ? aligned[0] : last) >> 8 * skew : 0;
    if (skew && left + skew > 8) word |= (left + skew >= 16 ? aligned[1] : last) << (64 - 8 * skew);
    if (left >= 0 && left < 8) word = (word & ((1ull << 8 * left) - 1)) | 0x80ull << 8 * left;
    return big_endian(word, word >> 32);
}

DEVICE Words challenge(const Words& r, const Words& key, const u8* message, int length) {
    u64 state[8] = {
        0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b, 0xa54ff53a5f1d36f1,
        0x510e527fade682d1, 0x9b05688c2b3e6c1f, 0x1f83d9abfb41bd6b, 0x5be0cd19137e2179,
    };
    u64 block[16], last = last_word(message, length);
    UNROLL for (int i = 0; i < 4; i++) {
        block[i] = big_endian(r.w[2 * i], r.w[2 * i + 1]);
        block[4 + i] = big_endian(key.w[2 * i], key.w[2 * i + 1]);
    }
    // `at` is where the block starts in the message. The padding takes at least 17 bytes.
    ROLLED for (int at = -64; at < length + 17; at += 128) {
        UNROLL for (int i = 0; i < 16; i++) {
            if (i >= 8 || at > 0) block[i] = padded_word(message, length, last, at + 8 * i);
        }
        if (at + 128 >= length + 17) block[15] = 8ull * (64 + length);
        compress(state, block);
    }
    u32 digest[16];
    UNROLL for (int i = 0; i < 16; i++) digest[i] = swap_bytes(i % 2 ? state[i / 2] : state[i / 2] >> 32);
    return reduce_scalar(digest);
}
