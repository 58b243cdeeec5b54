// A group of lanes' iterator over the products of a row.
#pragma once

#include "spgemm_bins.cuh"

namespace spgemm {

constexpr int kWalkSteps = 4;  // In flight.

// What a lane has of kWalkSteps steps.
struct WalkBatch {
  int most;                 // Products left to any group of the warp.
  int left;                 // Step j has a product for this lane if j * lanes is less.
  int entries[kWalkSteps];  // In the stage.
  int turns[kWalkSteps];    // Counts the entries within a step.
  unsigned positions[kWalkSteps];
};

// What an entry of A meets.
struct Extent {
  unsigned begin, length;
  bool repeats;
};

// Consecutive entries of A that meet rows of B with the same columns.
struct MergedEntries {
  unsigned length : 16, first : 8, count : 8;
};

// Neighbouring lanes take neighbouring products, whatever the length of B's rows. A row has fewer
// than 2^24 products. Without values, and with `kMerged`, entries that merge are walked once.
template <int kLanes, bool kValues, bool kMerged = false>
class GroupWalker {
  using Lanes = Group<kLanes>;
  static constexpr int kStaged = 2 * kLanes, kWindow = kLanes * kWordBits;
  static constexpr int kScaleRows = kMerged ? kMostMerged : kValues;

 public:
  static constexpr int kBytes =
      kLanes * 4 + kStaged * (4 + 4 * kMerged + kScaleRows * sizeof(kw_value));

  __device__ explicit GroupWalker(SharedArena& arena)
      : heads_(arena.take<unsigned>(kLanes)),
        shifts_(arena.take<unsigned>(kStaged)),
        merged_(arena.take<MergedEntries>(kMerged ? kStaged : 0)),
        scales_(arena.take<kw_value>(kScaleRows * kStaged)) {}

  __device__ kw_value scale(int entry, int row = 0) const { return scales_[row * kStaged + entry]; }
  __device__ MergedEntries merged(int entry) const { return merged_[entry]; }

  // Calls visit(batch). extent_of(column of A) gives an Extent. With `kMerged`, the stage has the
  // values of `rows` rows of A from this one on.
  template <typename ExtentOf, typename Visit>
  __device__ void walk(const kw_csr& a, const BinnedRow& row, int rows, ExtentOf extent_of,
                       Visit visit) const {
    const int most_entries = warp_most(row.entries);
#pragma unroll 1
    for (int chunk = 0; chunk < most_entries; chunk += kStaged) {
      unsigned starts[2];
      if (kMerged) stage_values(a, row, rows, chunk);
      const int products = stage(a, row, chunk, extent_of, starts), most = warp_most(products);
      int last_entry = products ? -1 : 0;
#pragma unroll 1
      for (int from = 0; from < most; from += kWalkSteps * kLanes) {
        if (from % kWindow == 0) mark_heads(starts, from);
        WalkBatch batch = locate(from, products, last_entry);
        batch.most = most - from;
        visit(batch);
      }
      __syncwarp();
    }
  }

 private:
  __device__ void stage_values(const kw_csr& a, const BinnedRow& row, int rows, int chunk) const {
#pragma unroll
    for (int i = 0; i < kScaleRows * 2; ++i) {
      const int entry = chunk + i % 2 * kLanes + Lanes::lane();
      const unsigned position = unsigned(row.first_entry) + i / 2 * row.entries + entry;
      const bool exists = i / 2 < rows && entry < row.entries;
      scales_[i * kLanes + Lanes::lane()] = exists ? __ldg(a.values + position) : 0;
    }
  }

  // Returns the chunk's products. `starts` become the first products of this lane's entries.
  template <typename ExtentOf>
  __device__ int stage(const kw_csr& a, const BinnedRow& row, int chunk, ExtentOf extent_of,
                       unsigned (&starts)[2]) const {
    constexpr int kCountShift = 24;
    int inner[2];
    kw_value scales[2] = {};
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      const int entry = chunk + 2 * Lanes::lane() + j;
      const unsigned position = unsigned(row.first_entry) + entry;
      inner[j] = entry < row.entries ? __ldg(a.columns + position) : -1;
      if (kValues && !kMerged && entry < row.entries) scales[j] = __ldg(a.values + position);
    }
    Extent extents[2];
#pragma unroll
    for (int j = 0; j < 2; ++j) extents[j] = inner[j] < 0 ? Extent{} : extent_of(inner[j]);
    unsigned joined = 0;  // A bit for each entry from this lane's on that joins the one before.
    if (kMerged || !kValues) {
      const int earlier = __shfl_up_sync(kAllLanes, inner[1], 1, kLanes);
      joined = (extents[0].repeats && inner[0] == earlier + 1 && Lanes::lane() > 0) |
               (extents[1].repeats && inner[1] == inner[0] + 1) << 1;
    }
    if (kMerged) {
      const unsigned later = __shfl_down_sync(kAllLanes, joined, 1, kLanes);
      if (Lanes::lane() < kLanes - 1) joined |= later << 2;
    }
    unsigned amounts[2];
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      const bool leads = extents[j].length > 0 && !(joined >> j & 1);
      amounts[j] = leads ? extents[j].length + (1 << kCountShift) : 0;
    }
    const Scan scan = Lanes::scan(amounts[0] + amounts[1]);
    unsigned before = scan.before;
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      const unsigned own = 2 * Lanes::lane() + j, staged = before >> kCountShift;
      starts[j] = amounts[j] ? before % (1 << kCountShift) : INT_MAX;
      if (!amounts[j]) continue;
      shifts_[staged] = extents[j].begin - starts[j];
      if (kMerged) merged_[staged] = {extents[j].length, own, unsigned(__ffs(~joined >> (j + 1)))};
      if (kValues && !kMerged) scales_[staged] = scales[j];
      before += amounts[j];
    }
    return scan.total % (1 << kCountShift);
  }

  __device__ void mark_heads(const unsigned (&starts)[2], int from) const {
    __syncwarp();
    heads_[Lanes::lane()] = 0;
    __syncwarp();
#pragma unroll
    for (unsigned start : starts) {
      if (start - from < kWindow) {
        atomicOr(heads_ + (start - from) / kWordBits, 1u << start % kWordBits);
      }
    }
    __syncwarp();
  }

  __device__ WalkBatch locate(unsigned from, int products, int& last_entry) const {
    using Words = Pack<unsigned, kWalkSteps * kLanes / kWordBits>;
    const Words words = *reinterpret_cast<const Words*>(heads_ + from % kWindow / kWordBits);
    WalkBatch batch;
    const unsigned first = from + Lanes::lane(), so_far = low_bits(Lanes::lane() + 1) & ~1u;
    batch.left = products - first;
#pragma unroll
    for (int j = 0; j < kWalkSteps; ++j) {
      const unsigned heads = words.at[j * kLanes / kWordBits] >> j * kLanes % kWordBits;
      batch.turns[j] = __popc(heads & so_far);
      batch.entries[j] = last_entry + (heads & 1) + batch.turns[j];
      batch.positions[j] = shifts_[batch.entries[j]] + first + j * kLanes;
      last_entry += __popc(heads & low_bits(kLanes));
    }
    return batch;
  }

  unsigned *const heads_, *const shifts_;
  MergedEntries* const merged_;
  kw_value* const scales_;
};

}  // namespace spgemm
