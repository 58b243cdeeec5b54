// The numeric phase as a gather. Set-up lists each product's two factors in the order of C, and a
// call gives every block the same number of them. That costs 8 bytes a product, but needs no
// atomics and only two dependent loads, and no row is too long.
#pragma once

#include "spgemm_pattern.cuh"

namespace spgemm {

constexpr int kGatherThreads = 256;
constexpr int kGatherEach = 4;
constexpr int kGatherWindow = kGatherThreads * kGatherEach;
// A block owns the entries whose products start in its stride. Windows overlap, so that the last
// entry's products are usually among those that it loads before it knows which entries it owns.
constexpr int kGatherStride = kGatherWindow - kWarp;
constexpr int kLongRun = 48;  // Longer runs of products are summed by a whole warp.

struct Factors {
  int2* pairs;       // Positions in A and B.
  int2* blocks;      // Each block's first entry of C, and that entry's first product.
  uint16_t* starts;  // Each entry's first product, within its block's window.
  int products;

  __device__ kw_value product(const kw_value* a, const kw_value* b, unsigned index) const {
    const int2 pair = __ldcs(pairs + index);
    return __ldg(a + pair.x) * __ldg(b + pair.y);
  }
};

// Each lane's sum of values[begin] to values[end - 1].
__device__ inline kw_value sum_runs(const kw_value* values, int begin, int end) {
  kw_value sum = 0;
  const bool is_long = end - begin > kLongRun;
  if (!is_long) {
    for (int i = begin; i < end; ++i) sum += values[i];
  }
  for (unsigned lanes = __ballot_sync(kAllLanes, is_long); lanes; lanes &= lanes - 1) {
    const int owner = __ffs(lanes) - 1;
    const int from = __shfl_sync(kAllLanes, begin, owner), to = __shfl_sync(kAllLanes, end, owner);
    kw_value part = 0;
    for (int i = from + lane_id(); i < to; i += kWarp) part += values[i];
    part = warp_sum(part);
    if (lane_id() == owner) sum = part;
  }
  return sum;
}

__global__ void __launch_bounds__(kGatherThreads)
    gather_values(const Factors factors, const kw_value* a, const kw_value* b, kw_value* c) {
  __shared__ kw_value products[kGatherWindow];
  __shared__ uint16_t starts[kGatherStride + 1];
  const unsigned base = blockIdx.x * kGatherStride;
  const int2 own = __ldg(factors.blocks + blockIdx.x),
             next = __ldg(factors.blocks + blockIdx.x + 1);
  int2 pairs[kGatherEach];
#pragma unroll
  for (int j = 0; j < kGatherEach; ++j) {
    const unsigned index = base + j * kGatherThreads + thread_id();
    pairs[j] = __ldcs(factors.pairs + min(index, unsigned(factors.products - 1)));
  }
  const int entries = next.x - own.x;
  kw_value values[kGatherEach];
  uint16_t own_starts[kGatherEach];
#pragma unroll
  for (int j = 0; j < kGatherEach; ++j) {
    const int i = j * kGatherThreads + thread_id();
    values[j] = __ldg(a + pairs[j].x) * __ldg(b + pairs[j].y);
    own_starts[j] = i < entries ? __ldcs(factors.starts + own.x + i) : 0;
  }
  if (entries == 0) return;
  // What the last entry has beyond the window is folded into the window's last products.
  if (unsigned(next.y) > base + kGatherWindow) {
    kw_value rest = 0;
#pragma unroll 4
    for (unsigned i = base + kGatherWindow + thread_id(); i < unsigned(next.y);
         i += kGatherThreads) {
      rest += factors.product(a, b, i);
    }
    __shared__ kw_value warp_rests[kGatherThreads / kWarp];
    rest = warp_sum(rest);
    if (lane_id() == 0) warp_rests[warp_id()] = rest;
    __syncthreads();
    const int from_end = kGatherThreads - 1 - thread_id();
    if (from_end < kGatherThreads / kWarp) values[kGatherEach - 1] += warp_rests[from_end];
  }
#pragma unroll
  for (int j = 0; j < kGatherEach; ++j) {
    const int i = j * kGatherThreads + thread_id();
    products[i] = values[j];
    if (i < entries) starts[i] = own_starts[j];
  }
  if (thread_id() == 0) starts[entries] = min(next.y - base, unsigned(kGatherWindow));
  __syncthreads();
  for (int i = thread_id(); i - lane_id() < entries; i += kGatherThreads) {
    const kw_value sum = sum_runs(products, starts[min(i, entries)], starts[min(i + 1, entries)]);
    if (i < entries) __stcs(c + own.x + i, sum);
  }
}

class Gather {
 public:
  // `workspace` has room for an unsigned for each entry of C, and one more.
  void set_up(kw_context* ctx, const ProductPattern& pattern, unsigned* workspace) {
    const int entries = pattern.c.nnz, products = pattern.products;
    blocks_ = ceil_div(products, kGatherStride);
    factors_ = {kw_scratch<int2>(ctx, products), kw_scratch<int2>(ctx, blocks_ + 1),
                kw_scratch<uint16_t>(ctx, entries), products};
    cudaMemsetAsync(workspace, 0, (size_t(entries) + 1) * sizeof(unsigned), kw_stream(ctx));
    for_products(ctx, pattern, Count{workspace});
    exclusive_sums(ctx, workspace, int64_t{entries} + 1);
    for_indices(ctx, std::max(entries, blocks_ + 1), Divide{factors_, workspace, entries, blocks_});
    for_products(ctx, pattern, List{factors_.pairs, workspace});
  }

  void run(kw_context* ctx, kw_value* c) const {
    launch(ctx, gather_values, blocks_, kGatherThreads, 0, factors_, kw_a(ctx).values,
           kw_b(ctx).values, c);
  }

  struct Count {
    unsigned* counts;
    __device__ void operator()(const ProductPattern& pattern, const Product& p) const {
      atomicAdd(counts + pattern.position_in_c(p), 1u);
    }
  };

  struct Divide {
    Factors factors;
    const unsigned* starts;
    int entries, blocks;

    __device__ void operator()(int64_t i) const {
      if (i < entries) factors.starts[i] = starts[i] % kGatherStride;
      if (i > blocks) return;
      const int first = i ? last_at_most(starts, entries, unsigned(i * kGatherStride - 1)) + 1 : 0;
      factors.blocks[i] = make_int2(first, starts[first]);
    }
  };

  struct List {
    int2* pairs;
    unsigned* cursors;

    __device__ void operator()(const ProductPattern& pattern, const Product& p) const {
      const unsigned slot = atomicAdd(cursors + pattern.position_in_c(p), 1u);
      pairs[slot] = make_int2(p.a_position, p.b_position);
    }
  };

 private:
  Factors factors_ = {};
  int blocks_ = 0;
};

}  // namespace spgemm
