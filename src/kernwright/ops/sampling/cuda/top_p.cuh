// Top-p by rejection: a draw stands if the likelier tokens hold at most p of the mass. Otherwise
// neither it nor any less likely token is in the nucleus, and the next draws leave those out.
#pragma once

#include "token_draws.cuh"

namespace ops {

constexpr int kDrawsPerRound = 4;  // They share one reading of the row.
constexpr int kReadsPerCheck = 2;
constexpr int kMostRounds = 64;  // Only a row that is no distribution could need as many.
constexpr float kWholeMass = 0x1p30f;  // As integers, masses add across a warp in one instruction.

__device__ inline uint2 block_sum(uint2 own) {
  const auto of_warp = [](uint2 pair) {
    return make_uint2(__reduce_add_sync(kAllLanes, pair.x), __reduce_add_sync(kAllLanes, pair.y));
  };
  return of_warp(exchange_between_warps(of_warp(own)));
}

// Finds the first of `drawn` above which lies a mass of at most `limit`, after scaling by `scale`.
// The segments' summaries bound that mass, and segments are read only until the bounds decide.
template <typename Row>
__device__ inline bool find_accepted(TokenKey& accepted, const TokenKey (&drawn)[kDrawsPerRound],
                                     const Row& row, const SegmentSummary& own, float scale,
                                     unsigned limit) {
  const auto scaled = [=](float mass) { return static_cast<unsigned>(mass * scale + 0.5f); };
  float above[kDrawsPerRound] = {};
  unsigned unread = kAllLanes;
#pragma unroll
  for (int first = 0; first < kDrawsPerRound; ++first) {
    accepted = drawn[first];
    for (;;) {
      unsigned lanes = lanes_reaching(accepted, own) & unread;
      const bool is_open = lanes >> lane_id() & 1;
      const float least = is_open && lowest_key(own.max) > accepted ? own.max : 0;
      const float most = is_open ? own.sum : 0;
      const uint2 bounds =
          block_sum(make_uint2(scaled(above[first] + least), scaled(above[first] + most)));
      if (bounds.y <= limit) return true;
      if (bounds.x > limit) break;
#pragma unroll 1
      for (int read = 0; read < kReadsPerCheck && lanes; ++read) {
        int segments[kSegmentsInFlight];
        unread ^= lanes;
        take_segments(lanes, segments);
        unread ^= lanes;
        row.visit(segments, [&](int, float value, TokenKey key) {
#pragma unroll
          for (int n = first; n < kDrawsPerRound; ++n) {
            if (key > drawn[n]) above[n] += value;
          }
        });
      }
    }
  }
  return false;
}

// A draw from the nucleus of the keys from `cut` up, whose mass `own.sum` holds.
template <typename Row>
__device__ inline TokenKey draw_top_p(float p, TokenKey cut, const Row& row, SegmentSummary own,
                                      RandomStream& random) {
  const float scale = kWholeMass / block_sum(own.sum);
  TokenKey drawn[kDrawsPerRound], accepted;
  for (int round = 1;; ++round) {
    draw_tokens(drawn, cut, row, own, random);
    const bool found = find_accepted(accepted, drawn, row, own, scale, p * kWholeMass);
    if (found || round == kMostRounds) return accepted;
#pragma unroll
    for (TokenKey rejected : drawn) cut = max(cut, rejected + 1);
    own.sum = mass_from(cut, row, own);
  }
}

}  // namespace ops
