// Chooses a method for each bin of rows, on the host, from the device's counts and sample.
#pragma once

#include "spgemm_mask_row.cuh"

namespace spgemm {

// The plain bins of each method, a bit for each. Blocks take the others.
struct BinChoice {
  unsigned tiles = 0, masks = 0;
};

// Whether products so outnumber words that masks are faster than tiles. A row's fixed cost counts
// as kRowProducts.
inline bool suits_masks(const BinTally& tally, int bin, int word_products) {
  constexpr int kRowProducts = 48, kMostTooLarge = 1;
  const BinSample& sample = tally.samples[bin];
  const int too_large = std::min(tally.rows[bin], kSampledRows) - sample.rows;
  return sample.rows > 0 && too_large <= kMostTooLarge &&
         sample.products >= int64_t{word_products} * sample.words + kRowProducts * sample.rows;
}

inline BinChoice choose_methods(const Job& job, const BinTally& tally, int tile_products,
                                int word_products) {
  unsigned short_bins = 0, sampled_bins = 0, mask_bins = 0;
  int64_t tiled = 0, masked = 0;  // Products, roughly.
  for (int bin = kFirstPlainBin; bin < kLongBin; ++bin) {
    if (!tally.rows[bin]) continue;
    const bool is_short = most_products(bin) <= tile_products;
    const int64_t products = int64_t{tally.rows[bin]} * most_products(bin) * 3 / 4;
    short_bins |= is_short << bin;
    sampled_bins |= (tally.samples[bin].rows > 0) << bin;
    if (job.b.cols <= kMostMaskColumns && suits_masks(tally, bin, word_products)) {
      mask_bins |= 1 << bin;
      masked += products;
    } else if (is_short) {
      tiled += products;
    }
  }
  // Packing passes over all of B, and tiles over all of A, however few rows they serve.
  if (masked < 2 * int64_t{job.b.nnz} + job.b.rows || masked < tiled / 2) return {short_bins, 0};
  if (tiled < job.a.nnz / 2) return {0, mask_bins | (short_bins & sampled_bins)};
  return {short_bins & ~mask_bins, mask_bins};
}

}  // namespace spgemm
