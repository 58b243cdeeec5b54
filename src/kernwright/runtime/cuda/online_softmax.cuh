// Online softmax over tiles of scores, as tensor cores leave them in a warp's registers.
//
// A warp has 16 rows. In lane 4g + t, element i of a tile lies in row g + 8 · (i / 2 % 2) and in
// column 8 · (i / 4) + 2t + i % 2.
//
// Attention kernels learn what their rows are from a `Queries` type, which has:
//   rows                   how many exist; the others are computed, but not stored
//   keys_seen_by(row)      how many of the first keys; never fewer than the row before
//   output_row(row)
//   blind_result()         what a row that sees no key gives
//   store_lse(row, value)  takes the base-2 log-sum-exp
#pragma once

#include <float.h>
#include <math.h>

#include "ptx.cuh"
#include "warp.cuh"

namespace softmax {

constexpr int kWarpRows = 16;

__device__ constexpr int half_of(int element) { return element / 2 % 2; }
__device__ inline int row_of(int half) { return lane_id() / 4 + 8 * half; }

// Maxima are taken of unscaled scores, so the factor must be positive and the sign goes apart.
struct Scale {
  float factor, sign;

  static Scale of(double scale) {
    const float factor = static_cast<float>(fabs(scale) * M_LOG2E);
    return factor < FLT_MIN ? Scale{1, 0} : Scale{factor, scale < 0 ? -1.0f : 1.0f};
  }
};

// Leaves each of a lane's two rows its first `visible` columns, and applies the scale's sign.
template <int kCount>
__device__ inline void mask(float (&scores)[kCount], const int (&visible)[2], float sign) {
  const int own = 2 * (lane_id() % 4), ends[2] = {visible[0] - own, visible[1] - own};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    scores[i] = i / 4 * 8 + i % 2 < ends[half_of(i)] ? scores[i] * sign : -INFINITY;
  }
}

// 16 columns from `values` on, as the left operand of a product.
template <bool kFloat16>
__device__ inline ptx::Fragments pack(const float* values) {
  ptx::Fragments f;
#pragma unroll
  for (int i = 0; i < 4; ++i, values += 2) {
    if constexpr (kFloat16) {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(f.r[i]) : "f"(values[1]), "f"(values[0]));
    } else {
      f.r[i] = ptx::pack(values[0], values[1]);
    }
  }
  return f;
}

template <int kCount>
__device__ inline void scale_rows(float (&values)[kCount], const float (&factors)[2]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] *= factors[half_of(i)];
}

// Of this lane's columns, for each of its rows.
template <int kCount>
__device__ inline float2 maxima(const float (&scores)[kCount]) {
  float most[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
  for (int i = 4; i < kCount; ++i) most[i % 4] = fmaxf(most[i % 4], scores[i]);
  return {fmaxf(most[0], most[1]), fmaxf(most[2], most[3])};
}

// The same, but at least 0, in half the instructions: positive floats are ordered as integers are,
// and Hopper compares three integers at once.
template <int kCount>
__device__ inline float2 upper_bounds(const float (&scores)[kCount]) {
  int most[2] = {0, 0};
#pragma unroll
  for (int i = 0; i < kCount; i += 2) {
    int& row = most[half_of(i)];
    row = max(max(row, __float_as_int(scores[i])), __float_as_int(scores[i + 1]));
  }
  return {__int_as_float(most[0]), __int_as_float(most[1])};
}

// The state of a lane's two rows.
struct RunningRows {
  // A maximum is raised only once a weight would pass 2⁸, so most tiles rescale nothing.
  static constexpr float kSlack = 8;
  // Beyond this, the rounding of a scaled maximum would show in the weights.
  static constexpr float kHuge = 1 << 12;

  float row_max[2], row_sum[2];  // The first is unscaled. The second has only this lane's columns.
  float rescale[2];

  // A finite maximum keeps a row that sees no key free of NaNs.
  __device__ static RunningRows empty() { return {{-FLT_MAX, -FLT_MAX}, {0, 0}}; }

  // Turns scores into weights. Returns whether the earlier results need `rescale`.
  template <bool kFirst, int kCount>
  __device__ bool add(float (&scores)[kCount], float factor) {
    if constexpr (kFirst) *this = empty();
    float shift[2] = {row_max[0] * factor, row_max[1] * factor};
    bool renews = kFirst || outgrown_by(upper_bounds(scores), factor);
    if (renews) {
      const float2 own = maxima(scores);
      renews = kFirst || outgrown_by(own, factor);
      if (renews) raise_max<kFirst>({own.x, own.y}, factor);
      shift[0] = row_max[0] * factor, shift[1] = row_max[1] * factor;
      if (__any_sync(kAllLanes, is_huge(factor))) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) scores[i] -= row_max[half_of(i)];
        shift[0] = shift[1] = 0;
      }
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      scores[i] = ptx::exp2(fmaf(scores[i], factor, -shift[half_of(i)]));
      row_sum[half_of(i)] += scores[i];
    }
    return renews;
  }

  // Normalises the results of the rows from `first_row` on, and stores their log-sum-exp.
  template <int kCount, typename Queries>
  __device__ void finish(float (&results)[kCount], const Queries& queries, int first_row,
                         float factor) const {
    float inverses[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float sum = warp_sum<4>(row_sum[half]);
      inverses[half] = sum == 0 ? queries.blind_result() : ptx::reciprocal(sum);
      if (const int row = first_row + row_of(half); lane_id() % 4 == 0 && row < queries.rows) {
        queries.store_lse(row, row_max[half] * factor + __log2f(sum));
      }
    }
    scale_rows(results, inverses);
  }

 private:
  __device__ bool is_huge(float factor) const {
    return fmaxf(fabsf(row_max[0] * factor), fabsf(row_max[1] * factor)) > kHuge;
  }

  __device__ bool outgrown_by(float2 own, float factor) const {
    const float growth = fmaxf(own.x - row_max[0], own.y - row_max[1]) * factor;
    return __any_sync(kAllLanes, (growth > kSlack) | is_huge(factor));
  }

  template <bool kFirst>
  __device__ void raise_max(const float (&own)[2], float factor) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float most = fmaxf(own[half], row_max[half]);
      most = fmaxf(most, __shfl_xor_sync(kAllLanes, most, 1));
      most = fmaxf(most, __shfl_xor_sync(kAllLanes, most, 2));
      if constexpr (!kFirst) {
        rescale[half] = ptx::exp2((row_max[half] - most) * factor);
        row_sum[half] *= rescale[half];
      }
      row_max[half] = most;
    }
  }
};

}  // namespace softmax
