// The instructions of sm_90a that hopper.cu needs: barriers, bulk copies, and the warpgroup's int8 product.
#pragma once
#include "runtime/cluster.cuh"

// Lives in shared memory. A phase ends when all arrivals, and all the bytes expected of copies, are in.
struct Barrier {
  u64 state;

  DEVICE void start(u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals));
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  // Only the phase's parity counts, and phase -1 has ended from the start.
  DEVICE void wait(u32 phase) {
    for (u32 ended = 0; !ended;) {
      asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                   : "=r"(ended)
                   : "r"(shared_address(this)), "r"(phase % 2)
                   : "memory");
    }
  }

  DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  DEVICE void arrive_expecting(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }

  // At the same barrier in the cluster's block `rank`.
  DEVICE void arrive_in(u32 rank) {
    asm volatile("{.reg .b32 at; mapa.shared::cluster.u32 at, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [at];}"
                 ::"r"(shared_address(this)), "r"(rank)
                 : "memory");
  }
};

DEVICE void copy_in(void* target, const void* source, u32 bytes, Barrier& done) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(shared_address(target)), "l"(source), "r"(bytes), "r"(shared_address(&done))
               : "memory");
}

// One read, written to the same place in both blocks of a cluster, and counted on each one's barrier.
DEVICE void copy_to_both(void* target, const void* source, u32 bytes, Barrier& done) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], %4;"
      ::"r"(shared_address(target)), "l"(source), "r"(bytes), "r"(shared_address(&done)), "h"((unsigned short)0b11)
      : "memory");
}

// Describes an operand in shared memory that is [pieces along k][rows] of 16 bytes. The fields, in units of
// 16 bytes, are its address, the distance between pieces, and the distance between groups of 8 rows.
DEVICE u64 operand(const uint4* corner, u32 rows) {
  return (shared_address(corner) & 0x3FFFF) / 16 | (u64)rows << 16 | (u64)8 << 32;
}

#define SUMS_4(i) "+r"(sums[i]), "+r"(sums[i + 1]), "+r"(sums[i + 2]), "+r"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_64(i) SUMS_16(i), SUMS_16(i + 16), SUMS_16(i + 32), SUMS_16(i + 48)
#define TEN(n) "%" #n "0,%" #n "1,%" #n "2,%" #n "3,%" #n "4,%" #n "5,%" #n "6,%" #n "7,%" #n "8,%" #n "9,"

// Four warps start a 64 × 256 × 32 product. Lane l of warp w gets, in sums[4j] to sums[4j + 3], columns
// 8j + 2 (l % 4) and the next, of row 16w + l / 4 and then of the row 8 below.
DEVICE void start_product(u32 (&sums)[128], u64 a, u64 b, bool accumulate) {
  asm volatile(
      "{.reg .pred p; setp.ne.u32 p, %130, 0; wgmma.mma_async.sync.aligned.m64n256k32.s32.s8.s8 {"
      TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11)
      "%120,%121,%122,%123,%124,%125,%126,%127}, %128, %129, p;}"
      : SUMS_64(0), SUMS_64(64)
      : "l"(a), "l"(b), "r"((u32)accumulate));
}

DEVICE void open_batch() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Ends this batch of products, and waits for the one before it.
DEVICE void close_batch() {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

DEVICE void finish_products(u32 (&sums)[128]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" : SUMS_64(0), SUMS_64(64)::"memory");
}
