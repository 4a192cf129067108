// Keyed BLAKE3 for inputs of one chunk (at most 1 KiB), which is all that a proof hashes.
#pragma once
#include "runtime/portable.cuh"

struct Hash {
  u32 words[8];
};

enum : u32 { CHUNK_START = 1, CHUNK_END = 2, ROOT = 8, KEYED_HASH = 16 };

DEVICE u32 rotate_right(u32 x, int bits) { return (x >> bits) | (x << (32 - bits)); }

// The ALU has all the xors and rotations to do. The compiler gives sums of two terms to the idle multiplier,
// but not sums of three. So one term is multiplied by a 1 that the compiler cannot see.
#ifdef __CUDACC__
__constant__
#endif
u32 UNSEEN_ONE = 1;

DEVICE void mix(u32& a, u32& b, u32& c, u32& d, u32 x, u32 y) {
  a += x * UNSEEN_ONE;
  a += b;
  d = rotate_right(d ^ a, 16);
  c += d;
  b = rotate_right(b ^ c, 12);
  a += y * UNSEEN_ONE;
  a += b;
  d = rotate_right(d ^ a, 8);
  c += d;
  b = rotate_right(b ^ c, 7);
}

// All 16 output words. Fully unrolled, the message schedule is only a renaming of registers.
DEVICE void compress(const Hash& chain, const u32 (&block)[16], u64 counter, u32 length, u32 flags,
                     u32 (&v)[16]) {
  const u32 lower[8] = {0x6A09E667, 0xBB67AE85, 0x3C6EF372, 0xA54FF53A, (u32)counter, (u32)(counter >> 32),
                        length, flags};
  const int schedule[16] = {2, 6, 3, 10, 7, 0, 4, 13, 1, 11, 12, 5, 9, 14, 15, 8};
  u32 m[16];
  UNROLL for (int i = 0; i < 16; i++) {
    v[i] = i < 8 ? chain.words[i % 8] : lower[i % 8];
    m[i] = block[i];
  }
  UNROLL for (int round = 0; round < 7; round++) {
    UNROLL for (int i = 0; i < 4; i++) mix(v[i], v[4 + i], v[8 + i], v[12 + i], m[2 * i], m[2 * i + 1]);
    UNROLL for (int i = 0; i < 4; i++) {
      mix(v[i], v[4 + (i + 1) % 4], v[8 + (i + 2) % 4], v[12 + (i + 3) % 4], m[8 + 2 * i], m[9 + 2 * i]);
    }
    u32 next[16];
    UNROLL for (int i = 0; i < 16; i++) next[i] = m[schedule[i]];
    UNROLL for (int i = 0; i < 16; i++) m[i] = next[i];
  }
  UNROLL for (int i = 0; i < 8; i++) {
    v[i] ^= v[8 + i];
    v[8 + i] ^= chain.words[i];
  }
}

// Takes in block `index` of a message of `count` whole blocks. Start from the key.
DEVICE void absorb(Hash& chain, const u32 (&block)[16], int index, int count) {
  u32 out[16];
  u32 flags = KEYED_HASH | (index == 0 ? CHUNK_START : 0) | (index == count - 1 ? CHUNK_END | ROOT : 0);
  compress(chain, block, 0, 64, flags, out);
  UNROLL for (int i = 0; i < 8; i++) chain.words[i] = out[i];
}

DEVICE Hash hash_pair(Hash key, const Hash& left, const Hash& right) {
  u32 block[16];
  UNROLL for (int i = 0; i < 8; i++) {
    block[i] = left.words[i];
    block[8 + i] = right.words[i];
  }
  absorb(key, block, 0, 1);
  return key;
}

// Bytes 64 × index onwards of the output stream for the empty message.
DEVICE void stream_block(const Hash& key, u64 index, u32 (&out)[16]) {
  const u32 empty[16] = {};
  compress(key, empty, index, 0, KEYED_HASH | CHUNK_START | CHUNK_END | ROOT, out);
}
