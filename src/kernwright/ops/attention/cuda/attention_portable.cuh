// Attention with mma.sync, for a build of this template that has no wgmma. It is plain, not tuned.
#pragma once

#include "attention_call.cuh"

namespace attention {

template <typename Form>
struct PortableBlock {
  static constexpr int kWarps = 4, kThreads = kWarps * kWarp;
  static constexpr int kQueries = kWarps * softmax::kWarpRows, kKeys = 32;
  static constexpr int kBlock = 16, kBlocks = ceil_div<int>(Form::kSize, kBlock);
  static constexpr int kVector = 8, kRowVectors = kBlocks * kBlock / kVector;

  using Row = ptx::bf16[(kRowVectors + 1) * kVector];  // The odd vector spreads rows over banks.
  Row q[kQueries], k[kKeys], v[kKeys];

  template <int kRows>
  __device__ static void fetch(Row (&rows)[kRows], const HeadTensor& x, int sequence, int head,
                               int first) {
    for (int i = threadIdx.x; i < kRows * kRowVectors; i += kThreads) {
      const int row = i / kRowVectors, column = i % kRowVectors * kVector;
      const bool exists = first + row < x.tokens && column < Form::kSize;
      const ptx::bf16* from = exists ? x.row(sequence, head, first + row) + column : x.data;
      ptx::copy_async(rows[row] + column, from, exists);
    }
  }

  __device__ static const ptx::bf16* matrix_row(const Row* rows, int down, int across) {
    return rows[down * kBlock + lane_id() % kBlock] + across * kBlock + lane_id() / kBlock * kVector;
  }

  __device__ static void mma(float* sums, const ptx::Fragments& a, uint32_t b0, uint32_t b1) {
    auto& c = *reinterpret_cast<float (*)[4]>(sums);
    if constexpr (Form::kFloat16) {
      asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
          "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
          : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
          : "r"(a.r[0]), "r"(a.r[1]), "r"(a.r[2]), "r"(a.r[3]), "r"(b0), "r"(b1));
    } else {
      ptx::mma(c, a, b0, b1);
    }
  }

  __device__ void add_scores(float (&scores)[kKeys / 2]) const {
#pragma unroll
    for (int across = 0; across < kBlocks; ++across) {
      const ptx::Fragments a = ptx::load_matrices(matrix_row(q, warp_id(), across));
#pragma unroll
      for (int down = 0; down < kKeys / kBlock; ++down) {
        const ptx::Fragments b = ptx::load_matrices(matrix_row(k, down, across));
        mma(scores + 8 * down, a, b.r[0], b.r[2]);
        mma(scores + 8 * down + 4, a, b.r[1], b.r[3]);
      }
    }
  }

  __device__ void add_values(float (&output)[8 * kBlocks], const float* weights) const {
#pragma unroll
    for (int down = 0; down < kKeys / kBlock; ++down) {
      const ptx::Fragments a = softmax::pack<Form::kFloat16>(weights + 8 * down);
#pragma unroll
      for (int across = 0; across < kBlocks; ++across) {
        const ptx::Fragments b = ptx::load_transposed(matrix_row(v, down, across));
        mma(output + 8 * across, a, b.r[0], b.r[1]);
        mma(output + 8 * across + 4, a, b.r[2], b.r[3]);
      }
    }
  }

  __device__ static void store(const float (&output)[8 * kBlocks], const HeadTensor& to,
                               const QueryTile& tile, const int (&queries)[2]) {
#pragma unroll
    for (int i = 0; i < Form::kSize / 4; ++i) {
      const uint32_t pair = softmax::pack<Form::kFloat16>(output + i / 4 * 8).r[i % 4];
      if (queries[i % 2] >= to.tokens) continue;
      auto* row = reinterpret_cast<uint32_t*>(to.row(tile.sequence, tile.head, queries[i % 2]));
      row[i / 2 * 4 + lane_id() % 4] = pair;
    }
  }

  __device__ void run(const AttentionCall& call) {
    const QueryTile tile = call.tile(blockIdx.x, kQueries);
    const int first_row = tile.first_query + warp_id() * softmax::kWarpRows;
    const int queries[2] = {first_row + softmax::row_of(0), first_row + softmax::row_of(1)};
    const int end = call.steps(tile.first_query + kQueries - 1, kKeys) * kKeys;
    softmax::RunningRows rows = softmax::RunningRows::empty();
    float output[8 * kBlocks] = {};
    fetch(q, call.q, tile.sequence, tile.head, tile.first_query);
    for (int first = 0; first < end; first += kKeys) {
      fetch(k, call.k, tile.sequence, call.key_head(tile.head), first);
      fetch(v, call.v, tile.sequence, call.key_head(tile.head), first);
      ptx::await_copies();
      __syncthreads();
      float scores[kKeys / 2] = {};
      add_scores(scores);
      const auto visible = [&](int i) { return min(call.k.tokens, call.keys_seen_by(queries[i])); };
      softmax::mask(scores, {visible(0) - first, visible(1) - first}, call.scale.sign);
      if (rows.add<false>(scores, call.scale.factor)) softmax::scale_rows(output, rows.rescale);
      add_values(output, scores);
      __syncthreads();
    }
    rows.normalize(output);
    store(output, call.output, tile, queries);
  }
};

template <typename Form>
__global__ void __launch_bounds__(PortableBlock<Form>::kThreads) portable(AttentionCall call) {
#ifndef __CUDA_ARCH_FEAT_SM90_ALL
  ptx::dynamic_shared<PortableBlock<Form>>().run(call);
#endif
}

template <typename Form>
int launch_portable(kw_context* ctx, const AttentionCall& call) {
  using Block = PortableBlock<Form>;
  return check_cuda(ctx, ptx::launch(portable<Form>, call.tile_count(Block::kQueries),
                                     Block::kThreads, sizeof(Block), kw_stream(ctx), call));
}

}  // namespace attention
