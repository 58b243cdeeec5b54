// The producer warp of the chunked gated delta rule: the state-independent terms of 32 tokens.
//
// With G the running sum of log α within the chunk, and D[i][j] = exp(G[i] − G[j]):
//   M = the strictly lower part of D ⊙ K Kᵀ        T = (I + diag(β) M)⁻¹ diag(β)
//   P = the lower part of scale (D ⊙ Q Kᵀ)
// Only differences ≤ 0 are exponentiated, so no decay is too strong. Normalising q and k scales
// rows and columns of these, so the tokens themselves are never rewritten or rounded again.
#pragma once

#include "gdn_schedule.cuh"
#include "mma_tiles.cuh"

namespace gdn {

using ptx::Fragments;
using tiles::Block;
using tiles::kVector;

constexpr int kHalf = kChunk / 2;
constexpr int kSteps = kDim / 16;
constexpr float kMinLog2Decay = -160.0f;  // 2^this is zero, and sums of it keep their precision.

// A lower triangle's three blocks, by the halves of the chunk that their rows and columns are in.
constexpr int kBlocks = 3, kCorner = 1;
__device__ constexpr int row_half(int block) { return block > 0; }
__device__ constexpr int column_half(int block) { return block > 1; }

struct alignas(16) Operand {
  Fragments fragments;
};

// A factor for each token, in the order of Block::scale_columns.
struct TokenFactors {
  float4 of_half[2][4];

  __device__ void set(unsigned token, float factor) {
    reinterpret_cast<float*>(
        &of_half[token / kHalf][token % 8 / 2])[token / 8 % 2 * 2 + token % 2] = factor;
  }
};

// A chunk's keys, and below them its queries, so that one product takes in both.
using TokenTile = tiles::Tile<2, 2 * kChunk>;

struct Stage {
  TokenTile tokens;  // Without outputs, whole rows of values take the queries' place.
  tiles::Tile<1> v;
  tiles::Square solve[2];  // The diagonal blocks of Tᵀ.
  Operand solve_corner[kWarp];
  union {
    float lower[2][kHalf][kHalf + 4];  // The diagonal blocks of (diag(β) M)ᵀ, until inverted.
    Operand scores[kBlocks][kWarp];    // Pᵀ
  };
  TokenFactors recall;  // e^G, times the key's scale
  TokenFactors read;    // e^G, times the query's scale
  TokenFactors write;   // e^(G[last] − G), times the key's scale
  float decay;          // e^G[last]
};

// Forward substitution in float32 for both diagonal blocks, a column to each lane. Inverting by
// repeated squaring on the tensor cores is faster, but diverges when keys are nearly parallel.
__device__ inline void invert_diagonal(Stage& stage, float beta, unsigned lane) {
  float column[kHalf];
#pragma unroll
  for (int i = 0; i < kHalf; ++i) column[i] = i == lane % kHalf ? beta : 0.0f;
#pragma unroll
  for (int j = 0; j < kHalf - 1; ++j) {
#pragma unroll
    for (int first = (j + 1) / 4 * 4; first < kHalf; first += 4) {
      const float4 four = *reinterpret_cast<const float4*>(&stage.lower[lane / kHalf][j][first]);
      const float l[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (first + i > j) column[first + i] -= l[i] * column[j];
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kHalf; i += kVector) {
    *reinterpret_cast<uint4*>(&stage.solve[lane / kHalf].values[lane % kHalf][i]) = {
        ptx::pack(column[i], column[i + 1]), ptx::pack(column[i + 2], column[i + 3]),
        ptx::pack(column[i + 4], column[i + 5]), ptx::pack(column[i + 6], column[i + 7])};
  }
}

// T₂₁ = T₂₂ (−M₂₁) T₁₁
__device__ inline void join_halves(Stage& stage, const Block& minus_corner, unsigned lane) {
  Block inner, corner;
  inner.add_product(ptx::load_matrices(tiles::down_first(stage.solve[0], 0, 0, lane)),
                    minus_corner.as_right_transposed());
  corner.add_product(ptx::load_transposed(tiles::across_first(stage.solve[1], 0, 0, lane)),
                     inner.as_right_transposed());
  stage.solve_corner[lane] = {corner.as_right_transposed()};
}

// K Kᵀ and Q Kᵀ, and the scale of each lane's key and query.
template <bool Normalize, bool Outputs>
struct DotProducts {
  Block kk[kBlocks], qk[kBlocks];
  float key_scale = 1.0f, query_scale = 1.0f;

  __device__ DotProducts(const Stage& stage, unsigned lane) {
    // A right operand has a left one's registers in another order. Loading is shorter than moving.
    const auto left = [&](int row, int step) {
      return ptx::load_matrices(tiles::down_first(stage.tokens, row, step * 16, lane));
    };
    const auto right = [&](int row, int step) {
      return ptx::load_matrices(tiles::across_first(stage.tokens, row, step * 16, lane));
    };
    Block qq[2];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      Fragments k[2], q[2], columns[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        k[half] = left(half * kHalf, step);
        columns[half] = right(half * kHalf, step);
        if constexpr (Outputs) q[half] = left(kChunk + half * kHalf, step);
        if constexpr (Outputs && Normalize) {
          qq[half].add_product(q[half], right(kChunk + half * kHalf, step));
        }
      }
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        const Fragments& keys = columns[column_half(block)];
        kk[block].add_product(k[row_half(block)], keys);
        if constexpr (Outputs) qk[block].add_product(q[row_half(block)], keys);
      }
    }
    if constexpr (Normalize) {
      key_scale = inverse_norm(kk[0], kk[2], lane);
      if constexpr (Outputs) query_scale = inverse_norm(qq[0], qq[1], lane);
    }
  }

  __device__ static float inverse_norm(const Block& first, const Block& second, unsigned lane) {
    const float early = first.diagonal(lane), late = second.diagonal(lane);
    return rsqrtf((lane < kHalf ? early : late) + kNormEpsilon);
  }
};

// Calls await_tokens() when it has done all that needs only the gates.
template <bool Normalize, bool Outputs, typename Await>
__device__ inline void prepare_chunk(Stage& stage, Gates gates, float scale, unsigned lane,
                                     Await await_tokens) {
  const auto of = [](float value, int token) { return __shfl_sync(kAllLanes, value, token); };
  const float sum = warp_inclusive_sum(fmaxf(gates.log2_decay, kMinLog2Decay), lane);
  float row_sums[4], row_betas[4], column_sums[8];
#pragma unroll
  for (int n = 0; n < 8; ++n) column_sums[n] = of(sum, n / 2 * 8 + lane % 4 * 2 + n % 2);
#pragma unroll
  for (int m = 0; m < 4; ++m) {
    row_sums[m] = of(sum, m * 8 + lane / 4);
    row_betas[m] = of(gates.beta, m * 8 + lane / 4);
  }
  const float from_start = ptx::exp2(sum), to_end = ptx::exp2(of(sum, kChunk - 1) - sum);
  keep_order();
  await_tokens();

  DotProducts<Normalize, Outputs> dots(stage, lane);
  float row_keys[4], row_queries[4], column_keys[8];
#pragma unroll
  for (int n = 0; n < 8; ++n) {
    column_keys[n] = Normalize ? of(dots.key_scale, n / 2 * 8 + lane % 4 * 2 + n % 2) : 1.0f;
  }
#pragma unroll
  for (int m = 0; m < 4; ++m) {
    row_keys[m] = Normalize ? of(dots.key_scale, m * 8 + lane / 4) : 1.0f;
    row_queries[m] = Normalize && Outputs ? scale * of(dots.query_scale, m * 8 + lane / 4) : scale;
  }
  Operand scores[kBlocks];
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
#pragma unroll
    for (int element = 0; element < 8; ++element) {
      const int across = element / 4, down = element / 2 % 2;
      const int m = row_half(block) * 2 + down,
                n = column_half(block) * 4 + across * 2 + element % 2;
      const unsigned i = down * 8 + lane / 4, j = across * 8 + lane % 4 * 2 + element % 2;
      float& key = dots.kk[block].tile[across][element % 4];
      float& score = dots.qk[block].tile[across][element % 4];
      const float weight = ptx::exp2(fminf(row_sums[m] - column_sums[n], 0.0f)) * column_keys[n];
      key *= row_keys[m] * (block == kCorner ? -weight : weight);
      score = block == kCorner || j <= i ? score * weight * row_queries[m] : 0.0f;
      if (block != kCorner && across <= down)
        stage.lower[row_half(block)][j][i] = row_betas[m] * key;
    }
    scores[block] = {dots.qk[block].as_right_transposed()};
  }
  stage.recall.set(lane, from_start * dots.key_scale);
  if constexpr (Outputs) stage.read.set(lane, from_start * dots.query_scale * scale);
  stage.write.set(lane, to_end * dots.key_scale);
  if (lane == kChunk - 1) stage.decay = from_start;
  __syncwarp();
  invert_diagonal(stage, gates.beta, lane);
  __syncwarp();
  join_halves(stage, dots.kk[kCorner], lane);
  if constexpr (Outputs) {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) stage.scores[block][lane] = scores[block];
  }
}

}  // namespace gdn
