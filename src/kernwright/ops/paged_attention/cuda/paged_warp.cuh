// One warp's attention over tiles of 16 keys, for 8 or 16 query heads and a slice of the head size.
//
// The scores are K·Qᵀ and the result is Vᵀ·Pᵀ, so that the heads take mma's narrow side. Lane
// 4g + t holds heads 2t and 2t + 1 of both.
#pragma once

#include "mma_tiles.cuh"
#include "paged_call.cuh"

namespace paged {

constexpr int kMmaHeads = 8, kMmaDepth = 16;
constexpr int kMaxSlice = 128;

// A team of warps shares each tile of keys, where a head is too large for one warp's registers.
template <typename Form>
struct Slicing {
  static constexpr int kSize = Form::kSize < kMaxSlice ? Form::kSize : kMaxSlice;
  static constexpr int kTeamWarps = Form::kSize / kSize;
  static constexpr int kRopeSize = Form::kRopeSize / kTeamWarps;
  static constexpr int kGroup = Form::kHeads / Form::kKeyHeads;
  static constexpr int kHeadTiles = kGroup > kMmaHeads ? 2 : 1;
  static constexpr int kHeads = kHeadTiles * kMmaHeads;
  static_assert(kSize % 64 == 0 && Form::kSize % kSize == 0 && kRopeSize % kMmaDepth == 0);
};

template <int Hint>
__device__ inline void copy_hinted(void* shared, const void* global, bool read) {
#ifdef __CUDA_ARCH__
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  if constexpr (Hint == 1)
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(ptx::shared_address(shared)), "l"(global), "r"(read ? 16 : 0) : "memory");
  else if constexpr (Hint == 2)
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(ptx::shared_address(shared)), "l"(global), "r"(read ? 16 : 0), "l"(policy) : "memory");
  else if constexpr (Hint == 3)
    asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(ptx::shared_address(shared)), "l"(global), "r"(read ? 16 : 0) : "memory");
  else
#endif
  ptx::copy_async(shared, global, read);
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

  // Lane i names the cache's row for key i mod 16. A negative one gives zeros.
  template <int Hint>
  __device__ void start_copy(const bf16* cache, unsigned stride, int own_row) {
#pragma unroll
    for (int i = 0; i < kTileKeys * kRowVectors; i += kWarp) {
      const unsigned lane = lane_id(), column = lane % kRowVectors * kVector;
      const unsigned key = i / kRowVectors + lane / kRowVectors;
      const int row = __shfl_sync(kAllLanes, own_row, key);
      const bf16* from = cache + column + uint64_t{unsigned(max(row, 0))} * stride;
      copy_hinted<Hint>(const_cast<bf16*>(at(key, column)), from, row >= 0);
    }
  }
};

template <>
struct KeyTile<0> {};

// Queries as mma's right operands.
template <int Size, int HeadTiles>
struct QueryFragments {
  uint32_t pairs[HeadTiles][Size / kVector];

  __device__ QueryFragments(const bf16* first_head, int stride, int heads) {
#pragma unroll
    for (int tile = 0; tile < HeadTiles; ++tile) {
      const int head = min(tile * kMmaHeads + lane_id() / 4, heads - 1);
      const uint32_t* row = reinterpret_cast<const uint32_t*>(first_head + head * stride);
#pragma unroll
      for (int i = 0; i < Size / kVector; ++i) pairs[tile][i] = row[4 * i + lane_id() % 4];
    }
  }

  __device__ void add_scores(float (&scores)[HeadTiles][4], const KeyTile<Size>& keys) const {
#pragma unroll
    for (int i = 0; i < Size / kMmaDepth; ++i) {
      const auto left = ptx::load_matrices(tiles::down_first(keys, 0, i * kMmaDepth, lane_id()));
#pragma unroll
      for (int tile = 0; tile < HeadTiles; ++tile)
        ptx::mma(scores[tile], left, pairs[tile][2 * i], pairs[tile][2 * i + 1]);
    }
  }
};

template <int HeadTiles>
struct QueryFragments<0, HeadTiles> {
  __device__ QueryFragments(const bf16*, int, int) {}
  __device__ void add_scores(float (&)[HeadTiles][4], const KeyTile<0>&) const {}
};

// A warp's softmax so far, for the block to combine. The padding avoids bank conflicts.
template <int Size, int Heads>
struct WarpSums {
  alignas(16) float sums[Heads][Size + 4];
  float row_max[Heads], row_sum[Heads];
};

template <int Size, int HeadTiles>
struct OnlineSoftmax {
  float row_max[HeadTiles][2], row_sum[HeadTiles][2] = {};  // The sum is this lane's share.
  float sums[HeadTiles][Size / kMmaDepth][4] = {};

  __device__ OnlineSoftmax() {
#pragma unroll
    for (auto& pair : row_max) pair[0] = pair[1] = -INFINITY;
  }

  // Bit i of `present` tells whether there is a key i.
  __device__ void add(float (&scores)[HeadTiles][4], float scale, unsigned present,
                      const KeyTile<Size>& values) {
    uint32_t weights[HeadTiles][2];
#pragma unroll
    for (int tile = 0; tile < HeadTiles; ++tile) {
      float(&own)[4] = scores[tile];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        own[i] = present >> (lane_id() / 4 + i / 2 * 8) & 1 ? own[i] * scale : -INFINITY;
#pragma unroll
      for (int head = 0; head < 2; ++head) exponentiate(tile, head, own[head], own[head + 2]);
      weights[tile][0] = ptx::transpose(ptx::pack(own[0], own[1]));
      weights[tile][1] = ptx::transpose(ptx::pack(own[2], own[3]));
    }
#pragma unroll
    for (int i = 0; i < Size / kMmaDepth; ++i) {
      const bf16* row = tiles::across_first(values, 0, i * kMmaDepth, lane_id());
      const auto left = ptx::load_transposed(row);
#pragma unroll
      for (int tile = 0; tile < HeadTiles; ++tile)
        ptx::mma(sums[tile][i], left, weights[tile][0], weights[tile][1]);
    }
  }

  __device__ void store(WarpSums<Size, HeadTiles * kMmaHeads>& to) const {
#pragma unroll
    for (int i = 0; i < 2 * HeadTiles; ++i) {
      const int tile = i / 2, side = i % 2, head = tile * kMmaHeads + lane_id() % 4 * 2 + side;
      float sum = row_sum[tile][side];
#pragma unroll
      for (int flip = 4; flip < kWarp; flip *= 2) sum += __shfl_xor_sync(kAllLanes, sum, flip);
      if (lane_id() < 4) to.row_max[head] = row_max[tile][side], to.row_sum[head] = sum;
#pragma unroll
      for (int j = 0; j < Size / 8; ++j)
        to.sums[head][8 * j + lane_id() / 4] = sums[tile][j / 2][j % 2 * 2 + side];
    }
  }

 private:
  // Turns a head's two scores into weights, and rescales what came before.
  __device__ void exponentiate(int tile, int head, float& upper, float& lower) {
    float top = fmaxf(row_max[tile][head], fmaxf(upper, lower));
#pragma unroll
    for (int flip = 4; flip < kWarp; flip *= 2)
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, flip));
    const float rescale = weight_below(row_max[tile][head], top);
    upper = weight_below(upper, top), lower = weight_below(lower, top);
    row_max[tile][head] = top;
    row_sum[tile][head] = row_sum[tile][head] * rescale + upper + lower;
#pragma unroll
    for (auto& block : sums[tile]) block[head] *= rescale, block[head + 2] *= rescale;
  }
};

}  // namespace paged
