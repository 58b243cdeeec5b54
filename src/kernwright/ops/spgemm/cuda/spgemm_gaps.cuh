// Makes C's offsets in the binned product. Short rows are not counted first: tiles take them in row
// order, and leave gaps for the rows that other methods have sized. Without such rows it is a sum.
#pragma once

#include "spgemm_bins.cuh"
#include "spgemm_cut.cuh"
#include "spgemm_tile.cuh"

namespace spgemm {

constexpr int kHalfBits = 16;  // Sizes are summed in halves, since their sum can pass 32 bits.

constexpr int kSizesEach = 16, kSumRows = kBinThreads * kSizesEach;

// Turns the rows' sizes into C's offsets, and sends their sum.
__global__ void __launch_bounds__(kBinThreads)
    sum_sizes(const __grid_constant__ Job job, const BinTally* tally, BinMail* mail) {
  const int64_t first = int64_t{blockIdx.x} * kSumRows + warp_id() * kWarp * kSizesEach + lane_id();
  unsigned sizes[kSizesEach], halves[2] = {};
#pragma unroll
  for (int j = 0; j < kSizesEach; ++j) {
    sizes[j] = first + j * kWarp < job.a.rows ? job.c_offsets[first + j * kWarp] : 0;
    halves[0] += sizes[j] % (1 << kHalfBits);
    halves[1] += sizes[j] >> kHalfBits;
  }
  Scan scans[2];
  block_scan(halves, scans);
  const int64_t total = (int64_t{scans[1].total} << kHalfBits) + scans[0].total;
  post_size(job, blockIdx.x, total < kSumOverflow ? total : kSumOverflow);
  const unsigned start = await_start(job, blockIdx.x);
  if (blockIdx.x == gridDim.x - 1) {
    send_tally(tally, mail);
    if (thread_id() == 0) mail->box.entries = start + total;
  }
  const unsigned before = (scans[1].before << kHalfBits) + scans[0].before;
  unsigned offset = start + __shfl_sync(kAllLanes, before, 0);
#pragma unroll
  for (int j = 0; j < kSizesEach; ++j) {
    const Scan scan = Group<kWarp>::scan(sizes[j]);
    if (first + j * kWarp <= job.a.rows) job.c_offsets[first + j * kWarp] = offset + scan.before;
    offset += scan.total;
  }
}

// Which rows the tiles take.
struct TiledRows {
  const int* labels;
  unsigned bins;  // A bit for each.

  __device__ bool has(int label) const { return bins >> bin_of(label) & 1; }
};

// Cuts kPlanRows rows into tiles. The last block sends the tally.
__global__ void __launch_bounds__(kPlanThreads)
    cut_tiles(const __grid_constant__ Job job, const TaskPlan plan, const TiledRows tiled,
              BinTally* tally, BinMail* mail) {
  __shared__ int offsets[kPlanRows + 1];
  __shared__ unsigned weights[kPlanRows + 1];  // Of the rows before each.
  __shared__ short next[kPlanRows + 1];        // The end of a tile that starts at each row.
  __shared__ int tiles_before;
  const int first_row = blockIdx.x * kPlanRows, rows = min(kPlanRows, job.a.rows - first_row);
  unsigned own_weights[kPlanRowsEach], sums[4] = {};
  auto& [weight, products, low_sizes, high_sizes] = sums;
#pragma unroll
  for (int j = 0; j < kPlanRowsEach; ++j) {
    const int row = thread_id() * kPlanRowsEach + j, at = first_row + min(row, rows - 1);
    const int label = tiled.labels[at], first = __ldg(job.a.offsets + at);
    const int end = __ldg(job.a.offsets + at + 1);
    own_weights[j] = weight;
    if (row >= rows) continue;
    const unsigned own_products = tiled.has(label) ? label >> kDetailShift : 0;
    const unsigned size = tiled.has(label) ? 0 : job.c_offsets[at];
    offsets[row] = first;
    if (row == rows - 1) offsets[rows] = end;
    weight += row_weight(plan, own_products, end - first);
    products += min(own_products, unsigned(job.b.cols));
    low_sizes += size % (1 << kHalfBits);
    high_sizes += size >> kHalfBits;
  }
  Scan scans[4];
  block_scan(sums, scans);
#pragma unroll
  for (int j = 0; j < kPlanRowsEach; ++j) {
    const int row = thread_id() * kPlanRowsEach + j;
    if (row < rows) weights[row] = scans[0].before + own_weights[j];
  }
  if (thread_id() == 0) {
    weights[rows] = scans[0].total;
    atomicAdd(&tally->tile_products, scans[1].total);
    atomicAdd(&tally->sized_entries, (uint64_t{scans[3].total} << kHalfBits) + scans[2].total);
    __threadfence();
  }
  __syncthreads();
  int starts[kPlanRowsEach];
  cut_rows(plan, weights, rows, next, starts);

  unsigned own_tiles = 0;
  for (int row : starts) own_tiles += row < rows;
  const Scan scan = block_scan(own_tiles);
  if (warp_id() == 0) {
    const GridPrefixSum tiles = plan.prefix_sum(kTasksSum);
    tiles.post(blockIdx.x, scan.total);
    const int before = tiles.sum_before(blockIdx.x);
    if (lane_id() == 0) tiles_before = before;
    __threadfence();
  }
  __syncthreads();
  int index = tiles_before + scan.before;
  for (int row : starts) {
    if (row >= rows) break;
    const bool is_gap = weights[row + 1] - weights[row] > unsigned(plan.tile_products);
    const int entries = is_gap ? 0 : offsets[next[row]] - offsets[row];
    job.list.tasks[index] = {index, first_row + row, offsets[row],
                             Task::tile_extent(next[row] - row, entries)};
    job.sizes.zero(index++);
  }
  if (blockIdx.x != gridDim.x - 1) return;
  send_tally(tally, mail);
  if (thread_id() == 0) mail->tiles = tiles_before + scan.total;
}

// Shared memory after a tile's own: for each gap its place among the tile's entries, and the sum of
// the gaps up to it.
constexpr int gap_bytes(int threads) { return (threads + 2) * sizeof(int2); }

__device__ inline void store_around_gaps(const Job& job, const Slots& slots, int start, int size,
                                         const int2* gaps) {
  int2 coming = *gaps;
  int shifted = start;
#pragma unroll 1
  for (int i = thread_id(); i < size; i += thread_count()) {
#pragma unroll 1
    for (; coming.x <= i; coming = *++gaps) shifted = start + coming.y;
    slots.store_one(job, shifted, i);
  }
}

template <bool kValues>
__global__ void __launch_bounds__(kMaxBlockThreads, 1)
    tiles_with_gaps(const __grid_constant__ Job job, const TiledRows tiled) {
  const Task task = job.list.tasks[blockIdx.x];
  const int rows = task.rows(), row = task.first_row + min(thread_id(), rows - 1);
  const bool is_gap = thread_id() < rows && !tiled.has(__ldg(tiled.labels + row));
  const unsigned own_gap = is_gap ? job.c_offsets[row] : 0;
  TileProducts own;
  if (!expand_tile<kValues, true>(job, task, own, is_gap)) return;  // No such tile is cut.
  const TileRanks ranks = rank_tile<kValues>(job, rows, own);
  Scan gaps[2] = {};
  if (own.has_gaps) {
    __syncthreads();
    block_scan({own_gap, is_gap}, gaps);
  }
  const unsigned size = ranks.size + gaps[0].total;
  if (!job.counted) post_size(job, task.index, size);
  if (!kValues) {
    if (blockIdx.x != gridDim.x - 1) return;
    const int64_t start = await_start(job, task.index);
    if (thread_id() == 0) job.mailbox->entries = start + size;
    return;
  }
  int2* const listed = reinterpret_cast<int2*>(dynamic_shared + job.shared_bytes);
  if (is_gap) listed[gaps[1].before] = make_int2(ranks.row_start, gaps[0].before + own_gap);
  if (thread_id() == 0) listed[gaps[1].total] = make_int2(INT_MAX, 0);
  const Slots slots = sum_tile(job, ranks, own);
  const int start = await_start(job, task.index);
  finish_rows(job, task.first_row + rows, start + size);
  if (thread_id() < rows) job.c_offsets[row] = start + ranks.row_start + gaps[0].before;
  if (!own.has_gaps) return slots.store(job, start, ranks.size);
  store_around_gaps(job, slots, start, ranks.size, listed);
}

}  // namespace spgemm
