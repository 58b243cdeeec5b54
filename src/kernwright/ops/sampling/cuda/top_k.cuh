// The k-th largest key of a row, by radix selection within the segments that can hold it.
#pragma once

#include "token_rows.cuh"

namespace ops {

constexpr int kRadixBits = 10;
static_assert(1 << kRadixBits == kRowThreads, "Each thread looks after one bin.");

// The keys from `low` to `high`, of which the `wanted` largest are still to be found.
struct KeyRange {
  TokenKey low, high;
  unsigned wanted;
};

// Narrows `range` to the bin that holds the last wanted key, and tells whether all keys from its
// `low` up are wanted. for_keys(count) calls count(key) for every key that may be in the range.
template <typename ForKeys>
__device__ inline bool narrow_range(KeyRange& range, ForKeys for_keys) {
  __shared__ unsigned counts[kRowThreads];
  __shared__ uint4 boundary;
  const uint64_t width = range.high - range.low;
  const int bits = width >> 32 ? 64 - __clz(unsigned(width >> 32)) : 32 - __clz(unsigned(width));
  const int shift = max(bits - kRadixBits, 0);
  counts[threadIdx.x] = 0;
  __syncthreads();
  for_keys([&](TokenKey key) {
    const uint64_t depth = uint64_t(range.high) - uint64_t(key);
    if (depth <= width) atomicAdd(counts + (depth >> shift), 1u);
  });
  __syncthreads();

  const unsigned count = counts[threadIdx.x], in_warp = warp_inclusive_sum(count);
  const unsigned totals = exchange_between_warps(__shfl_sync(kAllLanes, in_warp, kWarp - 1));
  if (__reduce_add_sync(kAllLanes, totals) <= range.wanted) return true;
  const unsigned earlier = __reduce_add_sync(kAllLanes, lane_id() < warp_id() ? totals : 0);
  const unsigned through = earlier + in_warp;
  if (through - count < range.wanted && range.wanted <= through) {
    boundary = make_uint4(threadIdx.x, through - count, count, 0);
  }
  __syncthreads();
  const auto [bin, before, inside, unused] = boundary;
  range.high -= TokenKey{bin} << shift;
  range.low = max(range.low, range.high - ((TokenKey{1} << shift) - 1));
  range.wanted -= before;
  return inside == range.wanted;
}

// A range that holds the k largest keys. If k segments reach a value, so do k tokens, and that
// leaves little more than k segments to read.
__device__ inline KeyRange top_k_range(const SegmentSummary& own, unsigned k) {
  const int of_warp = __reduce_max_sync(kAllLanes, bit_cast<int>(own.max));
  const int largest = max(__reduce_max_sync(kAllLanes, exchange_between_warps(of_warp)), 1);
  const TokenKey high = highest_key(bit_cast<float>(largest));
  KeyRange maxima{kLeastPositiveKey, high, k};
  narrow_range(maxima, [&](auto count) { count(lowest_key(own.max)); });
  return {maxima.low, high, k};
}

// A key that only the wanted ones reach, or all positive ones if those are fewer.
template <typename Row>
__device__ inline TokenKey top_k_cut(KeyRange range, const Row& row, const SegmentSummary& own) {
  while (!narrow_range(range, [&](auto count) { visit_reaching(range.low, row, own, count); })) {
  }
  return range.low;
}

}  // namespace ops
