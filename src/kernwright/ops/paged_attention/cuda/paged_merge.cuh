// Merges the pieces of each sequence that was split. `merge_lanes` lanes share an output vector.
#pragma once

#include "dependent_launch.cuh"
#include "memory_bound.cuh"
#include "paged_call.cuh"

namespace paged {

constexpr int kMergeThreads = 256;
constexpr int kMergeLoads = 4;  // Pieces that a lane loads at once.

template <typename Form>
constexpr int kSequenceVectors = Form::kHeads * Form::kSize / kVector;

template <typename Form>
__device__ void add_pieces(WeightedVector& merged, const Results& partial, int first, int end,
                           int stride, int head, int column) {
  float lse[kMergeLoads], top = merged.top;
  uint4 values[kMergeLoads];
#pragma unroll
  for (int i = 0; i < kMergeLoads; ++i) {
    const int64_t row = int64_t{first + i * stride} * Form::kHeads + head;
    lse[i] = -INFINITY, values[i] = {};
    if (first + i * stride < end) {
      lse[i] = __ldcg(partial.lse + row);
      values[i] = __ldcg(reinterpret_cast<uint4*>(partial.values + row * Form::kSize + column));
    }
  }
#pragma unroll
  for (float own : lse) top = fmaxf(top, own);
  merged.raise_to(top);
#pragma unroll
  for (int i = 0; i < kMergeLoads; ++i) {
    const float weight = weight_below(lse[i], top);
    const ops::Floats wide = ops::widen(values[i]);
    merged.weight += weight;
#pragma unroll
    for (int j = 0; j < kVector; ++j) merged.sums[j] += weight * wide.at[j];
  }
}

// Over the lanes that are a multiple of `distance` apart.
__device__ inline void sum_across_lanes(WeightedVector& merged, int distance) {
  float top = merged.top;
  for (int flip = distance; flip < kWarp; flip *= 2)
    top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, flip));
  merged.raise_to(top);
  for (int flip = distance; flip < kWarp; flip *= 2) {
    merged.weight += __shfl_xor_sync(kAllLanes, merged.weight, flip);
#pragma unroll
    for (float& sum : merged.sums) sum += __shfl_xor_sync(kAllLanes, sum, flip);
  }
}

template <typename Form>
__global__ void __launch_bounds__(kMergeThreads) merge_pieces(const DecodeCall call) {
  const int warp_vectors = kWarp / call.merge_lanes, turn = lane_id() / warp_vectors;
  const int warp = blockIdx.x * (kMergeThreads / kWarp) + warp_id();
  const int vector = warp * warp_vectors + lane_id() % warp_vectors;
  const int sequence = vector / kSequenceVectors<Form>;
  const int element = vector % kSequenceVectors<Form> * kVector;
  const int head = element / Form::kSize, column = element % Form::kSize;
  // The inputs are safe to read early: the kernel before this one has already waited for them.
  SequencePieces pieces{};
  if (sequence < call.sequences) pieces = PiecePlan<Form>(call).pieces_of(sequence);
  await_predecessor();
  const bool is_split = pieces.count > 1;
  if (!__any_sync(kAllLanes, is_split)) return;

  WeightedVector merged;
  const int end = is_split ? pieces.first_piece + pieces.count : 0;
  for (int at = pieces.first_piece + turn; at < end; at += kMergeLoads * call.merge_lanes)
    add_pieces<Form>(merged, call.partial, at, end, call.merge_lanes, head, column);
  sum_across_lanes(merged, warp_vectors);
  if (is_split && turn == 0)
    merged.store(call.output, int64_t{sequence} * Form::kHeads + head, Form::kSize, column);
}

}  // namespace paged
