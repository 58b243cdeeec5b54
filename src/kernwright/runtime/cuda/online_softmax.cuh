// Online softmax over tiles of scores, as tensor cores leave them in a warp's registers.
//
// A warp has 16 rows. In lane 4g + t, element i of a tile lies in row g + 8 · (i / 2 % 2) and in
// column 8 · (i / 4) + 2t + i % 2.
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
    float most[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int i = 4; i < kCount; ++i) most[i % 4] = fmaxf(most[i % 4], scores[i]);
    const float own[2] = {fmaxf(most[0], most[1]), fmaxf(most[2], most[3])};
    const float growth = fmaxf(own[0] - row_max[0], own[1] - row_max[1]) * factor;
    const bool renews = kFirst || __any_sync(kAllLanes, (growth > kSlack) | is_huge(factor));
    float shift[2] = {row_max[0] * factor, row_max[1] * factor};
    if (renews) {
      raise_max<kFirst>(own, factor);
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

  // A row that saw no key gives zeros.
  template <int kCount>
  __device__ void normalize(float (&results)[kCount]) const {
    const float sums[2] = {warp_sum<4>(row_sum[0]), warp_sum<4>(row_sum[1])};
    scale_rows(results, {sums[0] == 0 ? 0 : ptx::reciprocal(sums[0]),
                         sums[1] == 0 ? 0 : ptx::reciprocal(sums[1])});
  }

 private:
  __device__ bool is_huge(float factor) const {
    return fmaxf(fabsf(row_max[0] * factor), fabsf(row_max[1] * factor)) > kHuge;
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
