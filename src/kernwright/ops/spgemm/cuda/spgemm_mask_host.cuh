// The host side of the mask method: the shape of each bin's tables, and the launches.
#pragma once

#include "spgemm_launch.cuh"
#include "spgemm_mask_row.cuh"

namespace spgemm {

class MaskMethod {
 public:
  explicit MaskMethod(kw_context* ctx)
      : lane_products_(knob_within(ctx, "lane_products", 32, 1, 1024)) {
    const SharedMemory shared(knob_within(ctx, "mask_kb", 164, 32, 1024));
    for (const Kernels& each : {of<8>(), of<16>(), of<kWarp>()}) {
      shared.allow(each.count);
      shared.allow(each.fill);
    }
    SharedMemory(kMergedSharedKb).allow(of<kWarp, true>().fill);
  }

  // Packs B, and takes the scratch memory for `bins`, which has a bit for each.
  void prepare(kw_context* ctx, const Job& job, unsigned bins, const RowList (&lists)[kBins],
               const BinTally& sampled, BinTally* tally) {
    const kw_csr& b = job.b;
    spilled_ = {};
    for (int bin = 0; bin < kBins; ++bin) spilled_.count += bins >> bin & 1 ? lists[bin].count : 0;
    if (!bins) return;
    spilled_.rows = kw_scratch<BinnedRow>(ctx, spilled_.count);
    packed_ = {kw_scratch<PackedRow>(ctx, b.rows), kw_scratch<uint2>(ctx, b.nnz)};
    const int blocks = ceil_div(b.rows, kBinThreads / kWarp * kPackedRowsEach);
    launch(ctx, pack_rows, blocks, kBinThreads, 0, b, packed_, tally);
    for (int bin = 0; bin < kBins; ++bin) {
      if (!(bins >> bin & 1)) continue;
      MaskBin& own = bins_[bin];
      shape(bin, sampled.samples[bin]);
      const bool merges = lanes_[bin] == kWarp && sampled.repeats_in_a > job.a.rows / 3;
      own.rows_each = merges ? kMostMerged : 1;
      own.list = lists[bin];
      const int64_t saved = int64_t{own.list.count} * own.most_words;
      own.saved_pairs = kw_scratch<uint2>(ctx, saved);
      own.saved_slots = kw_scratch<uint16_t>(ctx, saved);
      own.longest = tally->longest + bin;
      own.spilled = spilled_.rows;
      own.spilled_count = &tally->spilled_rows;
    }
  }

  // Room for the rows that turn out too large. The device counts them.
  const RowList& spilled() const { return spilled_; }

  // Counts or fills, as `job.counted` says. Filling needs the tally that counting has left.
  void run(Launches& launches, const Job& job, int bin, const BinTally& tally) {
    MaskBin& own = bins_[bin];
    const int lanes = lanes_[bin];
    const bool merges = own.rows_each > 1 || tally.repeats_in_b > job.b.rows / 3;
    const Kernels kernels = lanes == 8    ? of<8>()
                            : lanes == 16 ? of<16>()
                            : merges      ? of<kWarp, true>()
                                          : of<kWarp>();
    const int sums = own.rows_each * tally.longest[bin];
    const int bytes = job.counted ? kernels.fill_bytes(own.slots, sums)
                                  : kernels.count_bytes(own.slots, own.most_words);
    own.group_bytes = (bytes + 15) & ~15;
    const int groups = kMaskThreads / lanes;
    const int blocks = ceil_div(own.list.count, groups * own.rows_each);
    launches.add(job.counted ? kernels.fill : kernels.count, blocks, kMaskThreads,
                 groups * own.group_bytes, job, own, packed_);
  }

 private:
  static constexpr int kLeastLanes = 8, kLaneWords = 6;
  static constexpr int kMergedSharedKb = 228;  // Three rows' sums need it more than the cache.

  struct Kernels {
    void (*count)(Job, MaskBin, PackedRows), (*fill)(Job, MaskBin, PackedRows);
    int (*count_bytes)(int, int), (*fill_bytes)(int, int);
  };

  template <int kLanes, bool kMerged = false>
  static Kernels of() {
    return {count_masked<kLanes>, fill_masked<kLanes, kMerged>, MaskCounter<kLanes>::bytes,
            MaskFiller<kLanes, kMerged>::bytes};
  }

  // There is room for rows about twice as large as any in the sample.
  void shape(int bin, const BinSample& sample) {
    MaskBin& own = bins_[bin];
    int& lanes = lanes_[bin] = kLeastLanes;
    const int wanted = std::max(ceil_div<int>(most_products(bin), lane_products_),
                                ceil_div<int>(sample.most_words, kLaneWords));
    while (lanes < std::min(wanted, kWarp)) lanes *= 2;
    own.slots = kWarp;
    while (own.slots < sample.most_words * 3 / 2) own.slots *= 2;
    own.hash_shift = kWordBits - log2_of(own.slots);
    const int room = (2 * sample.most_words + 11) & ~3;
    own.most_words = std::min({room, own.slots, most_words_for(lanes), most_products(bin)});
    own.most_entries = std::min(2 * sample.longest + kWarp, kMostMaskEntries);
  }

  const int lane_products_;
  PackedRows packed_ = {};
  RowList spilled_ = {};
  MaskBin bins_[kBins] = {};
  int lanes_[kBins] = {};
};

}  // namespace spgemm
