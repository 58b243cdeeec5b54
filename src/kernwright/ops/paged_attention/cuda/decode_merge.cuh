// Merges the pieces of each sequence that was split.
//
// `merge_ways` threads share an output vector, and take its pieces in turn. Neighbouring threads
// take neighbouring vectors, so that they read whole cache lines.
#pragma once

#include "decode_call.cuh"
#include "dependent_launch.cuh"
#include "memory_bound.cuh"

namespace paged {

constexpr int kMergeThreads = 256, kMaxMergeWays = 32;
constexpr int kMergeLoads = 4;  // Pieces that a thread loads at once.

template <typename Form>
constexpr int kSequenceVectors = Form::kHeads * Form::kSize / kVector;

template <typename Form>
__device__ void add_pieces(WeightedVector& merged, const Results& partial, int first, int end,
                           int stride, int head, int column) {
  float lse[kMergeLoads], top = merged.top;
  uint4 values[kMergeLoads];
#pragma unroll
  for (int i = 0; i < kMergeLoads; ++i) {
    const int64_t row = int64_t{min(first + i * stride, end - 1)} * Form::kHeads + head;
    lse[i] = __ldcg(partial.lse + row);
    values[i] = __ldcg(reinterpret_cast<uint4*>(partial.values + row * Form::kSize + column));
  }
#pragma unroll
  for (float own : lse) top = fmaxf(top, own);
  merged.raise_to(top);
#pragma unroll
  for (int i = 0; i < kMergeLoads; ++i)
    merged.add(first + i * stride < end ? lse[i] : -INFINITY, 1.0f, ops::widen(values[i]).at);
}

// The first `vectors` threads get the sums over the threads that are a multiple of that apart.
__device__ inline void sum_across_ways(WeightedVector& merged, int vectors) {
  auto& all = ptx::dynamic_shared<WeightedVector[kMergeThreads]>();
#pragma unroll 1
  for (int half = kMergeThreads / 2; half >= vectors; half /= 2) {
    if (threadIdx.x >= half && threadIdx.x < 2 * half) all[threadIdx.x] = merged;
    __syncthreads();
    if (threadIdx.x < half) {
      const WeightedVector& other = all[threadIdx.x + half];
      merged.raise_to(fmaxf(merged.top, other.top));
      merged.add(other.top, other.weight, other.sums);
    }
  }
}

template <typename Form>
__global__ void __launch_bounds__(kMergeThreads) merge_pieces(const DecodeCall call) {
  const int vectors = kMergeThreads / call.merge_ways, way = threadIdx.x / vectors;
  const int vector = blockIdx.x * vectors + threadIdx.x % vectors;
  const int sequence = vector / kSequenceVectors<Form>;
  const int element = vector % kSequenceVectors<Form> * kVector;
  const int head = element / Form::kSize, column = element % Form::kSize;
  // The inputs are safe to read early: the kernel before this one has already waited for them.
  SequencePieces pieces{};
  if (sequence < call.sequences) pieces = PiecePlan<Form>(call).pieces_of(sequence);
  const bool is_split = pieces.count > 1, has_work = __syncthreads_or(is_split);
  await_predecessor();
  if (!has_work) return;

  WeightedVector merged;
  const int end = is_split ? pieces.first_piece + pieces.count : 0;
#pragma unroll 1
  for (int at = pieces.first_piece + way; at < end; at += kMergeLoads * call.merge_ways)
    add_pieces<Form>(merged, call.partial, at, end, call.merge_ways, head, column);
  sum_across_ways(merged, vectors);
  if (is_split && way == 0)
    merged.store(call.output, int64_t{sequence} * Form::kHeads + head, Form::kSize, column);
}

}  // namespace paged
