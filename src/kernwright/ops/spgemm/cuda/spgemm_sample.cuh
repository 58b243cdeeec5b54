// Samples the rows of each plain bin, to learn how far their columns coincide and cluster.
#pragma once

#include "spgemm_bins.cuh"

namespace spgemm {

constexpr int kSampledRows = 32;
constexpr int kSampleBlocks = (kLongBin - kFirstPlainBin) * kSampledRows;
constexpr int kMostMaskWords = 512, kMostMaskEntries = 1023;  // In a row of C.

// Counts the products of one row, and the words of 32 columns that they reach. A row that is
// too large for the mask method is left out.
__device__ inline void sample_row(const Job& job, const BinnedRow& row, BinSample& sample) {
  constexpr int kSlots = 4 * kMostMaskWords, kMostProbes = 6, kLanes = 16, kInFlight = 4;
  __shared__ int tags[kSlots];
  __shared__ unsigned masks[kSlots];
  for (int i = thread_id(); i < kSlots; i += kBinThreads) tags[i] = -1, masks[i] = 0;
  __syncthreads();
  unsigned sums[3] = {}, &products = sums[0], &words = sums[1], &size = sums[2];
  bool full = false;
  const auto insert = [&](int column) {
    const int word = column / kWordBits;
    unsigned slot = scramble(word) >> (kWordBits - log2_of(kSlots));
    for (int probe = 1; probe <= kMostProbes; slot = (slot + probe++) % kSlots) {
      const int tag = atomicCAS(tags + slot, -1, word);
      if (tag != -1 && tag != word) continue;
      const unsigned bit = 1u << column % kWordBits;
      words += tag == -1;
      size += !(atomicOr(masks + slot, bit) & bit);
      ++products;
      return;
    }
    full = true;
  };
  for (int i = Group<kLanes>::in_block(); i < row.entries && !full; i += kBinThreads / kLanes) {
    const kw_index* offsets = job.b.offsets + __ldg(job.a.columns + row.first_entry + i);
    const unsigned end = __ldg(offsets + 1);
    for (unsigned at = __ldg(offsets) + Group<kLanes>::lane(); at < end && !full;) {
      int columns[kInFlight];
#pragma unroll
      for (int& column : columns) column = at < end ? __ldg(job.b.columns + at) : -1, at += kLanes;
#pragma unroll
      for (int column : columns) {
        if (column >= 0 && !full) insert(column);
      }
    }
  }
  Scan scans[3];
  block_scan(sums, scans);
  if (__syncthreads_or(full) || thread_id() != 0) return;
  if (scans[1].total > kMostMaskWords || scans[2].total > kMostMaskEntries) return;
  atomicAdd(&sample.rows, 1);
  atomicAdd(&sample.products, scans[0].total);
  atomicAdd(&sample.words, scans[1].total);
  atomicMax(&sample.most_words, scans[1].total);
  atomicMax(&sample.longest, scans[2].total);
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
