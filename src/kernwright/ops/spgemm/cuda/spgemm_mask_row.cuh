// SpGEMM of rows whose products collide often, or whose columns cluster. A group of lanes gathers a
// row's columns in a hash table of (word, mask) pairs. Only the words are sorted, and counting bits
// then gives each product its place. The counting pass saves the table for the filling pass.
#pragma once

#include "spgemm_group_walk.cuh"
#include "spgemm_packed.cuh"
#include "spgemm_sample.cuh"

namespace spgemm {

constexpr int kRankBits = log2_of(kMostMaskEntries + 1), kSlotBits = log2_of(2 * kMostMaskWords);
constexpr int kMostMaskColumns = (1 << (kWordBits - kRankBits + kWordShift)) - kWordBits;
constexpr int kMaskThreads = 64;

__host__ __device__ constexpr int most_words_for(int lanes) {
  return lanes == kWarp ? kMostMaskWords : 8 * lanes;
}

struct MaskBin {
  RowList list;
  int slots, most_words;  // Of a row's table.
  int hash_shift;
  int most_entries;  // Of a row of C. A larger row is spilled, and left to a block.
  int group_bytes;
  int rows_each;  // Of the list, for a group. Above 1, a row is done with those that repeat it.
  // For each row, `most_words` of its table's pairs and their slots. A pair's word stands above
  // the number of the row's columns before it.
  uint2* saved_pairs;
  uint16_t* saved_slots;
  int* longest;
  BinnedRow* spilled;
  int* spilled_count;

  // Calls visit(index, row, rows that it stands for) for a group's rows.
  template <int kLanes, bool kMerged, typename Visit>
  __device__ void for_rows(Visit visit) const {
    const int each = kMerged ? rows_each : 1;
#pragma unroll 1
    for (int k = 0; k < each; ++k) {
      const int index = Group<kLanes>::in_grid() * each + k;
      const BinnedRow row = list.at(index);
      const int rows = each == 1 ? 1 : warp_most(row.detail % (1 << kMergedBits));
      if (rows) visit(index, row, rows);
      __syncwarp();
    }
  }

  __device__ unsigned home(unsigned word) const { return scramble(word) >> hash_shift; }
  __device__ unsigned next(unsigned slot, int probe) const { return (slot + probe) & (slots - 1); }
};

template <int kLanes>
class MaskCounter {
  using Lanes = Group<kLanes>;
  static constexpr unsigned kNoWord = UINT_MAX;
  static constexpr int kMostProbes = 24;

 public:
  static constexpr int bytes(int slots, int most_words) {
    return GroupWalker<kLanes, false>::kBytes + slots * sizeof(uint2) + most_words * 4;
  }

  __device__ MaskCounter(const MaskBin& bin, SharedArena arena)
      : bin_(bin),
        walker_(arena),
        words_(arena.take<unsigned>(bin.slots)),
        masks_(arena.take<unsigned>(bin.slots)),
        keys_(arena.take<unsigned>(bin.most_words)) {}

  __device__ void count(const Job& job, const PackedRows& packed, int index, BinnedRow row,
                        int rows) {
#pragma unroll 1
    for (int i = Lanes::lane(); i < bin_.slots / 4; i += kLanes) {
      reinterpret_cast<uint4*>(words_)[i] = {kNoWord, kNoWord, kNoWord, kNoWord};
      reinterpret_cast<uint4*>(masks_)[i] = {};
    }
    const auto extent_of = [&](int inner) {
      const PackedRow met = packed.row(inner);
      full_ |= met.too_long;
      return Extent{met.begin, met.pairs, met.repeats};
    };
    walker_.walk(job.a, row, 1, extent_of, [&](const WalkBatch& batch) { mark(packed, batch); });
    __syncwarp();
    int words = list_words();
    bool spills = Lanes::ballot(full_) || words > bin_.most_words;
    if (spills) words = 0;
    const int size = save(index, words);
    spills |= size > bin_.most_entries;
    if (row.row < 0 || Lanes::lane() >= rows) return;
    if (Lanes::lane() == 0) bin_.list.rows[index].detail = spills ? 0 : words << kMergedBits | rows;
    row.row += Lanes::lane();
    row.first_entry += Lanes::lane() * row.entries;
    job.c_offsets[row.row] = size;
    if (spills) {
      bin_.spilled[atomicAdd(bin_.spilled_count, 1)] = row;
    } else if (size > __ldca(bin_.longest)) {
      atomicMax(bin_.longest, size);
    }
  }

 private:
  // The loop is the same for all lanes, or the compiler would guard every later collective.
  __device__ void mark(const PackedRows& packed, const WalkBatch& batch) {
    uint2 pairs[kWalkSteps];
    unsigned slots[kWalkSteps];
    bool present[kWalkSteps];
#pragma unroll
    for (int j = 0; j < kWalkSteps; ++j) {
      present[j] = j * kLanes < batch.left;
      pairs[j] = present[j] ? __ldg(packed.pairs + batch.positions[j]) : uint2{};
    }
    unsigned held[kWalkSteps];
#pragma unroll
    for (int j = 0; j < kWalkSteps; ++j) {
      slots[j] = bin_.home(pairs[j].x);
      held[j] = present[j] ? atomicCAS(words_ + slots[j], kNoWord, pairs[j].x) : kNoWord;
    }
#pragma unroll
    for (int j = 0; j < kWalkSteps; ++j) {
      const auto is_taken = [&] { return held[j] != kNoWord && held[j] != pairs[j].x; };
#pragma unroll 1
      for (int probe = 1; __any_sync(kAllLanes, is_taken()); ++probe) {
        if (probe == kMostProbes) {
          full_ |= is_taken();
          break;
        }
        if (!is_taken()) continue;
        slots[j] = bin_.next(slots[j], probe);
        held[j] = atomicCAS(words_ + slots[j], kNoWord, pairs[j].x);
      }
      if (present[j]) atomicOr(masks_ + slots[j], pairs[j].y);
    }
  }

  // Lists the words, each above its slot, and returns their number.
  __device__ int list_words() const {
    int words = 0;
#pragma unroll 1
    for (int from = 0; from < bin_.slots; from += 4 * kLanes) {
      const int slot = from + 4 * Lanes::lane();
      Pack<unsigned, 4> own = {kNoWord, kNoWord, kNoWord, kNoWord};
      if (slot < bin_.slots) own = *reinterpret_cast<const Pack<unsigned, 4>*>(words_ + slot);
      unsigned held = 0;
#pragma unroll
      for (unsigned word : own.at) held += word != kNoWord;
      const Scan scan = Lanes::scan(held);
      unsigned* key = keys_ + words + scan.before;
      words += scan.total;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (own.at[j] == kNoWord || words > bin_.most_words) continue;
        *key++ = own.at[j] << kSlotBits | (slot + j);
      }
    }
    __syncwarp();
    return words;
  }

  template <int kEach>
  __device__ void sort_words(int words, int most) const {
    if constexpr (kEach * kLanes < most_words_for(kLanes)) {
      if (most > kEach * kLanes) return sort_words<2 * kEach>(words, most);
    }
    unsigned keys[kEach];
#pragma unroll
    for (int j = 0; j < kEach; ++j) {
      keys[j] = j * kLanes + Lanes::lane() < words ? keys_[j * kLanes + Lanes::lane()] : UINT_MAX;
    }
    sort_group<kLanes>(keys);
    __syncwarp();
#pragma unroll
    for (int j = 0; j < kEach; ++j) {
      if (Lanes::lane() * kEach + j < words) keys_[Lanes::lane() * kEach + j] = keys[j];
    }
    __syncwarp();
  }

  // Returns the row's size.
  __device__ int save(int index, int words) const {
    const int most = warp_most(words);
    sort_words<1>(words, most);
    const int64_t saved = int64_t{index} * bin_.most_words;
    int size = 0;
#pragma unroll 1
    for (int from = 0; from < most; from += kLanes) {
      const int i = from + Lanes::lane();
      const unsigned key = i < words ? keys_[i] : 0, slot = key % (1 << kSlotBits);
      const uint2 pair = {key >> kSlotBits, i < words ? masks_[slot] : 0};
      const Scan scan = Lanes::scan(__popc(pair.y));
      if (i < words) {
        bin_.saved_pairs[saved + i] = {pair.x << kRankBits | (size + scan.before), pair.y};
        bin_.saved_slots[saved + i] = slot;
      }
      size += scan.total;
    }
    return size;
  }

  const MaskBin& bin_;
  const GroupWalker<kLanes, false> walker_;
  unsigned *const words_, *const masks_, *const keys_;
  unsigned full_ = false;
};

template <int kLanes, bool kMerged>
class MaskFiller {
  using Lanes = Group<kLanes>;
  using Walker = GroupWalker<kLanes, true, kMerged>;
  static constexpr int kRows = kMerged ? kMostMerged : 1;  // Of A, and of B, in one step.

 public:
  static constexpr int bytes(int slots, int sums) {
    return Walker::kBytes + slots * sizeof(uint2) + sums * sizeof(kw_value);
  }

  __device__ MaskFiller(const MaskBin& bin, SharedArena arena)
      : bin_(bin),
        walker_(arena),
        table_(arena.take<uint2>(bin.slots)),
        sums_(arena.take<kw_value>(0)) {}

  __device__ void fill(const Job& job, const PackedRows& packed, int index, BinnedRow row,
                       int rows) const {
    const bool has_row = row.detail > 0;
    if (!has_row) row.entries = 0;
    const int start = has_row ? job.c_offsets[row.row] : 0;
    const int size = has_row ? job.c_offsets[row.row + 1] - start : 0;
    int* const columns = reinterpret_cast<int*>(sums_);
    restore(index, row.detail >> kMergedBits, columns);
    __syncwarp();
#pragma unroll 2
    for (int i = Lanes::lane(); i < size; i += kLanes) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        if (r < rows) job.c_columns[start + r * size + i] = columns[i];
      }
    }
    __syncwarp();
#pragma unroll 2
    for (int i = Lanes::lane(); i < rows * size; i += kLanes) sums_[i] = 0;
    const auto extent_of = [&](int inner) {
      const unsigned begin = __ldg(job.b.offsets + inner), end = __ldg(job.b.offsets + inner + 1);
      return Extent{begin, end - begin, kMerged && packed.row(inner).repeats};
    };
    walker_.walk(job.a, row, rows, extent_of,
                 [&](const WalkBatch& batch) { add(job.b, batch, rows, size); });
#pragma unroll 2
    for (int i = Lanes::lane(); i < rows * size; i += kLanes) job.c_values[start + i] = sums_[i];
  }

 private:
  // No search passes an empty slot, so those need no clearing.
  __device__ void restore(int index, int words, int* columns) const {
    const int64_t saved = int64_t{index} * bin_.most_words;
#pragma unroll 1
    for (int i = Lanes::lane(); i < words; i += kLanes) {
      const uint2 pair = __ldcs(bin_.saved_pairs + saved + i);
      table_[__ldcs(bin_.saved_slots + saved + i)] = pair;
      const int first = (pair.x >> kRankBits) * kWordBits;
      int* place = columns + pair.x % (1 << kRankBits) + __popc(pair.y);
#pragma unroll 1
      for (unsigned left = pair.y; left;) {
        const int bit = kWordBits - 1 - __clz(left);
        *--place = first + bit;
        left ^= 1u << bit;
      }
    }
  }

  // The products of one entry have different columns. So the entries of a step take turns, and
  // need no atomics.
  __device__ void add(const kw_csr& b, const WalkBatch& batch, int rows, int size) const {
    unsigned columns[kWalkSteps];
    kw_value values[kWalkSteps][kRows];
    MergedEntries merged[kWalkSteps];
    uint2 pairs[kWalkSteps];
#pragma unroll
    for (int j = 0; j < kWalkSteps; ++j) {
      const unsigned position = j * kLanes < batch.left ? batch.positions[j] : 0;
      columns[j] = __ldg(b.columns + position);
      values[j][0] = __ldg(b.values + position);
      if constexpr (kMerged) {
        merged[j] = j * kLanes < batch.left ? walker_.merged(batch.entries[j]) : MergedEntries{};
#pragma unroll
        for (int k = 1; k < kMostMerged; ++k) {
          const unsigned below = position + k * merged[j].length;
          values[j][k] = k < merged[j].count ? __ldg(b.values + below) : 0;
        }
      }
    }
    keep_order();
#pragma unroll
    for (int j = 0; j < kWalkSteps; ++j) pairs[j] = table_[bin_.home(columns[j] / kWordBits)];
#pragma unroll
    for (int j = 0; j < kWalkSteps; ++j) {
      if (j > 0 && j * kLanes >= batch.most) break;
      const bool present = j * kLanes < batch.left;
      const unsigned word = columns[j] / kWordBits;
      unsigned before = pairs[j].x - (word << kRankBits);
      if (present && before > kMostMaskEntries) {
        unsigned slot = bin_.home(word), probe = 1;
#pragma unroll 1
        do {
          slot = bin_.next(slot, probe++);
          pairs[j] = table_[slot];
          before = pairs[j].x - (word << kRankBits);
        } while (before > kMostMaskEntries);
      }
      kw_value* sum = sums_ + (before + __popc(pairs[j].y & ~(~0u << columns[j] % kWordBits)));
      kw_value products[kRows];
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const int first = kMerged ? merged[j].first : batch.entries[j];
        products[r] = values[j][0] * walker_.scale(first, r);
#pragma unroll
        for (int k = 1; k < kRows; ++k) {
          if (k < merged[j].count) products[r] += values[j][k] * walker_.scale(first + k, r);
        }
      }
      const int own_turn = present ? batch.turns[j] : -1, last_turn = warp_most(own_turn);
      const auto take_turn = [&](int turn) {
        kw_value old[kRows];
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
          if (own_turn == turn && r < rows) old[r] = sum[r * size];
        }
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
          if (own_turn == turn && r < rows) sum[r * size] = old[r] + products[r];
        }
        __syncwarp();
      };
      take_turn(0);
      take_turn(1);
#pragma unroll 1
      for (int turn = 2; turn <= last_turn; ++turn) take_turn(turn);
    }
  }

  const MaskBin& bin_;
  const Walker walker_;
  uint2* const table_;
  kw_value* const sums_;
};

template <int kLanes>
__device__ inline SharedArena group_arena(const MaskBin& bin) {
  return {bin.group_bytes, Group<kLanes>::in_block() * bin.group_bytes};
}

template <int kLanes>
__global__ void __launch_bounds__(kMaskThreads, kLanes == kWarp ? 20 : 24) count_masked(
    const __grid_constant__ Job job, const __grid_constant__ MaskBin bin, const PackedRows packed) {
  const Overlap overlap;
  bin.for_rows<kLanes, kLanes == kWarp>([&](int index, const BinnedRow& row, int rows) {
    MaskCounter<kLanes>(bin, group_arena<kLanes>(bin)).count(job, packed, index, row, rows);
  });
}

template <int kLanes, bool kMerged>
__global__ void __launch_bounds__(kMaskThreads, kMerged ? 10 : 18) fill_masked(
    const __grid_constant__ Job job, const __grid_constant__ MaskBin bin, const PackedRows packed) {
  const Overlap overlap;
  bin.for_rows<kLanes, kMerged>([&](int index, const BinnedRow& row, int rows) {
    MaskFiller<kLanes, kMerged>(bin, group_arena<kLanes>(bin)).fill(job, packed, index, row, rows);
  });
}

}  // namespace spgemm
