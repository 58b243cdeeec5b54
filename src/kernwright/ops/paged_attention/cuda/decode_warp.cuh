// One warp's attention over tiles of 16 keys, for 8 or 16 query heads and a slice of the head size.
//
// The scores are K·Qᵀ and the result is Vᵀ·Pᵀ, so that the heads take mma's narrow side.
// Lane 4g + t holds heads 2t and 2t + 1 of both.
#pragma once

#include "decode_call.cuh"
#include "memory_access.cuh"
#include "mma_tiles.cuh"

namespace paged {

constexpr int kMmaHeads = 8, kMmaDepth = 16;
// A running maximum may lag this far behind, in powers of two, which spares most rescaling.
constexpr float kMaxLag = 8.0f;

// As ptx::copy_async, for data that should be the first to leave L2.
__device__ inline void copy_streaming(void* shared, const void* global) {
#ifdef __CUDA_ARCH__
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(
                   ptx::shared_address(shared)),
               "l"(global), "l"(policy)
               : "memory");
#else
  ptx::copy_async(shared, global, true);
#endif
}

// Each row's vectors are swizzled by the row's number, which spreads a column over all banks.
template <int Size>
struct KeyTile {
  static constexpr int kRowVectors = Size / kVector, kSwizzle = kRowVectors < 8 ? kRowVectors : 8;
  alignas(128) bf16 values[kTileKeys][Size];

  __device__ const bf16* at(unsigned row, unsigned column) const {
    constexpr unsigned kPanel = kSwizzle * kVector;
    return &values[row][column % kPanel ^ row % kSwizzle * kVector] + column / kPanel * kPanel;
  }

  // Lane `first_lane` + i names the source's row for key i.
  __device__ void start_copy(const bf16* source, int stride, int own_row, int first_lane) {
    const unsigned lane = lane_id(), column = lane % kRowVectors * kVector;
    source = keep_in_registers(source + column);
#pragma unroll
    for (int i = 0; i < kTileKeys * kRowVectors; i += kWarp) {
      const unsigned key = i / kRowVectors, own = lane / kRowVectors;
      const int row = __shfl_sync(kAllLanes, own_row, first_lane + key + own);
      bf16* to = const_cast<bf16*>(at(key % 8 + own, column)) + key / 8 * 8 * Size;
      copy_streaming(to, source + int64_t{row} * stride);
    }
  }
};

template <>
struct KeyTile<0> {
  __device__ void start_copy(const bf16*, int, int, int) {}
};

// Queries as mma's right operands, from a tile whose rows are heads.
template <int Size, int HeadTiles>
struct QueryFragments {
  ptx::Fragments blocks[Size / kMmaDepth];

  __device__ explicit QueryFragments(const KeyTile<Size>& heads) {
#pragma unroll
    for (int i = 0; i < Size / kMmaDepth; ++i)
      blocks[i] = ptx::load_matrices(tiles::across_first(heads, 0, i * kMmaDepth, lane_id()));
  }

  __device__ void add_scores(float (&scores)[HeadTiles][4], const KeyTile<Size>& keys) const {
#pragma unroll
    for (int i = 0; i < Size / kMmaDepth; ++i) {
      const auto left = ptx::load_matrices(tiles::down_first(keys, 0, i * kMmaDepth, lane_id()));
#pragma unroll
      for (int tile = 0; tile < HeadTiles; ++tile)
        ptx::mma(scores[tile], left, blocks[i].r[2 * tile], blocks[i].r[2 * tile + 1]);
    }
  }
};

template <int HeadTiles>
struct QueryFragments<0, HeadTiles> {
  __device__ explicit QueryFragments(const KeyTile<0>&) {}
  __device__ void add_scores(float (&)[HeadTiles][4], const KeyTile<0>&) const {}
};

// A warp's softmax so far, for the block to combine. The padding avoids bank conflicts.
template <int Size, int Heads>
struct WarpSums {
  alignas(16) float sums[Heads][Size + 4];
  float row_max[Heads], row_sum[Heads];
};

template <int Size, int HeadTiles, int KeyTiles>
class OnlineSoftmax {
 public:
  using Scores = float[KeyTiles][HeadTiles][4];

  __device__ OnlineSoftmax() {
#pragma unroll
    for (auto& pair : row_max_) pair[0] = pair[1] = kLowest;
  }

  // Bit i of `present` tells whether there is a key i.
  __device__ void add(Scores& scores, float scale, unsigned present,
                      const KeyTile<Size> (&values)[KeyTiles]) {
    const unsigned own_keys = present >> lane_id() / 4;
    bool outgrown = false;
    for_each(scores, [&](float& score, int key, int tile, int side) {
      score = own_keys >> key & 1 ? score * scale : -INFINITY;
      outgrown |= score > row_max_[tile][side] + kMaxLag;
    });
    if (__any_sync(kAllLanes, outgrown)) raise_maxima(scores);
    for_each(scores, [&](float& score, int, int tile, int side) {
      score = ptx::exp2(score - row_max_[tile][side]);
      row_sum_[tile][side] += score;
    });
#pragma unroll
    for (int i = 0; i < KeyTiles; ++i) add_values(scores[i], values[i]);
  }

  __device__ void store(WarpSums<Size, HeadTiles * kMmaHeads>& to) const {
#pragma unroll
    for (int i = 0; i < 2 * HeadTiles; ++i) {
      const int tile = i / 2, side = i % 2, head = tile * kMmaHeads + lane_id() % 4 * 2 + side;
      float sum = row_sum_[tile][side];
#pragma unroll
      for (int flip = 4; flip < kWarp; flip *= 2) sum += __shfl_xor_sync(kAllLanes, sum, flip);
      if (lane_id() < 4) to.row_max[head] = row_max_[tile][side], to.row_sum[head] = sum;
#pragma unroll
      for (int j = 0; j < Size / 8; ++j)
        to.sums[head][8 * j + lane_id() / 4] = sums_[tile][j / 2][j % 2 * 2 + side];
    }
  }

 private:
  // Each score with its key, less g, and its head: a tile of heads, and the side of the pair.
  template <typename Visit>
  __device__ static void for_each(Scores& scores, Visit visit) {
#pragma unroll
    for (int i = 0; i < KeyTiles * HeadTiles * 4; ++i) {
      const int keys = i / (4 * HeadTiles), tile = i / 4 % HeadTiles;
      visit(scores[keys][tile][i % 4], keys * kTileKeys + i % 4 / 2 * 8, tile, i % 2);
    }
  }

  __device__ void raise_maxima(const Scores& scores) {
#pragma unroll
    for (int i = 0; i < 2 * HeadTiles; ++i) {
      const int tile = i / 2, side = i % 2;
      float top = row_max_[tile][side];
#pragma unroll
      for (const auto& own : scores) top = fmaxf(top, fmaxf(own[tile][side], own[tile][side + 2]));
#pragma unroll
      for (int flip = 4; flip < kWarp; flip *= 2)
        top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, flip));
      const float rescale = ptx::exp2(row_max_[tile][side] - top);
      row_max_[tile][side] = top, row_sum_[tile][side] *= rescale;
#pragma unroll
      for (auto& block : sums_[tile]) block[side] *= rescale, block[side + 2] *= rescale;
    }
  }

  __device__ void add_values(const float (&weights)[HeadTiles][4], const KeyTile<Size>& values) {
    uint32_t right[HeadTiles][2];
#pragma unroll
    for (int i = 0; i < 2 * HeadTiles; ++i) {
      const float* pair = weights[i / 2] + i % 2 * 2;
      right[i / 2][i % 2] = ptx::transpose(ptx::pack(pair[0], pair[1]));
    }
#pragma unroll
    for (int i = 0; i < Size / kMmaDepth; ++i) {
      const bf16* row = tiles::across_first(values, 0, i * kMmaDepth, lane_id());
      const auto left = ptx::load_transposed(row);
#pragma unroll
      for (int tile = 0; tile < HeadTiles; ++tile)
        ptx::mma(sums_[tile][i], left, right[tile][0], right[tile][1]);
    }
  }

  float row_max_[HeadTiles][2], row_sum_[HeadTiles][2] = {};  // The sum is this lane's share.
  float sums_[HeadTiles][Size / kMmaDepth][4] = {};
};

}  // namespace paged
