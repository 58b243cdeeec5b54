// Drawing a token in proportion to its probability, among those whose keys reach a cut.
//
// A draw is a race: each entrant scores its mass over an exponential variate, and the highest score
// wins. Unlike a search in cumulative sums, rounding can never pick a token that has no mass.
#pragma once

#include "token_rows.cuh"

namespace ops {

// SplitMix64: a counter, and a hash of it.
struct RandomStream {
  uint64_t state;

  __device__ uint64_t next() {
    uint64_t bits = state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }

  // The bits of a score, which order like it. Only an entrant with no mass gets 0.
  __device__ int score(float mass) {
    // Small variates decide the races of unlikely tokens, so those keep all their precision.
    const float uniform = (static_cast<float>(static_cast<unsigned>(next())) + 0.5f) * 0x1p-32f;
    return mass > 0 ? bit_cast<int>(mass / -log1pf(-uniform)) | 1 : 0;
  }
};

// The `entrant` of the lane with the highest score, and that score.
__device__ inline int2 warp_winner(int score, int entrant) {
  const int best = __reduce_max_sync(kAllLanes, score);
  const int lane = __ffs(__ballot_sync(kAllLanes, score == best)) - 1;
  return make_int2(best, __shfl_sync(kAllLanes, entrant, lane));
}

// The mass of the keys from `cut` up, in this thread's segment.
template <typename Row>
__device__ inline float mass_from(TokenKey cut, const Row& row, const SegmentSummary& own) {
  float own_mass = 0;
  for (unsigned lanes = lanes_reaching(cut, own); lanes;) {
    int segments[kSegmentsInFlight];
    float masses[kSegmentsInFlight] = {};
    take_segments(lanes, segments);
    row.visit(segments, [&](int n, float value, TokenKey key) {
      if (key >= cut) masses[n] += value;
    });
#pragma unroll
    for (int n = 0; n < kSegmentsInFlight; ++n) {
      const float mass = warp_sum(masses[n]);
      if (segments[n] == segment_of(lane_id())) own_mass = mass;
    }
  }
  return own_mass;
}

// Fills `drawn` with independent draws. `own.sum` is the mass from `cut` up.
template <int kDraws, typename Row>
__device__ inline void draw_tokens(TokenKey (&drawn)[kDraws], TokenKey cut, const Row& row,
                                   const SegmentSummary& own, RandomStream& random) {
  __shared__ TokenKey keys[kDraws];
  Pack<int2, kDraws> winners;
#pragma unroll
  for (int2& winner : winners.at) {
    winner = warp_winner(random.score(own.sum), segment_of(lane_id()));
  }
  winners = exchange_between_warps(winners);

  if (warp_id() < kDraws) {
    int2 winner = winners.at[0];
#pragma unroll
    for (int n = 1; n < kDraws; ++n) winner = n == warp_id() ? winners.at[n] : winner;
    const int segment[] = {warp_winner(winner.x, winner.y).y};
    int best_score = -1;
    TokenKey best = 0;
    row.visit(segment, [&](int, float value, TokenKey key) {
      const int score = random.score(key >= cut ? value : 0);
      if (score > best_score) best_score = score, best = key;
    });
    if (warp_winner(best_score, lane_id()).y == lane_id()) keys[warp_id()] = best;
  }
  __syncthreads();
#pragma unroll
  for (int n = 0; n < kDraws; ++n) drawn[n] = keys[n];
}

}  // namespace ops
