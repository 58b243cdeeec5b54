// Warp-per-row SpGEMM, for a row that is mostly a copy of one long row of B: its hub. The few other
// products are counted with a hash set, and later sorted in registers. The hub is in order already,
// so it streams into the places between them.
#pragma once

#include "spgemm_bins.cuh"
#include "spgemm_walk.cuh"

namespace spgemm {

constexpr int kHubThreads = 128;

// A key is a column above the number of its product.
constexpr bool keys_fit(int cols, int products) { return int64_t{cols} * products < UINT_MAX; }

struct Hub {
  const kw_index* columns;
  const kw_value* values;
  int length;

  __device__ Hub(const Job& job, const BinnedRow& row) {
    const kw_index* offsets = job.b.offsets + __ldg(job.a.columns + row.first_entry + row.detail);
    const int begin = __ldg(offsets);
    columns = job.b.columns + begin;
    values = job.b.values + begin;
    length = __ldg(offsets + 1) - begin;
  }

  // For each wanted column, how many of the hub's are smaller, and whether the hub has it.
  template <int kCount>
  __device__ void search(const int (&wanted)[kCount], int (&below)[kCount],
                         bool (&found)[kCount]) const {
#pragma unroll
    for (int& count : below) count = 0;
#pragma unroll 1
    for (int left = length; left > 1; left -= left / 2) {
#pragma unroll
      for (int j = 0; j < kCount; ++j) {
        if (__ldg(columns + (below[j] + left / 2)) <= wanted[j]) below[j] += left / 2;
      }
    }
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      const int column = __ldg(columns + below[j]);
      found[j] = column == wanted[j];
      below[j] += column < wanted[j];
    }
  }
};

// For up to kProducts beside the hub's.
template <int kProducts>
class HubRow {
  using Lanes = Group<kWarp>;
  static constexpr int kEach = kProducts / kWarp, kProductBits = log2_of(kProducts);
  static constexpr int kSteps = kEach < 4 ? kEach : 4;
  static constexpr unsigned kNoKey = UINT_MAX;

 public:
  struct __align__(16) Storage {
    union {
      kw_value values[kProducts];  // At first the entries' values.
      unsigned set[2 * kProducts];
    };
    unsigned keys[kProducts + 4 * kEach];  // Padded, against bank conflicts. At first the shifts.
    unsigned heads[kEach];                 // A bit for each product that is its entry's first.
  };

  __device__ HubRow(const Job& job, const BinnedRow& row, Storage& shared)
      : job_(job), row_(row), hub_(job, row), shared_(shared) {}

  __device__ void count() {
#pragma unroll
    for (int i = 0; i < kEach / 2; ++i) {
      reinterpret_cast<uint4*>(shared_.set)[i * kWarp + lane_id()] = {~0u, ~0u, ~0u, ~0u};
    }
    stage<false>();
    unsigned columns[kEach];
    expand<false>(columns);
    drop_repeats(columns);
    int size = -count_shared(columns);
#pragma unroll
    for (unsigned column : columns) size += column != kNoKey;
    size = hub_.length + __reduce_add_sync(kAllLanes, size);
    if (lane_id() == 0) job_.c_offsets[row_.row] = size;
  }

  __device__ void fill() {
    const int start = job_.c_offsets[row_.row];
    stage<true>();
    unsigned keys[kEach];
    expand<true>(keys);
    sort_group<kWarp>(keys);
    using Keys = Pack<unsigned, kSteps>;
#pragma unroll
    for (int i = 0; i < kEach; i += kSteps) {
      Keys some;
#pragma unroll
      for (int j = 0; j < kSteps; ++j) some.at[j] = keys[i + j];
      *reinterpret_cast<Keys*>(&key(lane_id() * kEach + i)) = some;
    }
    __syncwarp();
    store(start);
  }

 private:
  static constexpr int kSearchRatio = 8;  // A hub this much longer is searched rather than read.
  static constexpr int kChunks = 4;       // Of the hub's, in flight.
  static constexpr int kGapBits = 16;

  __device__ unsigned& key(int i) const { return shared_.keys[i + i / kWordBits * 4]; }

  // Lists the entries that have products, each with the shift from a product's number to its
  // position in B. A lane takes two at a time.
  template <bool kValues>
  __device__ void stage() {
    constexpr int kCountShift = 16;
    if (lane_id() < kEach) shared_.heads[lane_id()] = 0;
    __syncwarp();
    unsigned total = 0;  // Entries above products.
#pragma unroll 1
    for (int chunk = 0; chunk < row_.entries; chunk += 2 * kWarp) {
      int inner[2], begins[2] = {};
      unsigned amounts[2] = {};
      kw_value scales[2] = {};
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const int entry = chunk + 2 * lane_id() + j;
        const bool counts = entry < row_.entries && entry != row_.detail;
        inner[j] = counts ? __ldg(job_.a.columns + row_.first_entry + entry) : -1;
        if (kValues && counts) scales[j] = __ldg(job_.a.values + row_.first_entry + entry);
      }
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        if (inner[j] >= 0) begins[j] = __ldg(job_.b.offsets + inner[j]);
        if (inner[j] >= 0) amounts[j] = __ldg(job_.b.offsets + inner[j] + 1);
      }
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        amounts[j] -= begins[j];
        if (amounts[j]) amounts[j] += 1 << kCountShift;
      }
      const Scan scan = Lanes::scan(amounts[0] + amounts[1]);
      unsigned before = total + scan.before;
      total += scan.total;
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        if (!amounts[j]) continue;
        const unsigned entry = before >> kCountShift, first = before % (1 << kCountShift);
        shared_.keys[entry] = begins[j] - first;
        if (kValues) shared_.values[entry] = scales[j];
        atomicOr(shared_.heads + first / kWordBits, 1u << first % kWordBits);
        before += amounts[j];
      }
    }
    __syncwarp();
    products_ = total % (1 << kCountShift);
  }

  // Loads the products: their keys, or else their bare columns.
  template <bool kValues>
  __device__ void expand(unsigned (&keys)[kEach]) const {
    kw_value values[kEach] = {};
    int entries[kEach], last_entry = -1;
#pragma unroll
    for (int j = 0; j < kEach; ++j) {
      const int product = j * kWarp + lane_id();
      entries[j] = last_entry + heads_so_far(shared_.heads[j]);
      last_entry += __popc(shared_.heads[j]);
      keys[j] = kNoKey;
      if (product >= products_) continue;
      const unsigned position = shared_.keys[entries[j]] + product;
      keys[j] = __ldg(job_.b.columns + position);
      if (kValues) values[j] = __ldg(job_.b.values + position);
    }
    if constexpr (kValues) {
#pragma unroll
      for (int j = 0; j < kEach; ++j) {
        const int product = j * kWarp + lane_id();
        if (product >= products_) continue;
        values[j] *= shared_.values[entries[j]];
        keys[j] = keys[j] * kProducts + product;
      }
      __syncwarp();
#pragma unroll
      for (int j = 0; j < kEach; ++j) shared_.values[j * kWarp + lane_id()] = values[j];
    }
  }

  __device__ static unsigned home(unsigned column) {
    return scramble(column) >> (kWordBits - kProductBits - 1);
  }

  __device__ static unsigned next(unsigned slot, unsigned column) {
    return (slot + (scramble(column) >> kProductBits | 1)) % (2 * kProducts);
  }

  // Enters the columns in the set, and keeps only those that were new.
  __device__ void drop_repeats(unsigned (&columns)[kEach]) const {
#pragma unroll
    for (unsigned& column : columns) {
      unsigned slot = home(column);
      unsigned held = column == kNoKey ? kNoKey : atomicCAS(shared_.set + slot, kNoKey, column);
      const auto is_taken = [&] { return held != kNoKey && held != column; };
#pragma unroll 1
      while (__any_sync(kAllLanes, is_taken())) {
        slot = next(slot, column);
        if (is_taken()) held = atomicCAS(shared_.set + slot, kNoKey, column);
      }
      if (held != kNoKey) column = kNoKey;
    }
    __syncwarp();
  }

  __device__ bool contains(unsigned column) const {
    unsigned slot = home(column);
#pragma unroll 1
    while (shared_.set[slot] != kNoKey && shared_.set[slot] != column) slot = next(slot, column);
    return shared_.set[slot] == column;
  }

  // This lane's part of the number of `columns` that the hub has too.
  __device__ int count_shared(const unsigned (&columns)[kEach]) const {
    int count = 0;
    if (hub_.length >= kSearchRatio * products_) {
      int wanted[kEach], below[kEach];
      bool found[kEach];
#pragma unroll
      for (int j = 0; j < kEach; ++j) wanted[j] = columns[j];
      hub_.search(wanted, below, found);
#pragma unroll
      for (bool is_shared : found) count += is_shared;
      return count;
    }
#pragma unroll 1
    for (int from = 0; from < hub_.length; from += kChunks * kWarp) {
      unsigned own[kChunks];
#pragma unroll
      for (int j = 0; j < kChunks; ++j) {
        const int at = from + j * kWarp + lane_id();
        own[j] = at < hub_.length ? __ldg(hub_.columns + at) : kNoKey;
      }
#pragma unroll
      for (unsigned column : own) count += column != kNoKey && contains(column);
    }
    return count;
  }

  // What a lane has of kSteps steps through the sorted products.
  struct Sums {
    unsigned firsts[kSteps];  // The lanes that hold the first product of a column, and its sum.
    int columns[kSteps];
    kw_value values[kSteps];

    __device__ bool holds(int j) const { return firsts[j] >> lane_id() & 1; }
  };

  // `continued` says whether the product before `from` has the same column, and moves on.
  __device__ Sums sum_steps(int from, unsigned& continued) const {
    Sums sums;
    bool continues[kSteps];
#pragma unroll
    for (int j = 0; j < kSteps; ++j) {
      const int at = from + j * kWarp + lane_id();
      const unsigned own = key(at);
      const bool present = at < products_;
      continues[j] = at + 1 < products_ && (key(at + 1) ^ own) < kProducts;
      sums.columns[j] = own >> kProductBits;
      sums.values[j] = present ? shared_.values[own % kProducts] : 0;
      const unsigned continuing = Lanes::ballot(continues[j]);
      sums.firsts[j] = Lanes::ballot(present) & ~(continuing << 1 | continued);
      continued = continuing >> (kWarp - 1);
    }
#pragma unroll
    for (int j = 0; j < kSteps; ++j) {
      if (!continues[j] || !sums.holds(j)) continue;
      int at = from + j * kWarp + lane_id() + 1;
      unsigned next = key(at);
#pragma unroll 1
      do {
        sums.values[j] += shared_.values[next % kProducts];
        next = ++at < products_ ? key(at) : kNoKey;
      } while (int(next >> kProductBits) == sums.columns[j]);
    }
    return sums;
  }

  // Stores the sorted sums, and notes for each its place in the row and the number of earlier ones
  // that the hub lacks. The notes overwrite keys that have been read.
  __device__ void store(int start) const {
    const kw_value scale = __ldg(job_.a.values + row_.first_entry + row_.detail);
    unsigned continued = 0;
    int notes = 0, added = 0;
#pragma unroll 1
    for (int from = 0; from < products_; from += kSteps * kWarp) {
      Sums sums = sum_steps(from, continued);
      int below[kSteps];
      bool found[kSteps];
      hub_.search(sums.columns, below, found);
      __syncwarp();
#pragma unroll
      for (int j = 0; j < kSteps; ++j) {
        const unsigned adding = sums.firsts[j] & ~Lanes::ballot(found[j]);
        const int gap = added + Lanes::count_before(adding), place = below[j] + gap;
        if (sums.holds(j)) {
          if (found[j]) sums.values[j] += scale * __ldg(hub_.values + below[j]);
          job_.c_columns[start + place] = sums.columns[j];
          job_.c_values[start + place] = sums.values[j];
          shared_.keys[notes + Lanes::count_before(sums.firsts[j])] = place << kGapBits | gap;
        }
        added += __popc(adding);
        notes += __popc(sums.firsts[j]);
      }
    }
    if (lane_id() == 0) shared_.keys[notes] = ~0u << kGapBits | added;
    __syncwarp();
    stream_hub(scale, start, hub_.length + added, notes);
  }

  // Fills the places that have no note.
  __device__ void stream_hub(kw_value scale, int start, int size, int notes) const {
    int passed = 0;
#pragma unroll 1
    for (int from = -(start % kWarp); from < size; from += kChunks * kWarp) {  // By cache lines.
      int columns[kChunks];
      kw_value values[kChunks];
#pragma unroll
      for (int j = 0; j < kChunks; ++j) {
        const int first = from + j * kWarp, place = first + lane_id();
        const unsigned note = shared_.keys[min(passed + lane_id(), notes)];
        const unsigned bit = __funnelshift_lc(0, 1, (note >> kGapBits) - first);
        const unsigned taken = __reduce_or_sync(kAllLanes, bit);
        const int gap = __shfl_sync(kAllLanes, note, Lanes::count_before(taken)) % (1 << kGapBits);
        const bool fills = unsigned(place) < unsigned(size) && !(taken >> lane_id() & 1);
        columns[j] = fills ? __ldg(hub_.columns + (place - gap)) : -1;
        values[j] = fills ? __ldg(hub_.values + (place - gap)) : 0;
        passed += __popc(taken);
      }
#pragma unroll
      for (int j = 0; j < kChunks; ++j) {
        if (columns[j] < 0) continue;
        const int position = start + from + j * kWarp + lane_id();
        __stcs(job_.c_columns + position, columns[j]);
        __stcs(job_.c_values + position, scale * values[j]);
      }
    }
  }

  const Job& job_;
  const BinnedRow row_;
  const Hub hub_;
  Storage& shared_;
  int products_ = 0;
};

template <int kProducts, bool kValues>
__global__ void __launch_bounds__(kHubThreads)
    hub_rows(const __grid_constant__ Job job, const RowList list) {
  __shared__ typename HubRow<kProducts>::Storage storage[kHubThreads / kWarp];
  const Overlap overlap;
  const int warp = uniform_warp_id(), index = blockIdx.x * (kHubThreads / kWarp) + warp;
  if (index >= list.count) return;
  HubRow<kProducts> own(job, list.rows[index], storage[warp]);
  if constexpr (kValues) {
    own.fill();
  } else {
    own.count();
  }
}

}  // namespace spgemm
