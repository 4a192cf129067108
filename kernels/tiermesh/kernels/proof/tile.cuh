// A tile of C, 256 × 256, and its leaves (the tile's rows), as every kernel that makes or keeps one sees them.
// A kept tile is [32 pieces][256 leaves] of 16 bytes, so a warp with a leaf to each thread accesses it coalesced.
#pragma once
#include "proof/blake3.cuh"

constexpr int TILE = 256;
constexpr int LEAF_BLOCKS = TILE * 4 / 64;
constexpr int KEPT_PIECES = TILE * 2 / 16;
// Between the rows of A, or of Bᵀ, in their streams.
constexpr u64 ROW_STRIDE_BLOCKS = 65536 / 64;

DEVICE uint4 quarter(const u32 (&block)[16], int i) {
  return make_uint4(block[4 * i], block[4 * i + 1], block[4 * i + 2], block[4 * i + 3]);
}

DEVICE void set_quarter(u32 (&block)[16], int i, uint4 words) {
  block[4 * i] = words.x, block[4 * i + 1] = words.y, block[4 * i + 2] = words.z, block[4 * i + 3] = words.w;
}

// Stores the low halves of the 16 entries that are block `index` of a leaf.
DEVICE void keep(uint4* kept, u64 tile, u32 leaf, int index, const u32 (&block)[16]) {
  u32 low[8];
  UNROLL for (int i = 0; i < 8; i++) low[i] = __byte_perm(block[2 * i], block[2 * i + 1], 0x5410);
  uint4* piece = kept + (tile * KEPT_PIECES + 2 * index) * TILE + leaf;
  __stcs(piece, make_uint4(low[0], low[1], low[2], low[3]));
  __stcs(piece + TILE, make_uint4(low[4], low[5], low[6], low[7]));
}
