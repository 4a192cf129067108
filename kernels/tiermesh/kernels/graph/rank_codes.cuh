// How PageRank reads the incoming edges. An edge's code is its source's slot, with a mark on the last edge of a row.
#pragma once
#include "runtime/portable.cuh"

constexpr u32 WARP = 32, ALL_LANES = ~0u, THREADS = 1024;
// A lane has 8 neighbouring edges of a tile, which lie so that a warp reads them in two full 16-byte loads.
constexpr u32 RUN = 8, TILE = RUN * WARP;
constexpr u32 ROW_END = 1u << 31;

DEVICE u32 place_of(u32 edge) { return (edge & ~(TILE - 1)) | (edge & 4) * WARP | edge % TILE / RUN * 4 | edge % 4; }
