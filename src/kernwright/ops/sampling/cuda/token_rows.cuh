// A row of probabilities as one block sees it: up to 1,024 segments, one for each thread.
#pragma once

#include "launch.cuh"
#include "memory_access.cuh"
#include "warp.cuh"

namespace ops {

constexpr int kRowThreads = kMaxBlockThreads;
constexpr int kLaneTokens = 4;
constexpr int kWarpTokens = kWarp * kLaneTokens;
constexpr int kSegmentsInFlight = 4;
using LaneTokens = Pack<float, kLaneTokens>;

// A probability's bits above its token's inverted index. Keys order like probabilities, and no two
// are equal, so a cut through a tie keeps exactly as many tokens as it should.
using TokenKey = int64_t;
constexpr TokenKey kLeastPositiveKey = TokenKey{1} << 32;

__device__ inline TokenKey lowest_key(float probability) {
  return static_cast<TokenKey>(uint64_t{bit_cast<unsigned>(probability)} << 32);
}
__device__ inline TokenKey highest_key(float probability) {
  return lowest_key(probability) | UINT32_MAX;
}

__device__ inline float probability_of(TokenKey key) {
  return bit_cast<float>(static_cast<int>(key >> 32));
}

struct alignas(8) SegmentSummary {
  float max, sum;
};

struct RowShape {
  int tokens, segment_tokens, segments;
  int index_shift;  // Indices take the top of their word, where radix selection reaches them first.

  explicit RowShape(int count) : tokens(count), index_shift(0) {
    segment_tokens = ceil_div(count, kRowThreads * kWarpTokens) * kWarpTokens;
    segments = ceil_div(count, segment_tokens);
    while (int64_t{segments} * segment_tokens << index_shift <= INT32_MAX) ++index_shift;
  }
};

// kAligned: the row starts on 16 bytes, and its length is a multiple of kLaneTokens.
template <bool kAligned>
struct TokenRow {
  const float* probs;
  RowShape shape;

  __device__ TokenKey key(float probability, int token) const {
    return lowest_key(probability) | ~(static_cast<unsigned>(token) << shape.index_shift);
  }

  __device__ int token(TokenKey key) const {
    const unsigned index = ~static_cast<unsigned>(key) >> shape.index_shift;
    return min(static_cast<int>(index), shape.tokens - 1);
  }

  // Tokens past the row's end have probability 0.
  __device__ LaneTokens load(int first) const {
    LaneTokens values{};
    if constexpr (kAligned) {
      if (first < shape.tokens) values = load_cached<LaneTokens>(probs + first);
    } else {
#pragma unroll
      for (int i = 0; i < kLaneTokens; ++i) {
        if (first + i < shape.tokens) values.at[i] = probs[first + i];
      }
    }
    return values;
  }

  // A warp calls visit(n, probability, key) for the tokens of each segments[n].
  template <int kCount, typename Visit>
  __device__ void visit(const int (&segments)[kCount], Visit visit) const {
    for (int at = lane_id() * kLaneTokens; at < shape.segment_tokens; at += kWarpTokens) {
      LaneTokens values[kCount];
#pragma unroll
      for (int n = 0; n < kCount; ++n) values[n] = load(segments[n] * shape.segment_tokens + at);
#pragma unroll
      for (int n = 0; n < kCount; ++n) {
        if (segments[n] >= shape.segments) continue;
#pragma unroll
        for (int i = 0; i < kLaneTokens; ++i) {
          const float value = values[n].at[i];
          visit(n, value, key(value, segments[n] * shape.segment_tokens + at + i));
        }
      }
    }
  }
};

// Neighbouring segments go to different warps, since likely tokens crowd a vocabulary's start.
__device__ inline int segment_of(int lane) { return lane * kWarp + warp_id(); }

// The segments of the first few of `lanes`, which lose them. Any more lie past the row's end.
__device__ inline void take_segments(unsigned& lanes, int (&segments)[kSegmentsInFlight]) {
#pragma unroll
  for (int& segment : segments) {
    segment = segment_of(lanes ? __ffs(lanes) - 1 : kWarp);
    lanes &= lanes - 1;
  }
}

// The lanes whose segments may hold a key from `least` up.
__device__ inline unsigned lanes_reaching(TokenKey least, const SegmentSummary& own) {
  return __ballot_sync(kAllLanes, highest_key(own.max) >= least);
}

// Calls visit(key) for at least all keys from `least` up.
template <typename Row, typename Visit>
__device__ inline void visit_reaching(TokenKey least, const Row& row, const SegmentSummary& own,
                                      Visit visit) {
  for (unsigned lanes = lanes_reaching(least, own); lanes;) {
    int segments[kSegmentsInFlight];
    take_segments(lanes, segments);
    row.visit(segments, [&](int, float, TokenKey key) { visit(key); });
  }
}

// Lane w gets the value of warp w. The whole block calls it.
template <typename T>
__device__ inline T exchange_between_warps(const T& of_warp) {
  __shared__ T values[kRowThreads / kWarp];
  __syncthreads();
  if (lane_id() == 0) values[warp_id()] = of_warp;
  __syncthreads();
  return values[lane_id()];
}

__device__ inline float block_sum(float own) {
  return warp_sum(exchange_between_warps(warp_sum(own)));
}

}  // namespace ops
