// For blocks that run as a cluster, and reach each other's shared memory. Hopper only.
#pragma once
#include "runtime/portable.cuh"

DEVICE u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

DEVICE void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
