// The host side of the mask method: the shape of each bin's tables, and the launches.
#pragma once

#include "spgemm_launch.cuh"
#include "spgemm_mask_row.cuh"

namespace spgemm {

class MaskMethod {
 public:
  explicit MaskMethod(kw_context* ctx)
      : shared_(knob_within(ctx, "mask_kb", 164, 32, 1024)),
        lane_products_(knob_within(ctx, "lane_products", 32, 1, 1024)) {
    for (const Kernels& each : {of<8>(), of<16>(), of<kWarp>(), of<kWarp, true>()}) {
      shared_.allow(each.count);
      shared_.allow(each.fill);
    }
  }

  // Packs B, and takes the scratch memory for `bins`, which has a bit for each.
  void prepare(kw_context* ctx, const kw_csr& b, unsigned bins, const RowList (&lists)[kBins],
               const BinTally& sampled, BinTally* tally) {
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
    const Kernels kernels = lanes == 8                              ? of<8>()
                            : lanes == 16                           ? of<16>()
                            : tally.repeated_rows > job.b.rows / 4 ? of<kWarp, true>()
                                                                    : of<kWarp>();
    const int bytes = job.counted ? kernels.fill_bytes(own.slots, tally.longest[bin])
                                  : kernels.count_bytes(own.slots, own.most_words);
    own.group_bytes = (bytes + 15) & ~15;
    const int rows = kMaskThreads / lanes;
    launches.add(job.counted ? kernels.fill : kernels.count, ceil_div(own.list.count, rows),
                 kMaskThreads, rows * own.group_bytes, job, own, packed_);
  }

 private:
  static constexpr int kLeastLanes = 8, kLaneWords = 6;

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
    while (lanes < kWarp &&
           (most_products(bin) > lane_products_ * lanes || sample.most_words > kLaneWords * lanes)) {
      lanes *= 2;
    }
    own.slots = kWarp;
    while (own.slots < sample.most_words * 3 / 2) own.slots *= 2;
    own.hash_shift = kWordBits - log2_of(own.slots);
    const int room = (2 * sample.most_words + 11) & ~3;
    own.most_words = std::min({room, own.slots, most_words_for(lanes), most_products(bin)});
    own.most_entries = std::min(2 * sample.longest + kWarp, kMostMaskEntries);
  }

  const SharedMemory shared_;
  const int lane_products_;
  PackedRows packed_ = {};
  RowList spilled_ = {};
  MaskBin bins_[kBins] = {};
  int lanes_[kBins] = {};
};

}  // namespace spgemm
