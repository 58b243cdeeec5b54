// Tensor-core helpers: bf16 tiles in shared memory, float32 accumulators, and mma.sync on them.
#pragma once

#include "ptx.cuh"
#include "warp.cuh"

namespace tiles {

using ptx::bf16;
using ptx::Fragments;

constexpr int kVector = 8;  // bf16 values in 16 bytes.
constexpr int kRows = 32;
constexpr int kPanel = 64;

// Rows in panels of 64 columns. Each row's vectors are swizzled by the row's number, which
// spreads a column over all banks and is the layout that wgmma reads.
template <int Panels, int Rows = kRows>
struct alignas(1024) Tile {
  bf16 values[Panels * Rows * kPanel];

  __device__ static constexpr int offset(int row, int column) {
    return (column / kPanel * Rows + row) * kPanel + (column % kPanel ^ row % 8 * kVector);
  }
  __device__ const bf16* at(int row, int column) const { return values + offset(row, column); }
  __device__ bf16* at(int row, int column) { return values + offset(row, column); }

  // The same for a lane's own place below `row`, a multiple of 8. Hiding that place from the
  // compiler keeps it from merging it with constants, which an instruction could add for free.
  __device__ const bf16* at(int row, int column, unsigned own_row, unsigned own_column) const {
    unsigned own = offset(own_row, column % kPanel + own_column);
#ifdef __CUDA_ARCH__
    asm("" : "+r"(own));
#endif
    return values + own + offset(row, column / kPanel * kPanel);
  }
};

// A small matrix, padded instead of swizzled.
struct alignas(16) Square {
  bf16 values[16][16 + kVector];

  __device__ const bf16* at(int row, int column) const { return &values[row][column]; }
};

// A lane's row address for an ldmatrix of 16×16 values as four matrices: downwards or across first.
template <typename Matrix>
__device__ inline const bf16* down_first(const Matrix& m, int row, int column, unsigned lane) {
  return m.at(lane % 16, column + lane / 16 * kVector) + (m.at(row, 0) - m.at(0, 0));
}

template <typename Matrix>
__device__ inline const bf16* across_first(const Matrix& m, int row, int column, unsigned lane) {
  const int own_row = lane % 8 + lane / 16 * 8;
  return m.at(own_row, column + lane / 8 % 2 * kVector) + (m.at(row, 0) - m.at(0, 0));
}

template <int Panels, int Rows>
__device__ inline const bf16* down_first(const Tile<Panels, Rows>& m, int row, int column,
                                         unsigned lane) {
  return m.at(row, column, lane % 16, lane / 16 * kVector);
}

template <int Panels, int Rows>
__device__ inline const bf16* across_first(const Tile<Panels, Rows>& m, int row, int column,
                                           unsigned lane) {
  return m.at(row, column, lane % 8 + lane / 16 * 8, lane / 8 % 2 * kVector);
}

// 16×16 sums, as a left and a right accumulator tile.
struct Block {
  float tile[2][4] = {};

  __device__ uint32_t pair(int across, int down) const {
    return ptx::pack(tile[across][2 * down], tile[across][2 * down + 1]);
  }
  // An accumulator has the layout of a left operand, and of a transposed right one.
  __device__ Fragments as_left() const {
    return {{pair(0, 0), pair(0, 1), pair(1, 0), pair(1, 1)}};
  }
  __device__ Fragments as_right_transposed() const {
    return {{pair(0, 0), pair(1, 0), pair(0, 1), pair(1, 1)}};
  }

  __device__ void add_product(const Fragments& left, const Fragments& right) {
    ptx::mma(tile[0], left, right.r[0], right.r[1]);
    ptx::mma(tile[1], left, right.r[2], right.r[3]);
  }

  // Lane 4g + t gives the factors of columns 2t, 2t + 1, 2t + 8 and 2t + 9.
  __device__ void scale_columns(float4 factor) {
#pragma unroll
    for (int row = 0; row < 4; row += 2) {
      tile[0][row] *= factor.x;
      tile[0][row + 1] *= factor.y;
      tile[1][row] *= factor.z;
      tile[1][row + 1] *= factor.w;
    }
  }

  // Gives lane i the element [i mod 16][i mod 16].
  __device__ float diagonal(unsigned lane) const {
    const bool odd = lane / 4 % 2;
    const int holder = lane % 8 * 4 + lane % 8 / 2;
    const float upper = __shfl_sync(kAllLanes, odd ? tile[0][1] : tile[0][0], holder);
    const float lower = __shfl_sync(kAllLanes, odd ? tile[1][3] : tile[1][2], holder);
    return lane % 16 < 8 ? upper : lower;
  }
};

// Products of one warp's 16 rows with a tile.
struct WarpMma {
  unsigned lane;

  template <int Count>
  __device__ static void raise_registers() {}
  template <int Count>
  __device__ static void lower_registers() {}

  // For the thread that wrote a tile, before others may multiply with it.
  __device__ static void fence_writes() {}

  // c = a · (the first rows of b)ᵀ
  template <int Count, int Rows>
  __device__ void with_rows(Block (&c)[Count], Fragments (&a)[8], const Tile<2, Rows>& b) const {
#pragma unroll
    for (int i = 0; i < 8 * Count; ++i) {
      const int block = i % Count, step = i / Count;
      if (step == 0) c[block] = {};
      c[block].add_product(a[step],
                           ptx::load_matrices(across_first(b, block * 16, step * 16, lane)));
    }
  }

  // c += a · (the first rows of b)
  template <int Steps, int Rows>
  __device__ void add_rows(Block (&c)[8], Fragments (&a)[Steps], const Tile<2, Rows>& b) const {
#pragma unroll
    for (int i = 0; i < 8 * Steps; ++i) {
      c[i % 8].add_product(a[i / 8],
                           ptx::load_transposed(down_first(b, i / 8 * 16, i % 8 * 16, lane)));
    }
  }

  // Waits for the product into c, after which `Later` others were started.
  template <int Later, int Count>
  __device__ void finish(Block (&)[Count]) const {}
};

}  // namespace tiles
