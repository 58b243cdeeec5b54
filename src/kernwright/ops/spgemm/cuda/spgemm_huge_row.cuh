// SpGEMM of a few rows so large that one block for each would set the time. Many blocks share a
// row: they mark its columns in a bitmap in device memory, and add its products in C itself.
//
// The columns that such a row meets again and again would queue in the L2 cache. So each warp
// keeps the first columns that it meets in shared memory, and passes on only their sums.
#pragma once

#include "spgemm_bins.cuh"
#include "spgemm_walk.cuh"

namespace spgemm {

constexpr int kHugeThreads = 256, kHugeChunk = kTileEntries * kHugeThreads, kHotColumns = 128;
constexpr int kHugeSharedBytes = (kHugeChunk + kWarp) * (8 + sizeof(kw_value)) +
                                 kHugeThreads / kWarp * kHotColumns * (4 + sizeof(kw_value));

struct HugeRows {
  RowList list;
  int words, blocks;  // For each row.
  uint2* bitmaps;     // Each mask, and the number of the row's columns before it.

  __device__ uint2* bitmap(int index) const { return bitmaps + int64_t{index} * words; }
};

// Calls visit(batch, stage) for this block's share of a row: chunks of its entries or, where the
// blocks outnumber those, a part of one chunk's products.
template <bool kValues, typename Visit>
__device__ inline void walk_share(const Job& job, const HugeRows& huge, SharedArena arena,
                                  Visit visit) {
  const BinnedRow row = huge.list.rows[blockIdx.x / huge.blocks];
  const int block = blockIdx.x % huge.blocks, chunks = ceil_div(row.entries, kHugeChunk);
  const int parts = max(huge.blocks / chunks, 1);
  StagedEntries<kValues> stage(arena, kHugeChunk);
  for (int chunk = block / parts; chunk < chunks; chunk += huge.blocks) {
    const int first = chunk * kHugeChunk;
    stage.load(job, row.first_entry + first, min(kHugeChunk, row.entries - first));
    walk(stage, [&](const Batch& batch) { visit(batch, stage); }, block % parts, parts);
  }
}

// A slot belongs to the first column that asks for it.
class HotColumns {
 public:
  __device__ explicit HotColumns(SharedArena& arena)
      : columns_(arena.take<int>(warp_count() * kHotColumns) + warp_id() * kHotColumns) {
    for (int slot = lane_id(); slot < kHotColumns; slot += kWarp) columns_[slot] = -1;
  }

  __device__ int at(int slot) const { return columns_[slot]; }
  __device__ static int slot_of(int column) { return unsigned(column) % kHotColumns; }

  // The column that held the slot, -1 if this call has taken it, or kRefused. Called by the whole
  // warp. At first only a column that two lanes have may take one, lest a rare one get there first.
  __device__ int claim(int column) {
    int held = columns_[slot_of(column)];
    const bool is_early = claims_++ < kEarlyClaims;
    if (is_early && __popc(__match_any_sync(kAllLanes, column)) == 1 && held == -1) held = kRefused;
    __syncwarp();
    if (held == -1) held = atomicCAS(columns_ + slot_of(column), -1, column);
    __syncwarp();
    return held;
  }

 private:
  static constexpr int kRefused = -2, kEarlyClaims = 16;
  unsigned claims_ = 0;
  int* const columns_;
};

__global__ void __launch_bounds__(kHugeThreads)
    mark_huge(const __grid_constant__ Job job, const HugeRows huge) {
  uint2* const bitmap = huge.bitmap(blockIdx.x / huge.blocks);
  SharedArena arena{kHugeSharedBytes};
  HotColumns hot(arena);
  walk_share<false>(job, huge, arena, [&](const Batch& batch, const auto&) {
    int columns[kBatch];
#pragma unroll
    for (int j = 0; j < kBatch; ++j) columns[j] = __ldg(job.b.columns + batch.positions[j]);
#pragma unroll
    for (int column : columns) {
      if (hot.claim(column) == column) continue;
      atomicOr(&bitmap[column / kWordBits].x, 1u << column % kWordBits);
    }
  });
}

// A block for each row. A warp takes a run of words.
__global__ void __launch_bounds__(kMaxBlockThreads)
    rank_huge(const __grid_constant__ Job job, const HugeRows huge) {
  const Overlap overlap;
  uint2* const bitmap = huge.bitmap(blockIdx.x);
  const int share = per_thread(huge.words) * kWarp, begin = warp_id() * share;
  const int end = min(begin + share, huge.words);
  unsigned size = 0;
#pragma unroll 8
  for (int word = begin + lane_id(); word < end; word += kWarp) size += __popc(bitmap[word].x);
  const Scan all = block_scan(size);
  if (thread_id() == 0) job.c_offsets[huge.list.rows[blockIdx.x].row] = all.total;
  size = __shfl_sync(kAllLanes, all.before, 0);
#pragma unroll 4
  for (int first = begin; first < end; first += kWarp) {
    const int word = first + lane_id();
    const Scan scan = Group<kWarp>::scan(word < end ? __popc(bitmap[word].x) : 0);
    if (word < end) bitmap[word].y = size + scan.before;
    size += scan.total;
  }
}

// Writes the rows' columns, and zeroes their values.
__global__ void __launch_bounds__(kHugeThreads)
    clear_huge(const __grid_constant__ Job job, const HugeRows huge) {
  const int index = blockIdx.x / huge.blocks, start = job.c_offsets[huge.list.rows[index].row];
  const int first = (blockIdx.x % huge.blocks * warp_count() + warp_id()) * kWarp;
  for (int from = first; from < huge.words; from += huge.blocks * kHugeThreads) {
    const int word = from + lane_id();
    const uint2 own = word < huge.words ? huge.bitmap(index)[word] : uint2{};
    for (unsigned left = __ballot_sync(kAllLanes, own.x != 0); left; left &= left - 1) {
      const int owner = __ffs(left) - 1;
      const unsigned mask = __shfl_sync(kAllLanes, own.x, owner);
      const int place = __shfl_sync(kAllLanes, own.y, owner) + Group<kWarp>::count_before(mask);
      if (!(mask >> lane_id() & 1)) continue;
      job.c_columns[start + place] = (from + owner) * kWordBits + lane_id();
      job.c_values[start + place] = 0;
    }
  }
}

__global__ void __launch_bounds__(kHugeThreads)
    add_huge(const __grid_constant__ Job job, const HugeRows huge) {
  const Overlap overlap;
  const int index = blockIdx.x / huge.blocks;
  const uint2* const bitmap = huge.bitmap(index);
  kw_value* const row_values = job.c_values + job.c_offsets[huge.list.rows[index].row];
  const auto add_to_c = [&](int column, kw_value value) {
    const uint2 word = __ldg(bitmap + column / kWordBits);
    atomicAdd(row_values + (word.y + __popc(word.x & low_bits(column % kWordBits))), value);
  };
  SharedArena arena{kHugeSharedBytes};
  HotColumns hot(arena);
  kw_value* const sums = arena.take<kw_value>(warp_count() * kHotColumns) + warp_id() * kHotColumns;
  for (int slot = lane_id(); slot < kHotColumns; slot += kWarp) sums[slot] = 0;
  walk_share<true>(job, huge, arena, [&](const Batch& batch, const StagedEntries<true>& stage) {
    int columns[kBatch];
    kw_value products[kBatch];
#pragma unroll
    for (int j = 0; j < kBatch; ++j) {
      columns[j] = __ldg(job.b.columns + batch.positions[j]);
      products[j] = __ldg(job.b.values + batch.positions[j]) * stage.scales[batch.entries[j]];
    }
#pragma unroll
    for (int j = 0; j < kBatch; ++j) {
      const int held = hot.claim(columns[j]);
      if (batch.repeats(j)) continue;
      if (held == -1 || held == columns[j]) {
        atomicAdd(sums + hot.slot_of(columns[j]), products[j]);
      } else {
        add_to_c(columns[j], products[j]);
      }
    }
  });
  __syncwarp();
  for (int slot = lane_id(); slot < kHotColumns; slot += kWarp) {
    if (hot.at(slot) >= 0) add_to_c(hot.at(slot), sums[slot]);
  }
}

}  // namespace spgemm
