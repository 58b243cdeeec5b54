// Attention with mma.sync, for builds that have no wgmma. It is plain, not tuned.
#pragma once

#include "launch.cuh"
#include "online_softmax.cuh"

// A block's shared memory, and its work on one tile of queries.
template <int kSize, bool kFloat16, int kWarps = 4>
struct PortableAttention {
  static constexpr int kThreads = kWarps * kWarp;
  static constexpr int kQueries = kWarps * softmax::kWarpRows, kKeys = 32;
  static constexpr int kBlock = 16, kBlocks = ceil_div<int>(kSize, kBlock);
  static constexpr int kVector = 8, kRowVectors = kBlocks * kBlock / kVector;

  using Row = ptx::bf16[(kRowVectors + 1) * kVector];  // The odd vector spreads rows over banks.
  Row q[kQueries], k[kKeys], v[kKeys];

  // The rows from `count` on are zeros. Row 0 must have an address.
  template <int kRows, typename Find>
  __device__ static void fetch(Row (&rows)[kRows], int count, Find find) {
    for (int i = threadIdx.x; i < kRows * kRowVectors; i += kThreads) {
      const int row = i / kRowVectors, column = i % kRowVectors * kVector;
      const bool exists = row < count && column < kSize;
      ptx::copy_async(rows[row] + column, exists ? find(row) + column : find(0), exists);
    }
  }

  __device__ static const ptx::bf16* matrix_row(const Row* rows, int down, int across) {
    const int lane = lane_id();
    return rows[down * kBlock + lane % kBlock] + across * kBlock + lane / kBlock * kVector;
  }

  __device__ static void mma(float* sums, const ptx::Fragments& a, uint32_t b0, uint32_t b1) {
    auto& c = *reinterpret_cast<float (*)[4]>(sums);
    if constexpr (kFloat16) {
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
      const ptx::Fragments a = softmax::pack<kFloat16>(weights + 8 * down);
#pragma unroll
      for (int across = 0; across < kBlocks; ++across) {
        const ptx::Fragments b = ptx::load_transposed(matrix_row(v, down, across));
        mma(output + 8 * across, a, b.r[0], b.r[1]);
        mma(output + 8 * across + 4, a, b.r[2], b.r[3]);
      }
    }
  }

  template <typename Queries>
  __device__ static void store(const float (&output)[8 * kBlocks], const Queries& queries,
                               int first_row) {
#pragma unroll
    for (int i = 0; i < kSize / 4; ++i) {
      const uint32_t pair = softmax::pack<kFloat16>(output + i / 4 * 8).r[i % 4];
      if (const int row = first_row + softmax::row_of(i % 2); row < queries.rows) {
        reinterpret_cast<uint32_t*>(queries.output_row(row))[i / 2 * 4 + lane_id() % 4] = pair;
      }
    }
  }

  // Each of the three functions gives the address of a row.
  template <typename Queries, typename Query, typename Key, typename Value>
  __device__ void run(const Queries& queries, softmax::Scale scale, Query query, Key key,
                      Value value) {
    const int first_row = warp_id() * softmax::kWarpRows, end = queries.keys_seen_by(kQueries - 1);
    const int visible[2] = {queries.keys_seen_by(first_row + softmax::row_of(0)),
                            queries.keys_seen_by(first_row + softmax::row_of(1))};
    softmax::RunningRows rows = softmax::RunningRows::empty();
    float output[8 * kBlocks] = {};
    for (int first = 0; first < end; first += kKeys) {
      if (first == 0) fetch(q, queries.rows, query);
      fetch(k, end - first, [&](int row) { return key(first + row); });
      fetch(v, end - first, [&](int row) { return value(first + row); });
      ptx::await_copies();
      __syncthreads();
      float scores[kKeys / 2] = {};
      add_scores(scores);
      softmax::mask(scores, {visible[0] - first, visible[1] - first}, scale.sign);
      if (rows.add<false>(scores, scale.factor)) softmax::scale_rows(output, rows.rescale);
      add_values(output, scores);
      __syncthreads();
    }
    rows.finish(output, queries, first_row, scale.factor);
    store(output, queries, first_row);
  }
};
