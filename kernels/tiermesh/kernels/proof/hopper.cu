// A proof's product on Hopper, hashed where it is made, so that C never reaches memory.
// A cluster of two blocks takes one tile after another. Each block has 128 of the tile's leaves, and the two
// share every read of B. In a block, one thread loads, eight warps multiply, and two warps hash the tile before.
// A and Bᵀ are packed as the tensor cores read them: [groups of rows][k / 16][rows] of 16 bytes, with 128 rows in
// a group of A and 256 in one of Bᵀ. So a stage is a plain copy. Bound by the tensor cores, and they by power.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "proof/hopper.cuh"
#include "proof/tile.cuh"

constexpr int HALF = TILE / 2;
constexpr int STAGES = 4, STAGE_PIECES = 4;
constexpr int MULTIPLIERS = 256, HASHERS = 64, THREADS = MULTIPLIERS + HASHERS + 32;
// Tiles are taken down a band of this many rows, so those in progress form a near square, and share reads in L2.
constexpr u32 BAND = 11;

struct Stage {
  uint4 a[STAGE_PIECES][HALF], b[STAGE_PIECES][TILE];
};

struct Shared {
  Stage stages[STAGES];
  uint4 c[TILE / 4][HALF];
  Barrier loaded[STAGES], used[STAGES], c_written, c_hashed;

  // Four entries of a leaf. The exchange of rows keeps the multipliers' 8-byte stores on different banks.
  DEVICE uint4& entries(u32 leaf, u32 piece) { return c[piece][leaf ^ piece % 2 * 4]; }
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

// One block's share of the launch: half of each of `count()` tiles.
struct Share {
  u32 down, across, steps;

  DEVICE u32 rank() const { return blockIdx.x % 2; }
  DEVICE u32 count() const { return (down * across - blockIdx.x / 2 - 1) / (gridDim.x / 2) + 1; }

  // x is the tile's column and y its row.
  DEVICE uint2 place(u32 number) const {
    u32 index = blockIdx.x / 2 + number * (gridDim.x / 2);
    u32 top = index / (BAND * across) * BAND, height = min(BAND, down - top), within = index - top * across;
    return make_uint2(within / height, top + within % height);
  }
};

DEVICE void load(Shared& shared, Share share, const uint4* a, const uint4* b) {
  constexpr u32 PART = STAGE_PIECES * HALF;  // A stage of A, or half of one of B.
  for (u32 number = 0, turn = 0; number < share.count(); number++) {
    uint2 place = share.place(number);
    const uint4* rows = a + (u64)(2 * place.y + share.rank()) * share.steps * PART;
    const uint4* columns = b + ((u64)2 * place.x * share.steps + share.rank()) * PART;
    for (u32 step = 0; step < share.steps; step++, turn++) {
      Stage& stage = shared.stages[turn % STAGES];
      Barrier& loaded = shared.loaded[turn % STAGES];
      shared.used[turn % STAGES].wait(turn / STAGES - 1);
      loaded.arrive_expecting(sizeof(Stage));
      copy_in(stage.a, rows + step * PART, PART * 16, loaded);
      copy_to_both(stage.b[share.rank() * STAGE_PIECES / 2], columns + 2 * step * PART, PART * 16, loaded);
    }
  }
}

DEVICE void multiply(Shared& shared, Share share, u32 warp) {
  const u32 lane = threadIdx.x % 32;
  // Both blocks write to a stage, so each warpgroup tells both.
  auto release = [&](u32 turn) {
    if (threadIdx.x % 128 < 2) shared.used[turn % STAGES].arrive_in(lane);
  };
  u32 sums[128];
  for (u32 number = 0, turn = 0; number < share.count(); number++) {
    for (u32 step = 0; step < share.steps; step++, turn++) {
      const Stage& stage = shared.stages[turn % STAGES];
      shared.loaded[turn % STAGES].wait(turn / STAGES);
      open_batch();
      u64 a = operand(&stage.a[0][warp / 4 * 64], HALF), b = operand(stage.b[0], TILE);
      UNROLL for (int i = 0; i < STAGE_PIECES; i += 2) start_product(sums, a + i * HALF, b + i * TILE, step || i);
      close_batch();
      if (step) release(turn - 1);
    }
    finish_products(sums);
    release(turn - 1);

    shared.c_hashed.wait(number - 1);
    uint2* out = (uint2*)&shared.entries(16 * warp + lane / 4, lane / 2 % 2) + lane % 2;
    UNROLL for (int j = 0; j < 32; j++) {
      out[4 * HALF * j] = make_uint2(sums[4 * j], sums[4 * j + 1]);
      out[4 * HALF * j + 16] = make_uint2(sums[4 * j + 2], sums[4 * j + 3]);
    }
    shared.c_written.arrive();
  }
}

DEVICE void hash_leaves(Shared& shared, Share share, const Hash& key, Hash* hashes, uint4* kept, uint4* entries) {
  for (u32 number = 0; number < share.count(); number++) {
    uint2 place = share.place(number);
    u64 tile = place.y * share.across + place.x;
    shared.c_written.wait(number);
    for (u32 row = threadIdx.x - MULTIPLIERS; row < HALF; row += HASHERS) {
      u32 leaf = share.rank() * HALF + row;
      Hash hash = key;
      for (int index = 0; index < LEAF_BLOCKS; index++) {
        u32 block[16];
        UNROLL for (int i = 0; i < 4; i++) set_quarter(block, i, shared.entries(row, 4 * index + i));
        if (kept) keep(kept, tile, leaf, index, block);
        if (entries) {
          uint4* out = entries + ((tile * TILE + leaf) * LEAF_BLOCKS + index) * 4;
          UNROLL for (int i = 0; i < 4; i++) out[i] = quarter(block, i);
        }
        absorb(hash, block, index, LEAF_BLOCKS);
      }
      hashes[tile * TILE + leaf] = hash;
    }
    shared.c_hashed.arrive();
  }
}

// Grid: two blocks for each cluster, with no more clusters than the `down` × `across` tiles. The outputs are
// indexed by tile, row by row, and then by leaf. `kept` and `entries` may be null.
extern "C" __global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(THREADS, 1)
    multiply_and_hash(Hash key, const uint4* a, const uint4* b, u32 down, u32 across, u32 k, Hash* hashes,
                      uint4* kept, uint4* entries) {
  extern __shared__ __align__(128) u8 memory[];
  Shared& shared = *(Shared*)memory;
  if (threadIdx.x == 0) {
    for (int i = 0; i < STAGES; i++) shared.loaded[i].start(1), shared.used[i].start(2 * MULTIPLIERS / 128);
    shared.c_written.start(MULTIPLIERS);
    shared.c_hashed.start(HASHERS);
  }
  sync_cluster();
  // The shuffle tells the compiler that a warp does not diverge on this.
  const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  const Share share = {down, across, k / (16 * STAGE_PIECES)};
  if (warp < MULTIPLIERS / 32) {
    multiply(shared, share, warp);
  } else if (warp < (MULTIPLIERS + HASHERS) / 32) {
    hash_leaves(shared, share, key, hashes, kept, entries);
  } else if (threadIdx.x % 32 == 0) {
    load(shared, share, a, b);
  }
  // A block must outlive the other's arrivals at its barriers.
  __syncwarp();
  sync_cluster();
}

// Grid: x over a row's 64-byte blocks, y over groups of rows. A block has a thread for each row of its group.
extern "C" __global__ void expand_packed(Hash key, u64 first_row, uint4* out) {
  u32 block[16];
  stream_block(key, (first_row + blockIdx.y * blockDim.x + threadIdx.x) * ROW_STRIDE_BLOCKS + blockIdx.x, block);
  out += ((u64)blockIdx.y * gridDim.x + blockIdx.x) * 4 * blockDim.x + threadIdx.x;
  UNROLL for (int i = 0; i < 4; i++) out[i * blockDim.x] = quarter(block, i);
}
#endif
