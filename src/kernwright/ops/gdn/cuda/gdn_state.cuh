// The consumer warp of the chunked gated delta rule: it keeps a band of the state S in registers.
//
// For each chunk, with T and P from gdn_chunk.cuh:
//   Uᵀ = (Vᵀ − S Kᵀ diag(e^G)) Tᵀ
//   Oᵀ = scale S Qᵀ diag(e^G) + Uᵀ Pᵀ
//   S  = e^G[last] S + Uᵀ diag(e^(G[last] − G)) K
// In this transposed form each result is the left operand of the next product, so the serial chain
// never leaves the registers.
#pragma once

#include "gdn_chunk.cuh"

namespace gdn {

// `values` holds the block's transpose, loaded with tiles::down_first.
__device__ inline void subtract_from(const Fragments& values, Block& block) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    float* own = &block.tile[i % 2][i / 2 * 2];
    own[0] = low_half(values.r[i]) - own[0];
    own[1] = high_half(values.r[i]) - own[1];
  }
}

__device__ inline void add_triangular_product(Block (&sums)[2], const Fragments (&left)[2],
                                              const Fragments (&right)[kBlocks]) {
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
    sums[row_half(block)].add_product(left[column_half(block)], right[block]);
  }
}

// What turns S Kᵀ into U. They are loaded while that product runs.
struct UpdateTerms {
  Fragments values[2], inverse[kBlocks];
  float4 recall[2], write[2];

  template <typename Tile>
  __device__ UpdateTerms(const Stage& stage, const Tile& v, int row, int column, unsigned lane) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      values[half] = ptx::load_transposed(tiles::down_first(v, row + half * kHalf, column, lane));
      recall[half] = stage.recall.of_half[half][lane % 4];
      write[half] = stage.write.of_half[half][lane % 4];
      inverse[2 * half] = ptx::load_transposed(tiles::down_first(stage.solve[half], 0, 0, lane));
    }
    inverse[kCorner] = Operand{stage.solve_corner[lane]}.fragments;
  }

  __device__ void solve(Block* recalled, Block (&u)[2]) const {
    Fragments errors[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      recalled[half].scale_columns(recall[half]);
      subtract_from(values[half], recalled[half]);
      errors[half] = recalled[half].as_left();
    }
    add_triangular_product(u, errors, inverse);
  }

  __device__ Fragments written(const Block (&u)[2], int half) const {
    Block scaled = u[half];
    scaled.scale_columns(write[half]);
    return scaled.as_left();
  }
};

// Where a lane writes the output of its first token in a chunk.
template <int Stride>
struct OutputCursor {
  bf16* at;
  int remaining;  // Tokens from that one to the slice's end.

  __device__ void write_chunk(const Block (&transposed)[2]) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const uint32_t pair = ptx::transpose(transposed[i / 4].pair(i / 2 % 2, i % 2));
      const int token = i / 2 * 8;
      if (token < remaining) *reinterpret_cast<uint32_t*>(at + token * Stride + i % 2 * 8) = pair;
    }
    at += kChunk * Stride;
    remaining -= kChunk;
  }
};

template <bool KeyLast>
struct Band {
  static constexpr int kRowStride = KeyLast ? kDim : 1, kKeyStride = KeyLast ? 1 : kDim;

  Block blocks[kSteps];

  // This lane's first element within a head's matrix.
  __device__ static int origin(int first_row, unsigned lane) {
    return (first_row + lane / 4) * kRowStride + lane % 4 * 2 * kKeyStride;
  }

  __device__ void load(const float* source) {
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      const float* at = source + i / 2 * 8 * kKeyStride + i % 2 * 8 * kRowStride;
      const float2 pair =
          KeyLast ? *reinterpret_cast<const float2*>(at) : float2{at[0], at[kKeyStride]};
      float* own = &blocks[i / 4].tile[i / 2 % 2][i % 2 * 2];
      own[0] = pair.x;
      own[1] = pair.y;
    }
  }

  __device__ void store(float* target) const {
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      float* at = target + i / 2 * 8 * kKeyStride + i % 2 * 8 * kRowStride;
      const float* own = &blocks[i / 4].tile[i / 2 % 2][i % 2 * 2];
      if constexpr (KeyLast) {
        *reinterpret_cast<float2*>(at) = {own[0], own[1]};
      } else {
        at[0] = own[0];
        at[kKeyStride] = own[1];
      }
    }
  }

  // Decays the state, and starts the old one's product with a chunk's keys, or its queries too.
  template <typename Mma, int Count>
  __device__ void start_reading(const Mma& mma, const Stage& stage, Block (&products)[Count]) {
    const float decay = stage.decay;
    Fragments state[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      state[step] = blocks[step].as_left();
      blocks[step].scale_columns({decay, decay, decay, decay});
    }
    mma.with_rows(products, state, stage.tokens);
  }

  // Takes in a chunk with no outputs. `row` is this band's first.
  template <typename Mma>
  __device__ void advance(const Mma& mma, const Stage& stage, int row) {
    Block products[2], u[2];
    start_reading(mma, stage, products);
    const UpdateTerms terms(stage, stage.tokens, kChunk, row, mma.lane);
    mma.template finish<0>(products);
    terms.solve(products, u);
    Fragments written[2] = {terms.written(u, 0), terms.written(u, 1)};
    mma.add_rows(blocks, written, stage.tokens);
    mma.template finish<0>(blocks);
  }

  // Takes in a chunk. `column` is where this band's rows lie in stage.v. The large products may
  // run in the background, and they slow down other reads of shared memory, so those come early.
  template <typename Mma, int Stride>
  __device__ void advance(const Mma& mma, const Stage& stage, int column,
                          OutputCursor<Stride>& cursor) {
    const unsigned lane = mma.lane;
    Block products[4], u[2];
    start_reading(mma, stage, products);
    const UpdateTerms terms(stage, stage.v, 0, column, lane);
    mma.template finish<0>(products);
    const float4 read[2] = {stage.read.of_half[0][lane % 4], stage.read.of_half[1][lane % 4]};
    const Operand scores[kBlocks] = {stage.scores[0][lane], stage.scores[1][lane],
                                     stage.scores[2][lane]};
    terms.solve(products, u);
    Block output[2] = {products[2], products[3]};
    const Fragments operands[2] = {u[0].as_left(), u[1].as_left()};
    Fragments written[2] = {terms.written(u, 0), terms.written(u, 1)};
    mma.add_rows(blocks, written, stage.tokens);
    output[0].scale_columns(read[0]);
    output[1].scale_columns(read[1]);
    add_triangular_product(output, operands,
                           {scores[0].fragments, scores[1].fragments, scores[2].fragments});
    cursor.write_chunk(output);
    mma.template finish<0>(blocks);
  }
};

}  // namespace gdn
