// PageRank's shares as a block reads them: the first slots from shared memory, and the rest from L2.
//
// On Hopper, blocks run in pairs and read each other's shared memory, which spares L2. Both hold the slots below
// `common`, the first block those from there to `middle`, and the second those from there to `reach`. Other cards
// hold common slots only.
#pragma once
#include "graph/rank_codes.cuh"

#if __CUDA_ARCH__ == 900
#include "runtime/cluster.cuh"

#define IN_PAIRS __cluster_dims__(2, 1, 1)
constexpr bool PAIRED = true;

DEVICE void meet() { sync_cluster(); }

// The address by which either block of the pair reaches `place` in one of them.
DEVICE u32 in_block(u32 block, const float* place) {
    u32 address = shared_address(place);
    asm volatile("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
    return address;
}

DEVICE float read_if(bool wanted, u32 address, float otherwise) {
    asm("{.reg .pred p; setp.ne.u32 p, %1, 0; @p ld.shared::cluster.f32 %0, [%2];}"
        : "+f"(otherwise)
        : "r"(u32(wanted)), "r"(address));
    return otherwise;
}
#else
#define IN_PAIRS
constexpr bool PAIRED = false;

DEVICE void meet() { __syncthreads(); }
DEVICE u32 in_block(u32, const float*) { return 0; }
DEVICE float read_if(bool, u32, float otherwise) { return otherwise; }
#endif

// Of a block's shared memory, when it has a partner.
constexpr u32 COMMON_SIXTHS = 2;

class HotShares {
public:
    // All threads call this. `slots` is a multiple of 4, and `shares` has at least twice as many.
    __device__ HotShares(const float* shares, float4* room, u32 slots)
        : shares(shares), own(reinterpret_cast<const float*>(room)), middle(slots) {
        common = PAIRED ? slots * COMMON_SIXTHS / 6 / 4 * 4 : slots;
        reach = 2 * slots - common;
        const u32 skipped = blockIdx.x % 2 * (middle - common) / 4;
        for (u32 i = threadIdx.x; i < slots / 4; i += THREADS) {
            room[i] = reinterpret_cast<const float4*>(shares)[i < common / 4 ? i : i + skipped];
        }
        meet();
        first = in_block(0, own);
        second = in_block(1, own) - 4 * (middle - common);
    }

    // One of these two is the slot's share, and the other is 0.
    __device__ float cold(u32 slot) const { return slot < reach ? 0.0f : __ldg(shares + slot); }

    __device__ float hot(u32 slot) const {
        const u32 address = (slot < middle ? first : second) + 4 * slot;
        return read_if(slot - common < reach - common, address, slot < common ? own[slot] : 0.0f);
    }

    // All threads call this, so that a block stays while its partner reads.
    __device__ void leave() const {
        if (PAIRED) meet();
    }

private:
    const float *shares, *own;
    u32 common, middle, reach, first, second;
};
