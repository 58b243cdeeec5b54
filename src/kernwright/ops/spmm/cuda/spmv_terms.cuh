// The layout and load order of a thread's entries in SpMV.
#pragma once

#include "spmm_host.cuh"

namespace {

using ValuePair = Pack<kw_value, 2>;

inline unsigned prefetch_lines(kw_context* ctx, const HostCsr& a) {
  return ceil_div(prefetch_bytes(ctx, a), kPrefetchBytes);
}

// A thread's entries, and their factors from x.
template <int kEntries>
struct Terms {
  ValuePair values[kEntries / 2];
  kw_value factors[kEntries];

  __device__ void load_values(const ValuePair* first) {
#pragma unroll
    for (int i = 0; i < kEntries / 2; ++i) values[i] = load_streaming<ValuePair>(first + i * kWarp);
    keep_order();
  }

  template <typename ColumnOf>
  __device__ void gather(const kw_value* x, ColumnOf column_of) {
#pragma unroll
    for (int i = 0; i < kEntries; ++i) factors[i] = load_cached<kw_value>(x + column_of(i));
    keep_order();
  }

  // Follows the loads of the columns. Meanwhile the first `lines` threads ask L2 for x.
  //
  // Staggered, the values are asked for last. That costs one more trip to memory, but x is then
  // gathered while the values stream, and does not queue behind all of them.
  template <bool kStaggered, typename ColumnOf>
  __device__ void load(const ValuePair* first, const kw_value* x, ColumnOf column_of,
                       unsigned thread, unsigned lines) {
    if (kStaggered) {
      keep_order();
    } else {
      load_values(first);
    }
    if (thread < lines) prefetch(x + size_t{thread} * (kPrefetchBytes / sizeof(kw_value)));
    keep_order();
    gather(x, column_of);
    if (kStaggered) load_values(first);
  }

  __device__ kw_value add(int i, kw_value sum) const {
    const kw_value value = values[i / 2].at[i % 2];
    return is_padding(value) ? sum : fma(value, factors[i], sum);
  }
};

// Where the value of a block's place is stored, so that each load of a warp is contiguous.
__host__ __device__ inline int value_position(int place, int entries) {
  const int thread = place / entries, i = place % entries;
  return ((thread / kWarp * (entries / 2) + i / 2) * kWarp + thread % kWarp) * 2 + i % 2;
}

}  // namespace
