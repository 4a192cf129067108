// The hashing around a proof's product: expanding A and B, committing to C, and re-reading what was kept.
// One block takes one tile of C, and one thread one leaf. A panel of C is column-major, so its reads are
// coalesced with no staging. All are bound by the integer ALU, which does BLAKE3's xors and rotations.
#include "proof/tile.cuh"

constexpr int TILE_NODES = 2 * TILE - 1;

struct TreeKeys {
  Hash leaf, node;
};

// Grid: x over rows, y over a row's 64-byte blocks. `out` is row-major with `row_blocks` blocks a row.
extern "C" __global__ void expand(Hash key, u64 first_row, u32 row_blocks, uint4* out) {
  u32 block = blockIdx.y * blockDim.x + threadIdx.x;
  if (block >= row_blocks) return;
  u32 w[16];
  stream_block(key, (first_row + blockIdx.x) * ROW_STRIDE_BLOCKS + block, w);
  out += ((u64)blockIdx.x * row_blocks + block) * 4;
  UNROLL for (int i = 0; i < 4; i++) out[i] = quarter(w, i);
}

// Folds each thread's leaf hash into the tile's root. With `all_nodes`, also writes out the whole subtree,
// level after level.
__device__ void fold_tile(Hash hash, const Hash& key, Hash* root, Hash* all_nodes) {
  // Word-major, and the halves take turns, so one barrier a level is enough.
  __shared__ u32 levels[2][8][TILE];
  int half = 0;
  for (int width = TILE; width >= 1; width /= 2, half ^= 1) {
    if (threadIdx.x < width) {
      if (width < TILE) {
        Hash left, right;
        UNROLL for (int i = 0; i < 8; i++) {
          left.words[i] = levels[half ^ 1][i][2 * threadIdx.x];
          right.words[i] = levels[half ^ 1][i][2 * threadIdx.x + 1];
        }
        hash = hash_pair(key, left, right);
      }
      UNROLL for (int i = 0; i < 8; i++) levels[half][i][threadIdx.x] = hash.words[i];
      if (all_nodes) all_nodes[TILE_NODES + 1 - 2 * width + threadIdx.x] = hash;
    }
    __syncthreads();
  }
  if (root && threadIdx.x == 0) *root = hash;
}

// Grid: the panel's tiles, x down and y across. `first_tile` is the number of its corner tile within C.
// `roots` and `kept` are indexed by tile number. Any of the three outputs may be null.
extern "C" __global__ void __launch_bounds__(TILE)
    commit_tiles(TreeKeys keys, const u32* __restrict__ panel, u32 panel_rows, u64 first_tile, u32 tiles_across,
                 Hash* roots, uint4* __restrict__ kept, Hash* all_nodes) {
  u64 tile = first_tile + (u64)blockIdx.x * tiles_across + blockIdx.y;
  panel += (u64)blockIdx.y * TILE * panel_rows + blockIdx.x * TILE + threadIdx.x;
  Hash hash = keys.leaf;
  for (int index = 0; index < LEAF_BLOCKS; index++) {
    u32 block[16];
    UNROLL for (int i = 0; i < 16; i++) block[i] = panel[(u64)(16 * index + i) * panel_rows];
    if (kept) keep(kept, tile, threadIdx.x, index, block);
    absorb(hash, block, index, LEAF_BLOCKS);
  }
  fold_tile(hash, keys.node, roots ? roots + tile : nullptr, all_nodes);
}

// Grid: x over tiles whose leaves are hashed already. Either output may be null.
extern "C" __global__ void __launch_bounds__(TILE)
    fold_tiles(Hash key, const Hash* __restrict__ leaves, Hash* roots, Hash* all_nodes) {
  fold_tile(leaves[blockIdx.x * TILE + threadIdx.x], key, roots ? roots + blockIdx.x : nullptr, all_nodes);
}

// Grid: x over tiles, from `first_tile`. Either output may be null.
extern "C" __global__ void __launch_bounds__(TILE)
    hold_tiles(TreeKeys keys, const uint4* __restrict__ kept, u64 first_tile, Hash* roots, Hash* all_nodes) {
  u64 tile = first_tile + blockIdx.x;
  kept += tile * KEPT_PIECES * TILE + threadIdx.x;
  Hash hash = keys.leaf;
  for (int index = 0; index < 8; index++) {
    u32 block[16];
    UNROLL for (int i = 0; i < 4; i++) set_quarter(block, i, kept[(4 * index + i) * TILE]);
    absorb(hash, block, index, 8);
  }
  fold_tile(hash, keys.node, roots ? roots + tile : nullptr, all_nodes);
}

// Writes the level that follows the `count` nodes at `level`. An odd last node moves up unchanged.
extern "C" __global__ void tree_level(Hash key, Hash* level, u64 count) {
  u64 parent = (u64)blockIdx.x * blockDim.x + threadIdx.x;
  if (2 * parent >= count) return;
  Hash left = level[2 * parent];
  level[count + parent] = 2 * parent + 1 < count ? hash_pair(key, left, level[2 * parent + 1]) : left;
}
