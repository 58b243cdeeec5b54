// The arguments of a paged decode call, and how its sequences are split into pieces (split-KV).
//
// `Form` comes from the entry file. It gives the sizes, and each argument's slot or kAbsent:
//   kQ, kQRope      [sequences, kHeads, kSize or kRopeSize]
//   kK, kV, kKRope  [pages, kPageSize, kKeyHeads, kSize or kRopeSize]. In MLA the keys are the
//                   values too, and there is no kV.
//   kPages          the pages of all sequences, divided by kKeyOffsets; or else kTopK for each
//                   sequence, with -1 for none
//   kLastLengths    the keys in each sequence's last page
#pragma once

#include <cfloat>

#include "launch.cuh"
#include "ptx.cuh"
#include "warp.cuh"

namespace paged {

using ptx::bf16;

constexpr int kVector = 8;  // bf16 values in 16 bytes.
constexpr int kTileKeys = 16;
// The maximum of no scores. It is finite, so that -inf less it is -inf and not NaN.
constexpr float kLowest = -FLT_MAX;

// Attention over some keys: normalised values, and the log-sum-exp of the scores.
struct Results {
  bf16* values;
  float* lse;
  float lse_unit = 1.0f;  // Turns base 2 into the base that is stored.
};

struct DecodeCall {
  const bf16 *q, *q_rope, *k, *v, *k_rope;
  const int *offsets, *pages, *last_lengths;
  Results output, partial;  // By sequence and by piece; then by head.
  float scale;              // Includes log₂ e.
  int sequences, page_count;
  int splits, least_keys;  // All keys are cut into `splits`, unless that leaves too few in each.
  int merge_ways;
};

// Slots count the keys of all sequences' pages, used or not, from the start of the page table.
struct SequencePieces {
  int first_slot, keys, first_piece, count;
};

// Sequence s owns the piece numbers from s + first_slot / piece_keys on. That leaves it enough of
// them with no prefix sum, and at most one unused.
template <typename Form>
struct PiecePlan {
  const DecodeCall& call;
  int piece_keys;

  __device__ explicit PiecePlan(const DecodeCall& call) : call(call) {
    const unsigned even = ceil_div<unsigned>(first_slot(call.sequences), call.splits);
    piece_keys = max(call.least_keys, int(ceil_div<unsigned>(even, kTileKeys) * kTileKeys));
  }

  __device__ int first_slot(int sequence) const {
    if constexpr (Form::kKeyOffsets == kAbsent) return sequence * Form::kTopK;
    return call.offsets[sequence] * Form::kPageSize;
  }

  __device__ SequencePieces pieces_of(int sequence) const {
    const int first = first_slot(sequence);
    int keys = max(first_slot(sequence + 1) - first, 0);
    if constexpr (Form::kLastLengths != kAbsent) {
      keys = max(keys - Form::kPageSize + min(call.last_lengths[sequence], Form::kPageSize), 0);
    }
    return {first, keys, sequence + first / piece_keys, max(ceil_div<int>(keys, piece_keys), 1)};
  }

  // A search by the whole block, which takes one round for up to kThreads sequences.
  template <int kThreads>
  __device__ int owner_of(int piece) const {
    int low = 0;
    for (int count = call.sequences; count > 1;) {
      const int stride = ceil_div<int>(count, kThreads), ahead = int(threadIdx.x) * stride;
      const int sequence = low + min(ahead, count - 1);
      const bool begun = first_slot(sequence) < int64_t{piece - sequence + 1} * piece_keys;
      const int skipped = max(__syncthreads_count(begun && ahead < count) - 1, 0) * stride;
      low += skipped, count = min(stride, count - skipped);
    }
    return __shfl_sync(kAllLanes, low, 0);  // As in uniform_warp_id.
  }
};

// A weighted sum of eight values, relative to the weight 2^top.
struct WeightedVector {
  float top = kLowest, weight = 0.0f, sums[kVector] = {};

  __device__ void raise_to(float new_top) {
    const float rescale = ptx::exp2(top - new_top);
    top = new_top, weight *= rescale;
#pragma unroll
    for (float& sum : sums) sum *= rescale;
  }

  // Adds another such sum, whose top is no higher.
  __device__ void add(float other_top, float other_weight, const float* other_sums) {
    const float rescale = ptx::exp2(other_top - top);
    weight += rescale * other_weight;
#pragma unroll
    for (int i = 0; i < kVector; ++i) sums[i] += rescale * other_sums[i];
  }

  // With no key, that is zeros and -inf.
  __device__ void store(const Results& to, int64_t row, int size, int column) const {
    const float inverse = weight == 0.0f ? 0.0f : ptx::reciprocal(weight);
    const auto pair = [&](int i) { return ptx::pack(sums[i] * inverse, sums[i + 1] * inverse); };
    const uint4 packed = {pair(0), pair(2), pair(4), pair(6)};
    __stcg(reinterpret_cast<uint4*>(to.values + row * size + column), packed);
    if (column == 0) to.lse[row] = (top + log2f(weight)) * to.lse_unit;
  }
};

}  // namespace paged
