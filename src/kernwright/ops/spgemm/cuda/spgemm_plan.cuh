// The load-balancing kernel: counts each row's products, and cuts the rows into even tasks.
#pragma once

#include "spgemm_cut.cuh"

namespace spgemm {

constexpr int kPlanEntriesEach = 8;
constexpr int kPlanEntries = kPlanThreads * kPlanEntriesEach;

// The first row of a block, found by one whole warp with 128 probes at a time.
__device__ inline int find_first_row(const Job& job, const TaskPlan& plan, int block) {
  constexpr int kProbesEach = 4;
  const int64_t target = int64_t{block} * plan.block_rows * plan.block_entries;
  unsigned low = 0, high = job.a.rows;  // It is within these.
  while (low < high) {
    const unsigned stride = ceil_div<unsigned>(high - low, kProbesEach * kWarp);
    unsigned below = 0;
#pragma unroll
    for (int j = 0; j < kProbesEach; ++j) {
      const unsigned row = min(low + (j * kWarp + lane_id() + 1) * stride - 1, high);
      const int64_t entries = __ldg(job.a.offsets + row);
      below += row < high && entries * plan.block_rows + int64_t{row} * plan.block_entries < target;
    }
    low += stride * __reduce_add_sync(kAllLanes, below);
    high = min(low + stride - 1, high);
  }
  return low;
}

// sums[i] becomes the products of the `i` entries of A from `first` on.
__device__ inline void sum_entry_products(const Job& job, int first, int count, unsigned* sums) {
  int inner[kPlanEntriesEach];
#pragma unroll
  for (int j = 0; j < kPlanEntriesEach; ++j) {
    const int i = j * kPlanThreads + thread_id();
    inner[j] = i < count ? __ldg(job.a.columns + first + i) : -1;
  }
  unsigned lengths[kPlanEntriesEach];
#pragma unroll
  for (int j = 0; j < kPlanEntriesEach; ++j) {
    const kw_index* row = job.b.offsets + inner[j];
    lengths[j] = inner[j] < 0 ? 0 : __ldg(row + 1) - __ldg(row);
  }
#pragma unroll
  for (int j = 0; j < kPlanEntriesEach; ++j) {
    sums[j * kPlanThreads + thread_id()] = min(lengths[j], kManyProducts);
  }
  __syncthreads();
  uint4* own = reinterpret_cast<uint4*>(sums) + 2 * thread_id();
  uint4 halves[2] = {own[0], own[1]};
  unsigned sum = 0;
  for (const uint4& half : halves) sum += half.x + half.y + half.z + half.w;
  const Scan scan = block_scan(sum);
  sum = scan.before;
#pragma unroll
  for (int j = 0; j < 2; ++j) {
    const uint4 v = halves[j];
    own[j] = make_uint4(sum, sum + v.x, sum + v.x + v.y, sum + v.x + v.y + v.z);
    sum += v.x + v.y + v.z + v.w;
  }
  if (thread_id() == 0) sums[kPlanEntries] = scan.total;
  __syncthreads();
}

// Entries are spread evenly over the threads, however they fall into rows.
__device__ inline void count_row_products(const Job& job, const int* offsets, int rows,
                                          unsigned* products) {
  __shared__ __align__(16) unsigned sums[kPlanEntries + 1];
  for (int row = thread_id(); row < rows; row += kPlanThreads) products[row] = 0;
  for (int first = offsets[0]; first < offsets[rows];) {
    const int count = min(offsets[rows] - first, kPlanEntries);
    sum_entry_products(job, first, count, sums);
    for (int row = thread_id(); row < rows; row += kPlanThreads) {
      const int begin = min(max(offsets[row] - first, 0), count);
      const int end = min(max(offsets[row + 1] - first, 0), count);
      products[row] = min(products[row] + sums[end] - sums[begin], kManyProducts);
    }
    first += count;
    __syncthreads();
  }
  __syncthreads();
}

// Warps 0 to 2 each post one of the block's amounts. The last block reports the totals.
__device__ inline void share_amounts(const Job& job, const TaskPlan& plan, unsigned amount,
                                     int (&before)[kPlanSums]) {
  const int which = warp_id();
  const bool last_block = blockIdx.x == gridDim.x - 1;
  if (which >= kPlanSums) return;
  const GridPrefixSum prefix_sum = plan.prefix_sum(which);
  prefix_sum.post(blockIdx.x, amount);
  if (which == kBoundSum && !last_block) return;
  const unsigned sum = prefix_sum.sum_before(blockIdx.x);
  if (lane_id() != 0) return;
  before[which] = sum;
  Mailbox& mail = *job.mailbox;
  if (last_block) {
    (which == kTasksSum   ? mail.tasks
     : which == kHeavySum ? mail.heavy_tasks
                          : mail.bound) = int64_t{sum} + amount;
  }
}

__global__ void __launch_bounds__(kPlanThreads) plan_tasks(const Job job, const TaskPlan plan) {
  __shared__ int offsets[kPlanRows + 1];
  __shared__ unsigned products[kPlanRows];
  __shared__ unsigned weights[kPlanRows + 1];  // Of the rows before each.
  __shared__ short next[kPlanRows + 1];        // The end of a task that starts at each row.
  __shared__ int before[kPlanSums];
  __shared__ int row_range[2];

  prefetch_inputs(job);
  if (warp_id() < 2) {
    const int row = find_first_row(job, plan, blockIdx.x + warp_id());
    if (lane_id() == 0) row_range[warp_id()] = row;
  }
  __syncthreads();
  const int first_row = row_range[0], rows = row_range[1] - first_row;
  for (int row = thread_id(); row <= rows; row += kPlanThreads) {
    offsets[row] = __ldg(job.a.offsets + first_row + row);
  }
  const int sum_words = kPlanSums * GridPrefixSum::words_for(plan.max_blocks);
  for (int i = blockIdx.x * kPlanThreads + thread_id(); i < sum_words;
       i += gridDim.x * kPlanThreads) {
    plan.next_prefix_sums[i] = 0;
  }
  __syncthreads();
  count_row_products(job, offsets, rows, products);

  // Sums of weights, and of the rows' bounds. A row that saturated counts as full.
  unsigned own_weights[kPlanRowsEach], sums[2] = {}, saturated = 0;
#pragma unroll
  for (int j = 0; j < kPlanRowsEach; ++j) {
    const int row = thread_id() * kPlanRowsEach + j;
    own_weights[j] = sums[0];
    if (row >= rows) continue;
    sums[0] += row_weight(plan, products[row], offsets[row + 1] - offsets[row]);
    sums[1] += min(products[row], unsigned(job.b.cols));
    saturated |= products[row] == kManyProducts && job.b.cols > kManyProducts;
  }
  Scan scans[2];
  block_scan(sums, scans);
#pragma unroll
  for (int j = 0; j < kPlanRowsEach; ++j) {
    const int row = thread_id() * kPlanRowsEach + j;
    if (row < rows) weights[row] = scans[0].before + own_weights[j];
  }
  if (thread_id() == 0) weights[rows] = scans[0].total;
  const unsigned bound = __syncthreads_or(saturated) ? kSumOverflow : scans[1].total;

  int starts[kPlanRowsEach];
  cut_rows(plan, weights, rows, next, starts);

  const auto is_heavy = [&](int row) { return products[row] >= plan.heavy_products; };
  unsigned counts = 0;  // Tasks in the low half, heavy ones in the high half.
  for (int row : starts) {
    if (row < rows) counts += 1 + (is_heavy(row) << 16);
  }
  const Scan scan = block_scan(counts);
  const unsigned amount = warp_id() == kTasksSum   ? scan.total & 0xffff
                          : warp_id() == kHeavySum ? scan.total >> 16
                                                   : bound;
  share_amounts(job, plan, amount, before);
  __syncthreads();

  int index = before[kTasksSum] + (scan.before & 0xffff);
  int heavy = before[kHeavySum] + (scan.before >> 16);
  for (int row : starts) {
    if (row >= rows) break;
    const int entries = offsets[next[row]] - offsets[row];
    const bool is_long = weights[row + 1] - weights[row] > unsigned(plan.tile_products);
    const int extent =
        is_long ? Task::long_row_extent(entries) : Task::tile_extent(next[row] - row, entries);
    Task& place = is_heavy(row) ? job.list.heavy(heavy++) : job.list.tasks[index - heavy];
    place = {index, first_row + row, offsets[row], extent};
    job.sizes.zero(index++);
  }
}

}  // namespace spgemm
