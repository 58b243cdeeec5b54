// SpGEMM of a tile of short rows. Its products stay in registers, and a trie of bitmaps ranks them.
//
// The first level holds each product's row and the leading bits of its column. Each further
// level has one word for each member of the level above, and holds five more bits. A product's
// rank in the last level is its place in C. The cost grows with the logarithm of the column
// span, and does not depend on how the columns cluster.
#pragma once

#include "spgemm_bitmap.cuh"
#include "spgemm_walk.cuh"

namespace spgemm {

// Enough for the stage, for any level of the trie, and for the slots; they reuse it in turn.
constexpr int tile_shared_bytes(int threads) { return threads * kTileProducts * 12 + 256; }

// One thread's products.
struct TileProducts {
  int batches;
  int valid;  // The products after so many are repeats.
  int columns[kTileProducts];
  int nodes[kTileProducts];  // At first the row within the tile, at last the place in C.
  kw_value values[kTileProducts];
  unsigned firsts;  // A bit for each product known to be the first to reach its place.
  bool has_gaps;

  template <typename Visit>
  __device__ void each(Visit visit) {
#pragma unroll
    for (int batch = 0; batch < kTileProducts / kBatch; ++batch) {
      if (batch >= batches) break;
#pragma unroll
      for (int j = 0; j < kBatch; ++j) visit(batch * kBatch + j);
    }
  }
};

// Returns false if there are too many products. With `kGaps`, each thread says whether the row of
// its number is left out.
template <bool kValues, bool kGaps = false>
__device__ inline bool expand_tile(const Job& job, const Task& task, TileProducts& own,
                                   bool is_gap = false) {
  SharedArena arena{job.shared_bytes};
  const int rows = task.rows(), entries = task.entries();
  StagedEntries<kValues> stage(arena, entries);
  short* entry_rows = arena.take<short>(entries);
  int* row_starts = arena.take<int>(rows);
  bool* gaps = arena.take<bool>(kGaps ? rows : 0);
  const int row_start = __ldg(job.a.offsets + task.first_row + min(thread_id(), rows));
  const auto share_row_start = [&] {
    if (thread_id() < rows) row_starts[thread_id()] = row_start - task.first_entry;
    if (kGaps && thread_id() < rows) gaps[thread_id()] = is_gap;
    own.has_gaps = kGaps && __syncthreads_or(is_gap);
  };
  int row = -1, first_row = -1;  // Of this thread's entries.
  const auto find_row = [&](int position) {
    if (row < 0) row = first_row = last_at_most(row_starts, rows, position);
    while (row + 1 < rows && row_starts[row + 1] <= position) ++row;
    return row;
  };
  const auto is_wanted = [&](int position) { return !own.has_gaps || !gaps[find_row(position)]; };
  stage.load(job, task.first_entry, entries, share_row_start, is_wanted,
             [&](int position, int entry) {
               if (kGaps && row >= 0 && row_starts[row] > position) row = first_row;
               entry_rows[entry] = find_row(position);
             });

  if (stage.products > unsigned(kTileProducts * thread_count())) return false;
  const uint2 share = stage.warp_share();
  const int products = max(int(share.y - share.x), 0);
  own.batches = ceil_div<int>(products, kBatchProducts);
  own.valid = (products - lane_id() + kWarp - 1) >> 5;
  BatchCursor<kValues> cursor(stage, share.x);
  Batch batch;
  own.each([&](int j) {
    if (j % kBatch == 0) batch = cursor.advance();
    own.nodes[j] = batch.entries[j % kBatch];
    own.columns[j] = __ldg(job.b.columns + batch.positions[j % kBatch]);
    if (kValues) own.values[j] = __ldg(job.b.values + batch.positions[j % kBatch]);
  });
  // A loop of its own, so that all the loads above are in flight together.
  own.each([&](int j) {
    if (kValues) own.values[j] *= stage.scales[own.nodes[j]];
    own.nodes[j] = entry_rows[own.nodes[j]];
  });
  return true;
}

struct TileRanks {
  int size;       // Entries of C.
  int row_start;  // Of the row numbered like this thread.
  bool firsts_known;
};

template <bool kValues>
__device__ inline TileRanks rank_tile(const Job& job, int rows, TileProducts& own) {
  Span span;
  own.each([&](int j) { span.include(own.columns[j]); });
  span = block_span(span);

  const unsigned extent = span.last - span.first;
  const unsigned top_bits = thread_count() * kTileProducts * kWordBits;
  int shift = 0;
  while (uint64_t(rows) * ((extent >> shift) + 1) > top_bits) shift += kWordShift;
  const int width = (extent >> shift) + 1;
  own.each([&](int j) {
    own.nodes[j] = own.nodes[j] * width + ((own.columns[j] - span.first) >> shift);
  });
  int row_node = thread_id() < rows ? thread_id() * width : 0;
  int words = ceil_div<int>(rows * width, kWordBits);

  for (;;) {
    SharedArena arena{job.shared_bytes};
    // One word more gives a rank to empty rows at the end.
    const RankBitmap level(arena, words + 1, words <= 3 * thread_count());
    level.clear();
    __syncthreads();
    own.firsts = 0;
    if (level.by_bytes()) {
      own.each([&](int j) { level.mark_byte(own.nodes[j]); });
    } else {
      own.each([&](int j) {
        if (j < own.valid && level.mark_bit(own.nodes[j])) own.firsts |= 1 << j;
      });
    }
    __syncthreads();
    const bool ranked = kValues || shift > 0;
    const int members = level.index(ranked);
    if (!ranked) return {members, 0, false};
    __syncthreads();
    own.each([&](int j) { own.nodes[j] = level.rank(own.nodes[j]); });
    if (kValues) row_node = level.rank(row_node);
    __syncthreads();
    if (shift == 0) return {members, row_node, !level.by_bytes()};

    shift -= kWordShift;
    own.each([&](int j) {
      const unsigned digit = unsigned(own.columns[j] - span.first) >> shift;
      own.nodes[j] = own.nodes[j] * kWordBits + digit % kWordBits;
    });
    if (kValues) row_node *= kWordBits;
    words = members;
  }
}

// Sums the products into slots. A plain store serves where a product is known to be the first.
__device__ inline Slots sum_tile(const Job& job, const TileRanks& ranks, TileProducts& own) {
  const Slots slots(SharedArena{job.shared_bytes}, ranks.size);
  if (!ranks.firsts_known) slots.zero(ranks.size);
  own.each([&](int j) {
    slots.columns[own.nodes[j]] = own.columns[j];
    if (own.firsts >> j & 1) slots.values[own.nodes[j]] = own.values[j];
  });
  __syncthreads();
  const unsigned adding = ~own.firsts & ~(~0u << own.valid);
  if (adding) {
    own.each([&](int j) {
      if (adding >> j & 1) atomicAdd(slots.values + own.nodes[j], own.values[j]);
    });
  }
  return slots;
}

__device__ inline void store_tile(const Job& job, const Task& task, const TileRanks& ranks,
                                  const Slots& slots, int start) {
  if (thread_id() < task.rows()) {
    job.c_offsets[task.first_row + thread_id()] = start + ranks.row_start;
  }
  slots.store(job, start, ranks.size);
}

template <bool kValues>
__device__ inline void multiply_tile(const Job& job, const Task& task) {
  TileProducts own;
  if (!expand_tile<kValues>(job, task, own)) return;  // The plan makes no such tile.
  const TileRanks ranks = rank_tile<kValues>(job, task.rows(), own);
  if (!job.counted) post_size(job, task.index, ranks.size);
  if (!kValues) return;
  const Slots slots = sum_tile(job, ranks, own);
  const int start = await_start(job, task.index);
  finish_rows(job, task.first_row + task.rows(), start + ranks.size);
  store_tile(job, task, ranks, slots, start);
}

}  // namespace spgemm
