// Sorts the rows of A into bins by their products. Each bin then gets the method that suits it.
#pragma once

#include "spgemm_bitmap.cuh"
#include "spgemm_group.cuh"
#include "spgemm_task.cuh"

namespace spgemm {

// A plain bin's rows have up to twice the products of the bin before it. In a hub bin, one row of
// B gives most of the products, and only the others count.
enum Bin {
  kEmptyBin,
  kFirstPlainBin,
  kLongBin = kFirstPlainBin + 12,
  kHugeBin,
  kSmallHubBin,
  kLargeHubBin,
  kBins
};
constexpr int kLeastPlainProducts = 16, kSmallHubProducts = 64, kLargeHubProducts = 256;
constexpr int kShortestHub = 256, kLongestHub = 1 << 15;
constexpr int kHugeProducts = 1 << 18, kHugeEntries = 1 << 14;  // Either makes a row huge.

// Up to so many consecutive rows with the same columns, in A or in B, are walked as one.
constexpr int kMostMerged = 3, kMergedBits = 2;

// A row's label holds its bin; above that the rows that it stands for, which is 0 if it repeats the
// row before; and above those the hub's entry or, in a plain bin, the row's products.
constexpr int kBinBits = 5, kDetailShift = kBinBits + kMergedBits;
__device__ inline int bin_of(int label) { return label % (1 << kBinBits); }

constexpr int most_products(int plain_bin) {
  return kLeastPlainProducts << (plain_bin - kFirstPlainBin);
}

struct __align__(16) BinnedRow {
  int row, first_entry, entries;
  // In a hub bin, the hub's entry. Else the rows that this one stands for, above which the mask
  // method puts its word count.
  int detail;
};

// The rows of one bin.
struct RowList {
  BinnedRow* rows;
  int count;

  // A group past the end gets a row without entries, whose number is negative.
  __device__ BinnedRow at(int index) const {
    return index < count ? rows[index] : BinnedRow{-1, 0, 0, 0};
  }
};

// Sums over the sampled rows of a bin that are small enough for the mask method.
struct BinSample {
  int rows, products, words, most_words, longest;
};

// Zero at the start of a call.
struct BinTally {
  int rows[kBins], listed[kBins];
  BinSample samples[kBins];
  int longest[kBins];  // Of the rows of C that the mask method has sized.
  int spilled_rows;    // Too large for the mask method after all.
  int sampling_blocks;
  int repeats_in_a, repeats_in_b;  // Rows with the columns of the row before.
  unsigned long long tile_products, sized_entries;
};

constexpr int kBinThreads = 256, kListThreads = 1024;
constexpr int kMostThreadEntries = 64, kMostWarpEntries = 2048;
constexpr int kLeastMergedEntries = 8, kMostMergedEntries = 256;  // Of a row of A.

// Whether this lane's row repeats the row of the lane before, within a run of kMostMerged. Called
// by the whole warp. A row given the length 0 repeats none.
__device__ inline bool repeats_row(const kw_csr& matrix, unsigned begin, unsigned length) {
  constexpr int kInFlight = 4;
  bool equal = length == __shfl_up_sync(kAllLanes, length, 1) && lane_id() > 0 && length > 0;
  if (equal) equal = __ldg(matrix.columns + begin) == __ldg(matrix.columns + (begin - length));
#pragma unroll 1
  for (unsigned from = 1; equal && from < length; from += kInFlight) {
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      const kw_index* own = matrix.columns + begin + min(from + j, length - 1);
      equal &= __ldg(own) == __ldg(own - length);
    }
  }
  const unsigned differing = __ballot_sync(kAllLanes, !equal);
  return __clz(differing << (kWarp - 1 - lane_id())) % kMostMerged > 0;
}

// The products of a row of A, and the longest row of B that it meets.
struct RowWork {
  static constexpr unsigned kSaturated = 1 << 20;
  static constexpr int kEntryBits = log2_of(kMostWarpEntries);
  unsigned products = 0;
  unsigned longest = 0;  // A length of a row of B, above the entry that meets it.

  __device__ void add(const Job& job, int first, int entries, int from, int stride) {
    constexpr int kInFlight = 4;
#pragma unroll 1
    for (; from < entries; from += kInFlight * stride) {
      int inner[kInFlight];
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) {
        const int entry = from + j * stride;
        inner[j] = entry < entries ? __ldg(job.a.columns + first + entry) : -1;
      }
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) {
        const kw_index* row = job.b.offsets + inner[j];
        const unsigned length = inner[j] < 0 ? 0 : min(__ldg(row + 1) - __ldg(row), kSaturated);
        products += length;
        longest = max(longest, length << kEntryBits | (from + j * stride) % kMostWarpEntries);
      }
    }
  }

  __device__ int label(int entries, int most_hub_products) const {
    if (products == 0) return kEmptyBin;
    const int hub = longest >> kEntryBits;
    const int64_t others = products - hub;
    if (hub >= kShortestHub && hub <= kLongestHub && others <= most_hub_products) {
      const int bin = others <= kSmallHubProducts ? kSmallHubBin : kLargeHubBin;
      return bin | (longest % kMostWarpEntries) << kDetailShift;
    }
    if (products >= kHugeProducts) return kHugeBin;
    const int weight = max(int(products), entries * (kTileProducts / kTileEntries));
    const int bin = kFirstPlainBin + kWordBits - __clz((weight - 1) / kLeastPlainProducts);
    return bin < kLongBin ? bin | products << kDetailShift : int(kLongBin);
  }
};

// Also gives the empty rows their size.
__global__ void __launch_bounds__(kBinThreads)
    label_rows(const __grid_constant__ Job job, int most_hub_products, BinTally* tally,
               int* labels) {
  __shared__ int counts[kBins];
  if (thread_id() < kBins) counts[thread_id()] = 0;
  __syncthreads();
  const unsigned row = blockIdx.x * kBinThreads + thread_id(), rows = job.a.rows;
  const int first = __ldg(job.a.offsets + min(row, rows));
  const int entries = __ldg(job.a.offsets + min(row + 1, rows)) - first;
  const bool may_merge = entries >= kLeastMergedEntries && entries <= kMostMergedEntries;
  const unsigned repeats = __ballot_sync(kAllLanes, repeats_row(job.a, first, may_merge * entries));
  const int to_leader = __clz(~repeats << (kWarp - 1 - lane_id()));
  const int stands_for = to_leader ? 0 : __ffs(~(repeats >> 1 >> lane_id()));
  RowWork work;
  if (stands_for && entries <= kMostThreadEntries) work.add(job, first, entries, 0, 1);
  const bool takes_warp = stands_for && entries > kMostThreadEntries && entries <= kMostWarpEntries;
  for (unsigned left = __ballot_sync(kAllLanes, takes_warp); left; left &= left - 1) {
    const int owner = __ffs(left) - 1;
    RowWork share;
    share.add(job, __shfl_sync(kAllLanes, first, owner), __shfl_sync(kAllLanes, entries, owner),
              lane_id(), kWarp);
    share = {__reduce_add_sync(kAllLanes, share.products),
             __reduce_max_sync(kAllLanes, share.longest)};
    if (lane_id() == owner) work = share;
  }
  int label = entries <= kMostWarpEntries ? work.label(entries, most_hub_products)
              : entries < kHugeEntries    ? kLongBin
                                          : kHugeBin;
  label = __shfl_sync(kAllLanes, label, lane_id() - to_leader);
  if (row < rows) labels[row] = label | stands_for << kBinBits;
  if (row < rows && label == kEmptyBin) job.c_offsets[row] = 0;
  const int bin = bin_of(label);
  const unsigned alike = __match_any_sync(kAllLanes, bin);
  if (bin != kEmptyBin && lane_id() == __ffs(alike) - 1) atomicAdd(counts + bin, __popc(alike));
  const int repeating = __syncthreads_count(!stands_for);
  if (thread_id() == 0 && repeating) atomicAdd(&tally->repeats_in_a, repeating);
  if (thread_id() < kBins && counts[thread_id()]) {
    atomicAdd(tally->rows + thread_id(), counts[thread_id()]);
  }
}

// Called by a whole warp.
__device__ inline int rows_before_bin(const BinTally* tally, int bin) {
  return __reduce_add_sync(kAllLanes, lane_id() < bin ? tally->rows[lane_id()] : 0);
}

// Lists the bins one after another. A block's rows stay in order, since neighbours share rows of B.
__global__ void __launch_bounds__(kListThreads)
    list_rows(const __grid_constant__ Job job, BinTally* tally, const int* labels,
              BinnedRow* list) {
  __shared__ int places[kBins][kWarp + 1];  // For each bin and warp.
  const unsigned row = blockIdx.x * kListThreads + thread_id(), rows = job.a.rows;
  const int label = row < rows ? labels[row] : kEmptyBin, bin = bin_of(label);
  const int first = __ldg(job.a.offsets + min(row, rows));
  const int entries = __ldg(job.a.offsets + min(row + 1, rows)) - first;
  if (lane_id() < kBins) places[lane_id()][warp_id()] = 0;
  __syncwarp();
  const unsigned alike = __match_any_sync(kAllLanes, bin);
  const int before = Group<kWarp>::count_before(alike);
  if (before == 0) places[bin][warp_id()] = __popc(alike);
  __syncthreads();
  if (const int own = warp_id(); own != kEmptyBin && own < kBins) {
    const Scan scan = Group<kWarp>::scan(places[own][lane_id()]);
    int start = rows_before_bin(tally, own);
    if (lane_id() == 0 && scan.total) start += atomicAdd(tally->listed + own, scan.total);
    places[own][lane_id()] = __shfl_sync(kAllLanes, start, 0) + scan.before;
  }
  __syncthreads();
  if (bin == kEmptyBin) return;
  const int detail =
      bin >= kSmallHubBin ? label >> kDetailShift : (label >> kBinBits) % (1 << kMergedBits);
  list[places[bin][warp_id()] + before] = {int(row), first, entries, detail};
}

// Pinned memory for the host's copy of the tally. Each count below arrives after such a copy.
struct BinMail {
  BinTally tally;
  volatile int64_t sampled, tiles;
  Mailbox box;
};

// Called by a whole block.
__device__ inline void send_tally(const BinTally* tally, BinMail* mail) {
  for (int i = thread_id(); i < int(sizeof *tally / sizeof(int)); i += thread_count()) {
    reinterpret_cast<int*>(&mail->tally)[i] = __ldcg(reinterpret_cast<const int*>(tally) + i);
  }
  __threadfence_system();
  __syncthreads();
}

}  // namespace spgemm
