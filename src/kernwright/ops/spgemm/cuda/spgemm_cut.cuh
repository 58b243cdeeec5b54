// Cuts a block's run of rows into tasks, each as full as it can be.
#pragma once

#include "spgemm_task.cuh"

namespace spgemm {

constexpr int kPlanThreads = 256;
constexpr int kPlanRowsEach = 4;
constexpr int kPlanRows = kPlanThreads * kPlanRowsEach;
// Product counts saturate here, which keeps every sum within 32 bits.
constexpr unsigned kManyProducts = 1u << 20;

enum PlanSum { kTasksSum, kHeavySum, kBoundSum, kPlanSums };

struct TaskPlan {
  int block_rows, block_entries;  // A block takes either so many, or a mixture.
  int tile_rows, tile_products;
  unsigned heavy_products;
  int max_blocks;
  // Two sets of prefix sums alternate: each call uses one and zeroes the other.
  GridPrefixSum::Word *prefix_sums, *next_prefix_sums;

  __device__ GridPrefixSum prefix_sum(int which) const {
    return {prefix_sums + which * GridPrefixSum::words_for(max_blocks), max_blocks};
  }
};

// A row's share of a tile, by whichever of products, entries and rows it uses up fastest.
__device__ inline unsigned row_weight(const TaskPlan& plan, unsigned products, unsigned entries) {
  const unsigned by_entries = min(entries, kManyProducts) * (kTileProducts / kTileEntries);
  const unsigned by_rows = ceil_div<int>(plan.tile_products, plan.tile_rows);
  return min(max(max(products, by_entries), by_rows), unsigned(plan.tile_products + 1));
}

// Follows `next` from row 0 by pointer doubling. starts[j] becomes the first row of task
// thread_id() * kPlanRowsEach + j, or `rows` if there is no such task.
__device__ inline void find_task_starts(const short* next, int rows, int (&starts)[kPlanRowsEach]) {
  __shared__ short jumps[2][kPlanRows + 1];
  const short* jump = next;
  for (int& start : starts) start = 0;
  int round = 0;
  for (; jump[0] < rows; ++round) {
    short* doubled = jumps[round % 2];
    for (int row = thread_id(); row <= rows; row += kPlanThreads) doubled[row] = jump[jump[row]];
#pragma unroll
    for (int j = 0; j < kPlanRowsEach; ++j) {
      if ((thread_id() * kPlanRowsEach + j) >> round & 1) starts[j] = jump[starts[j]];
    }
    jump = doubled;
    __syncthreads();
  }
#pragma unroll
  for (int j = 0; j < kPlanRowsEach; ++j) {
    if ((thread_id() * kPlanRowsEach + j) >> round) starts[j] = rows;
  }
}

// From the weights of the rows before each, finds the end of a task that starts at each row, and
// then the tasks.
__device__ inline void cut_rows(const TaskPlan& plan, const unsigned* weights, int rows,
                                short* next, int (&starts)[kPlanRowsEach]) {
  for (int row = thread_id(); row <= rows; row += kPlanThreads) {
    const int reach = min(rows - row, plan.tile_rows) + 1;
    const int fitting = last_at_most(weights + row, reach, weights[row] + plan.tile_products);
    next[row] = min(row + max(fitting, 1), rows);
  }
  __syncthreads();
  find_task_starts(next, rows, starts);
}

}  // namespace spgemm
