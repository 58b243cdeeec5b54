// A block for each row of a list: as a tile if its products fit in registers, else as a long row.
#pragma once

#include "spgemm_bins.cuh"
#include "spgemm_long_row.cuh"
#include "spgemm_tile.cuh"

namespace spgemm {

template <bool kValues>
__global__ void __launch_bounds__(kMaxBlockThreads, 1)
    tile_rows(const __grid_constant__ Job job, const RowList list) {
  const Overlap overlap;
  const auto [row, first_entry, entries, detail] = list.rows[blockIdx.x];
  multiply_tile<kValues>(job, {row, row, first_entry, Task::tile_extent(1, entries)});
}

__device__ inline Task long_row_task(const BinnedRow& row) {
  return {row.row, row.row, row.first_entry, Task::long_row_extent(row.entries)};
}

__global__ void __launch_bounds__(kMaxBlockThreads, 1)
    fill_long_rows(const __grid_constant__ Job job, const RowList list) {
  const Overlap overlap;
  LongRow<true>(job, long_row_task(list.rows[blockIdx.x])).multiply();
}

// Where the host does not know the list's length, the device has it in `count`.
__global__ void __launch_bounds__(kMaxBlockThreads, 1)
    count_long_rows(const __grid_constant__ Job job, RowList list, const int* count) {
  const Overlap overlap;
  if (count) list.count = *count;
  for (unsigned index = blockIdx.x; index < unsigned(list.count); index += gridDim.x) {
    LongRow<false>(job, long_row_task(list.rows[index])).multiply();
    __syncthreads();
  }
}

}  // namespace spgemm
