// What a segment does to any state: S becomes S · transition + injection.
//
// The recurrence is linear in S, so the transition is the state that the segment makes of the
// identity with values of zero, and the injection the one that it makes of zero. Nothing here
// depends on how fast the gates decay.
#pragma once

#include "gdn_state.cuh"

namespace gdn {

constexpr int kHalfSteps = kSteps / 2;

// What a block adds to its half of the state, in the order of the registers that hold it. Each
// lane's values are float16 times a scale, which rounds eight times finer than the products do.
struct Injection {
  uint4 values[kSliceBands][kSteps][kWarp];
  float scales[kSliceBands][kWarp];
  // Where little changes, the transition is close to the identity, and rounding its diagonal would
  // round the whole state at every cut. So that stays float32, in Block::scale_columns's order.
  float4 diagonal[kSteps][4];
};

// Its parts are copied into stages just as they lie here.
struct SegmentSummary {
  TokenTile transition[2];  // With zeros on the diagonal.
  Injection injection[2];
};
constexpr int kSummaryParts = 3;  // That a block needs: its injection, then the transition.

// What the first pass leaves at a cut, for one head.
union Cut {
  float4 state[kBands][2 * kSteps][kWarp];  // After a first segment.
  SegmentSummary summary;                   // Of any other.
};

struct SummaryPart {
  const void* data;
  int bytes;

  __device__ SummaryPart(const SegmentSummary& summary, int part, int half) {
    if (part == 0) {
      data = &summary.injection[half], bytes = sizeof(Injection);
    } else {
      data = &summary.transition[part - 1], bytes = sizeof(TokenTile);
    }
  }
};

// Whether a lane holds any of the diagonal: two elements, in row lane / 4 and 8 below that.
__device__ inline bool on_diagonal(unsigned lane) { return lane / 8 == lane % 4; }

// Sets a band's part of the diagonal, and returns what this lane's was.
__device__ inline float2 replace_diagonal(Block (&blocks)[kSteps], float value, int band,
                                          unsigned lane) {
  const int own = on_diagonal(lane) ? 2 * band + int(lane) / 4 % 2 : -1;
  float2 old = {};
#pragma unroll
  for (int i = 0; i < 2 * kSteps; ++i) {
    float &upper = blocks[i / 2].tile[0][i % 2], &lower = blocks[i / 2].tile[1][2 + i % 2];
    // A condition would become an index, and move the band from registers to memory.
    const float hit = i == own;
    old = {old.x + hit * upper, old.y + hit * lower};
    upper += hit * (value - upper);
    lower += hit * (value - lower);
  }
  return old;
}

// Goes through `spare`, which is free for this band's half of the rows: a lane's own four bytes at
// a time would take eight times the requests.
__device__ inline void store_transition(Block (&blocks)[kSteps], SegmentSummary& summary, int band,
                                        TokenTile& spare, unsigned lane) {
  const float2 own = replace_diagonal(blocks, 0.0f, band, lane);
  for (Injection& injection : summary.injection) {
    float* diagonal = reinterpret_cast<float*>(&injection.diagonal[band][lane % 4]) + lane / 4 % 2;
    if (on_diagonal(lane)) diagonal[0] = own.x, diagonal[2] = own.y;
  }
  const int first_row = band % kSliceBands * kBandRows;
#pragma unroll
  for (int i = 0; i < 4 * kSteps; ++i) {
    const bf16* at = spare.at(i % 2 * 8, i / 2 * 8, first_row + lane / 4, 0) + lane % 4 * 2;
    *reinterpret_cast<uint32_t*>(const_cast<bf16*>(at)) = blocks[i / 4].pair(i / 2 % 2, i % 2);
  }
  __syncwarp();
  const int own_vector = first_row * tiles::kPanel + lane * kVector;
  const bf16* from = spare.values + own_vector;
  bf16* to = summary.transition[band / kSliceBands].values + own_vector;
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
    const int at = TokenTile::offset(0, i / 4 * tiles::kPanel) + i % 4 * kWarp * kVector;
    *reinterpret_cast<uint4*>(to + at) = *reinterpret_cast<const uint4*>(from + at);
  }
}

__device__ inline void store_injection(const Block (&blocks)[kSteps], SegmentSummary& summary,
                                       int band, unsigned lane) {
  constexpr float kLeastScale = 1e-30f;
  float scales[2] = {kLeastScale, kLeastScale};
#pragma unroll
  for (int i = 0; i < 8 * kSteps; ++i) {
    scales[i % 2] = fmaxf(scales[i % 2], fabsf(blocks[i / 8].tile[i / 4 % 2][i % 4]));
  }
  const float scale = fmaxf(scales[0], scales[1]), inverse = ptx::reciprocal(scale);
  Injection& injection = summary.injection[band / kSliceBands];
  injection.scales[band % kSliceBands][lane] = scale;
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const auto pair = [&](int i) {
      const float* own = &blocks[step].tile[i / 2][i % 2 * 2];
      return ptx::pack_float16(own[0] * inverse, own[1] * inverse);
    };
    injection.values[band % kSliceBands][step][lane] = {pair(0), pair(1), pair(2), pair(3)};
  }
}

__device__ inline void store_state(const Block (&blocks)[kSteps], Cut& cut, int band,
                                   unsigned lane) {
#pragma unroll
  for (int i = 0; i < 2 * kSteps; ++i) {
    const float* own = blocks[i / 2].tile[i % 2];
    cut.state[band][i][lane] = {own[0], own[1], own[2], own[3]};
  }
}

__device__ inline void load_state(Block (&blocks)[kSteps], const Cut& cut, int band,
                                  unsigned lane) {
#pragma unroll
  for (int i = 0; i < 2 * kSteps; ++i) {
    const float4 four = __ldcg(&cut.state[band][i][lane]);
    float* own = blocks[i / 2].tile[i % 2];
    own[0] = four.x, own[1] = four.y, own[2] = four.z, own[3] = four.w;
  }
}

// Takes a band through a segment. `stages` yields the summary's parts in turn.
template <typename Mma, typename Stages>
__device__ inline void apply_summary(const Mma& mma, Block (&blocks)[kSteps], int consumer,
                                     Stages& stages) {
  const Injection& injection = reinterpret_cast<const Injection&>(stages.acquire());
  Fragments state[2][kHalfSteps];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    state[step / kHalfSteps][step % kHalfSteps] = blocks[step].as_left();
    blocks[step].scale_columns(injection.diagonal[step][mma.lane % 4]);
  }
  const float scale = injection.scales[consumer][mma.lane];
  uint4 stored[kSteps];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    stored[step] = injection.values[consumer][step][mma.lane];
  }
  stages.release();
  const Stage &upper = stages.acquire(), &lower = stages.acquire(1);
  mma.add_rows(blocks, state[0], upper.tokens);
  mma.add_rows(blocks, state[1], lower.tokens);
  float2 added[kSteps][4];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const uint32_t pairs[] = {stored[step].x, stored[step].y, stored[step].z, stored[step].w};
#pragma unroll
    for (int i = 0; i < 4; ++i) added[step][i] = ptx::unpack_float16(pairs[i]);
  }
  keep_order();
  mma.template finish<0>(blocks);
  stages.release();
  stages.release();
#pragma unroll
  for (int i = 0; i < 4 * kSteps; ++i) {
    float* own = &blocks[i / 4].tile[i / 2 % 2][i % 2 * 2];
    own[0] += scale * added[i / 4][i % 4].x;
    own[1] += scale * added[i / 4][i % 4].y;
  }
}

}  // namespace gdn
