// Collectives of a group of lanes, and a sort of the keys in its registers.
//
// A warp's groups each have a row, and move in step: all 32 lanes must make every call.
#pragma once

#include "spgemm_block.cuh"

namespace spgemm {

__host__ __device__ constexpr int log2_of(int power) {
  return power > 1 ? 1 + log2_of(power / 2) : 0;
}

// The bits below `count`, which may be 32 or more.
__device__ inline unsigned low_bits(unsigned count) { return __funnelshift_lc(~0u, 0, count); }

// Fibonacci hashing: the leading bits of the result are the best mixed.
__device__ inline unsigned scramble(unsigned key) { return key * 0x9e3779b1u; }

template <int kLanes>
struct Group {
  __device__ static int lane() { return threadIdx.x % kLanes; }
  __device__ static int in_block() { return threadIdx.x / kLanes; }
  __device__ static int in_grid() { return blockIdx.x * (blockDim.x / kLanes) + in_block(); }

  __device__ static unsigned ballot(bool vote) {
    const unsigned votes = __ballot_sync(kAllLanes, vote);
    if constexpr (kLanes == kWarp) return votes;
    return votes >> (lane_id() & -kLanes) & low_bits(kLanes);
  }

  __device__ static int count_before(unsigned votes) { return __popc(votes & low_bits(lane())); }

  __device__ static Scan scan(unsigned value) {
    unsigned through = value;
    if constexpr (kLanes == kWarp) {
      through = warp_inclusive_sum(value);
    } else {
#pragma unroll
      for (int distance = 1; distance < kLanes; distance *= 2) {
        const unsigned earlier = __shfl_up_sync(kAllLanes, through, distance, kLanes);
        if (lane() >= distance) through += earlier;
      }
    }
    return {through - value, __shfl_sync(kAllLanes, through, kLanes - 1, kLanes)};
  }
};

// The largest of the warp's groups, which bounds a loop that they all must run.
__device__ inline int warp_most(int value) { return __reduce_max_sync(kAllLanes, value); }

__device__ inline void order(unsigned& low, unsigned& high) {
  const unsigned least = min(low, high);
  high = max(low, high);
  low = least;
}

// Batcher's odd-even merge sort.
template <int kEach>
__device__ inline void sort_own(unsigned (&keys)[kEach]) {
  constexpr int kLevels = log2_of(kEach);
#pragma unroll
  for (int level = 0; level < kLevels; ++level) {
#pragma unroll
    for (int step = 0; step < kLevels; ++step) {
      const int run = 1 << level, distance = run >> step, skipped = step ? distance : 0;
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        if (step <= level && i >= skipped && !((i - skipped) & distance) &&
            i / (2 * run) == (i + distance) / (2 * run)) {
          order(keys[i], keys[i + distance]);
        }
      }
    }
  }
}

// A bitonic sort. The group's first lane gets the smallest keys.
template <int kLanes, int kEach>
__device__ inline void sort_group(unsigned (&keys)[kEach]) {
  const auto keep = [](bool high, unsigned own, unsigned other) {
    return high ? max(own, other) : min(own, other);
  };
  [[maybe_unused]] constexpr int kUnrolled = kEach <= 4 ? kWarp : 1;
  constexpr int kMerges = log2_of(kLanes), kLevels = log2_of(kEach);
  sort_own(keys);
#pragma unroll kUnrolled
  for (int merge = 0; merge < kMerges; ++merge) {
    const int half = 1 << merge;
    const bool high = lane_id() & half;
#pragma unroll
    for (int i = 0; i < (kEach + 1) / 2; ++i) {
      const int mirror = kEach - 1 - i;
      const unsigned last = __shfl_xor_sync(kAllLanes, keys[mirror], 2 * half - 1);
      if (mirror != i) {
        keys[mirror] = keep(high, keys[mirror], __shfl_xor_sync(kAllLanes, keys[i], 2 * half - 1));
      }
      keys[i] = keep(high, keys[i], last);
    }
#pragma unroll kUnrolled
    for (int step = merge - 1; step >= 0; --step) {
      const int distance = 1 << step;
      const bool upper = lane_id() & distance;
#pragma unroll
      for (unsigned& key : keys) key = keep(upper, key, __shfl_xor_sync(kAllLanes, key, distance));
    }
#pragma unroll
    for (int level = kLevels - 1; level >= 0; --level) {
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        if (!(i >> level & 1)) order(keys[i], keys[i | 1 << level]);
      }
    }
  }
}

}  // namespace spgemm
