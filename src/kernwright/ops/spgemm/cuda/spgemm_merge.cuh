// Thread-per-row SpGEMM, for rows of a few entries, such as a two-dimensional stencil's. It merges
// the rows of B with their heads in registers: once to count, and once with values.
#pragma once

#include "spgemm_direct.cuh"

namespace spgemm {

constexpr int kMergeThreads = 128;
constexpr int kMergeProducts = 1024;  // More in one row would keep the other threads waiting.

template <int kEntries>
struct Merge {
  int begins[kEntries], ends[kEntries];
  kw_value scales[kEntries];
  int used;  // The most entries in any of the warp's rows.

  // Calls emit(column, value) in the order of the columns. A warp of short rows takes a version
  // with fewer heads.
  template <bool kValues, int kUsed = kEntries, typename Emit>
  __device__ void run(const kw_csr& b, Emit emit) const {
    if constexpr (kUsed > 3) {
      constexpr int kFewer = kUsed > 5 ? kUsed - 2 : kUsed - 1;
      if (used <= kFewer) return run<kValues, kFewer>(b, emit);
    }
    // threadIdx.y is zero, which the compiler cannot know.
    const kw_index* columns = offset_in_registers(b.columns, threadIdx.y);
    const kw_value* values = offset_in_registers(b.values, threadIdx.y);
    int positions[kUsed], heads[kUsed];
#pragma unroll
    for (int j = 0; j < kUsed; ++j) {
      positions[j] = begins[j];
      heads[j] = begins[j] < ends[j] ? __ldg(columns + begins[j]) : INT_MAX;
    }
    for (;;) {
      int column = heads[0];
#pragma unroll
      for (int j = 1; j < kUsed; ++j) column = min(column, heads[j]);
      if (column == INT_MAX) return;
      kw_value factors[kUsed];
      bool hits[kUsed];
#pragma unroll
      for (int j = 0; j < kUsed; ++j) {
        hits[j] = heads[j] == column;
        if (kValues) factors[j] = hits[j] ? __ldg(values + positions[j]) : 0;
        if (hits[j]) ++positions[j], heads[j] = INT_MAX;
        if (hits[j] & (positions[j] < ends[j])) heads[j] = __ldg(columns + positions[j]);
      }
      kw_value sum = 0;
#pragma unroll
      for (int j = 0; j < kUsed; ++j) {
        if (kValues && hits[j]) sum += factors[j] * scales[j];
      }
      emit(column, sum);
    }
  }
};

template <int kEntries>
__global__ void __launch_bounds__(kMergeThreads, kEntries <= 7 ? 8 : 6)
    direct_merges(const __grid_constant__ Job job, const DirectGrid direct) {
  const RowRange range(job, direct);
  const int row = range.first + min(thread_id(), range.count - 1);
  const bool has_row = thread_id() < range.count;
  const int first = __ldg(job.a.offsets + row);
  const int entries = has_row ? __ldg(job.a.offsets + row + 1) - first : 0;
  Merge<kEntries> merge = {};
  merge.used = __reduce_max_sync(kAllLanes, entries);
  bool too_large = entries > kEntries;
  if (entries > 0) {
#pragma unroll
    for (int j = 0; j < kEntries; ++j) {
      const int position = first + min(j, entries - 1);
      const kw_index* offsets = job.b.offsets + __ldg(job.a.columns + position);
      merge.scales[j] = __ldg(job.a.values + position);
      merge.begins[j] = __ldg(offsets);
      merge.ends[j] = j < entries ? __ldg(offsets + 1) : 0;
    }
#pragma unroll
    for (int j = 0; j < kEntries; ++j) {
      too_large |= merge.ends[j] - merge.begins[j] > kMergeProducts / kEntries;
    }
  }
  if (__syncthreads_or(too_large)) return range.give_up(job);

  unsigned own_size = 0;
  merge.template run<false>(job.b, [&](int, kw_value) { ++own_size; });
  const Scan scan = block_scan(own_size);
  const int size = scan.total;
  post_size(job, blockIdx.x, size);

  const SharedArena arena{job.shared_bytes};
  const bool held = size <= Slots::capacity(arena);
  const Slots slots(arena, held ? size : 0);
  int place = scan.before;
  if (held) {
    merge.template run<true>(job.b, [&](int column, kw_value value) {
      slots.columns[place] = column;
      slots.values[place++] = value;
    });
  }
  const int start = range.await_position(job, size);
  if (start < 0) return;
  if (has_row) job.c_offsets[row] = start + scan.before;
  if (held) return slots.store(job, start, size);
  merge.template run<true>(job.b, [&](int column, kw_value value) {
    job.c_columns[start + place] = column;
    job.c_values[start + place++] = value;
  });
}

}  // namespace spgemm
