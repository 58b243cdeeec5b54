// Set-up kernels for a fixed sparsity pattern, which find where in C each product lands.
#pragma once

#include <array>

#include "spgemm_host.cuh"

namespace spgemm {

constexpr int kSetupThreads = 256;
constexpr int kSumsEach = 8;

// Calls visit(i) for i in [0, count).
template <typename Visit>
__global__ void visit_indices(int64_t count, Visit visit) {
  const int64_t index = int64_t{blockIdx.x} * kSetupThreads + thread_id();
  if (index < count) visit(index);
}

template <typename Visit>
void for_indices(kw_context* ctx, int64_t count, Visit visit) {
  const int blocks = ceil_div(count, kSetupThreads);
  launch(ctx, visit_indices<Visit>, blocks, kSetupThreads, 0, count, visit);
}

__global__ void sum_in_place(unsigned* values, int64_t count, GridPrefixSum prefix_sum) {
  __shared__ unsigned before;
  const int64_t own = (int64_t{blockIdx.x} * kSetupThreads + thread_id()) * kSumsEach;
  const int64_t end = min(own + kSumsEach, count);
  unsigned sum = 0;
  for (int64_t i = own; i < end; ++i) sum += values[i];
  const Scan scan = block_scan(sum);
  if (warp_id() == 0) {
    prefix_sum.post(blockIdx.x, scan.total);
    sum = prefix_sum.sum_before(blockIdx.x);
    if (lane_id() == 0) before = sum;
  }
  __syncthreads();
  sum = before + scan.before;
  for (int64_t i = own; i < end; ++i) {
    const unsigned value = values[i];
    values[i] = sum;
    sum += value;
  }
}

// Replaces each value by the sum of those before it. The total must be below kSumOverflow.
inline void exclusive_sums(kw_context* ctx, unsigned* values, int64_t count) {
  const int blocks = ceil_div(count, kSetupThreads * kSumsEach);
  const GridPrefixSum prefix_sum{
      zeroed_scratch<GridPrefixSum::Word>(ctx, GridPrefixSum::words_for(blocks)), blocks};
  launch(ctx, sum_in_place, blocks, kSetupThreads, 0, values, count, prefix_sum);
}

template <typename T>
T read_back(kw_context* ctx, const T* on_device) {
  T value = {};
  cudaMemcpyAsync(&value, on_device, sizeof value, cudaMemcpyDeviceToHost, kw_stream(ctx));
  cudaStreamSynchronize(kw_stream(ctx));
  return value;
}

// The last index from `first` to `last` whose value is at most `limit`.
template <typename T>
__device__ inline int last_between(const T* sorted, int first, int last, T limit) {
  return first + last_at_most(sorted + first, last - first + 1, limit);
}

struct Product {
  unsigned index;  // In the order of A's entries, and then of B's.
  int row, a_position, b_position, b_end;
  bool is_first;  // Of A's entry.
};

struct ProductPattern {
  kw_csr a, b, c;
  unsigned* entry_starts;  // The index of the first product of each entry of A.
  int2* landmarks;         // The row and entry of A of every kSetupThreads-th product.
  int64_t products;

  __device__ Product product(unsigned index) const {
    const int2 from = landmarks[index / kSetupThreads], to = landmarks[index / kSetupThreads + 1];
    const int entry = last_between(entry_starts, from.y, to.y, index);
    const kw_index* of_b = b.offsets + a.columns[entry];
    const int offset = index - entry_starts[entry];
    const int row = last_between(a.offsets, from.x, to.x, entry);
    return {index, row, entry, of_b[0] + offset, of_b[1], offset == 0};
  }

  __device__ int position_in_c(const Product& p) const {
    return last_between(c.columns, c.offsets[p.row], c.offsets[p.row + 1] - 1,
                        b.columns[p.b_position]);
  }
};

struct CountEntryProducts {
  ProductPattern pattern;
  unsigned long long* totals;  // Several, since atomics on one address would queue.

  __device__ void operator()(int64_t entry) const {
    const kw_index* offsets = pattern.b.offsets + pattern.a.columns[entry];
    const unsigned count = pattern.entry_starts[entry] = offsets[1] - offsets[0];
    atomicAdd(totals + entry % kSetupThreads, (unsigned long long)count);
  }
};

struct FindLandmark {
  ProductPattern pattern;

  __device__ void operator()(int64_t i) const {
    const int entry =
        last_at_most(pattern.entry_starts, pattern.a.nnz, unsigned(i * kSetupThreads));
    pattern.landmarks[i] = make_int2(last_at_most(pattern.a.offsets, pattern.a.rows, entry), entry);
  }
};

// More products than this are counted but not numbered.
constexpr int64_t kMaxNumbered = int64_t{kSumOverflow} - (1 << 16);

inline void number_products(kw_context* ctx, ProductPattern& pattern) {
  using Totals = std::array<unsigned long long, kSetupThreads>;
  pattern.entry_starts = kw_scratch<unsigned>(ctx, pattern.a.nnz);
  auto* totals = zeroed_scratch<unsigned long long>(ctx, kSetupThreads);
  for_indices(ctx, pattern.a.nnz, CountEntryProducts{pattern, totals});
  for (const auto total : read_back(ctx, reinterpret_cast<Totals*>(totals)))
    pattern.products += total;
  if (pattern.products > kMaxNumbered) return;
  exclusive_sums(ctx, pattern.entry_starts, pattern.a.nnz);
  const int64_t landmarks = ceil_div(pattern.products, kSetupThreads) + 1;
  pattern.landmarks = kw_scratch<int2>(ctx, landmarks);
  for_indices(ctx, landmarks, FindLandmark{pattern});
}

template <typename Visit>
struct VisitProduct {
  ProductPattern pattern;
  Visit visit;

  __device__ void operator()(int64_t index) const { visit(pattern, pattern.product(index)); }
};

// Calls visit(pattern, product) for every product, in no order.
template <typename Visit>
void for_products(kw_context* ctx, const ProductPattern& pattern, Visit visit) {
  for_indices(ctx, pattern.products, VisitProduct<Visit>{pattern, visit});
}

}  // namespace spgemm
