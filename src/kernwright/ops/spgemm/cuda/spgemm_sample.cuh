// Samples the rows of each plain bin, to learn how far their columns coincide and cluster.
#pragma once

#include "spgemm_bins.cuh"
#include "spgemm_walk.cuh"

namespace spgemm {

constexpr int kSampledRows = 32;
constexpr int kSampleBlocks = (kLongBin - kFirstPlainBin) * kSampledRows;
constexpr int kMostMaskWords = 512, kMostMaskEntries = 1023;  // In a row of C.

constexpr int kSampleChunk = kTileEntries * kBinThreads;
constexpr int kSampleSlots = 4 * kMostMaskWords;  // Never full: a thread stops at the limit.
constexpr int kSampleSharedBytes = 2 * (kSampleSlots + kSampleChunk + kWarp) * sizeof(int);

// Counts the products of one row, and the words of 32 columns that they reach. A row that is
// too large for the mask method is left out.
__device__ inline void sample_row(const Job& job, const BinnedRow& row, BinSample& sample) {
  SharedArena arena{kSampleSharedBytes};
  int *const tags = arena.take<int>(kSampleSlots), &words = *arena.take<int>(1);
  unsigned* const masks = arena.take<unsigned>(kSampleSlots);
  for (int i = thread_id(); i < kSampleSlots; i += kBinThreads) tags[i] = -1, masks[i] = 0;
  if (thread_id() == 0) words = 0;
  unsigned products = 0, size = 0;
  bool full = false;
  const auto insert = [&](int column) {
    const int word = column / kWordBits;
    unsigned slot = scramble(word) >> (kWordBits - log2_of(kSampleSlots));
    int tag;
    while (tag = atomicCAS(tags + slot, -1, word), tag != -1 && tag != word) {
      slot = (slot + 1) % kSampleSlots;
    }
    const unsigned bit = 1u << column % kWordBits;
    size += !(atomicOr(masks + slot, bit) & bit);
    full = tag == -1 && atomicAdd(&words, 1) >= kMostMaskWords;
  };
  StagedEntries<false> stage(arena, kSampleChunk);
  for (int first = 0; first < row.entries; first += kSampleChunk) {
    stage.load(job, row.first_entry + first, min(kSampleChunk, row.entries - first));
    products += stage.products;
    walk(stage, [&](const Batch& batch) {
      if (__any_sync(kAllLanes, full)) return;
      int columns[kBatch];
#pragma unroll
      for (int j = 0; j < kBatch; ++j) columns[j] = __ldg(job.b.columns + batch.positions[j]);
#pragma unroll
      for (int column : columns) {
        if (!full) insert(column);
      }
    });
  }
  size = block_scan(size).total;
  if (thread_id() != 0 || words > kMostMaskWords || size > kMostMaskEntries) return;
  atomicAdd(&sample.rows, 1);
  atomicAdd(&sample.products, products);
  atomicAdd(&sample.words, words);
  atomicMax(&sample.most_words, words);
  atomicMax(&sample.longest, size);
}

// The last block to finish sends the tally.
__global__ void __launch_bounds__(kBinThreads) sample_bins(
    const __grid_constant__ Job job, BinTally* tally, const BinnedRow* list, BinMail* mail) {
  const int bin = kFirstPlainBin + blockIdx.x / kSampledRows, number = blockIdx.x % kSampledRows;
  const int rows = tally->rows[bin], samples = min(rows, kSampledRows);
  if (number < samples) {
    const int index = int64_t{rows} * (2 * number + 1) / (2 * samples);
    sample_row(job, list[rows_before_bin(tally, bin) + index], tally->samples[bin]);
  }
  __threadfence();
  const bool is_last =
      thread_id() == 0 && atomicAdd(&tally->sampling_blocks, 1) == kSampleBlocks - 1;
  if (!__syncthreads_or(is_last)) return;
  send_tally(tally, mail);
  if (thread_id() == 0) mail->sampled = 1;
}

}  // namespace spgemm
