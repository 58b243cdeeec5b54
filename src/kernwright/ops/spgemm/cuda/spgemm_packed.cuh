// Packs B's columns as (word, mask) pairs, 32 columns to a word, and finds rows that repeat.
#pragma once

#include "spgemm_bins.cuh"

namespace spgemm {

constexpr int kLongestPackedRow = 4096;

constexpr int kPackedRowsEach = 30;  // For a warp: whole blocks of 2, 3, 5 or 6 unknowns.

struct __align__(8) PackedRow {
  unsigned begin;
  uint16_t pairs;  // A word may occur twice.
  bool repeats;    // It has the columns of the row before, and may be merged with that.
  bool too_long;   // To be packed.
};

struct PackedRows {
  PackedRow* rows;
  uint2* pairs;

  __device__ PackedRow row(int inner) const { 
    return bit_cast<PackedRow>(__ldg(reinterpret_cast<const int2*>(rows) + inner));
  }
};

// A warp packs its rows from the position of their first entry on.
__global__ void __launch_bounds__(kBinThreads)
    pack_rows(const kw_csr b, const PackedRows packed, BinTally* tally) {
  constexpr int kInFlight = 4;
  const unsigned first_row = Group<kWarp>::in_grid() * kPackedRowsEach, row = first_row + lane_id();
  const unsigned rows = min(first_row + kPackedRowsEach, unsigned(b.rows));
  const unsigned begin = __ldg(b.offsets + min(row, rows));
  const unsigned end = __ldg(b.offsets + min(row + 1, rows));
  const bool too_long = end - begin > kLongestPackedRow;
  const unsigned last = __shfl_sync(kAllLanes, end, kWarp - 1);
  unsigned at = __shfl_sync(kAllLanes, begin, 0), written = at, own_begin = at, own_end = at;
  for (;;) {
    at = __reduce_max_sync(kAllLanes, too_long && begin <= at ? max(at, end) : at);
    if (begin >= at) own_begin = written;
    if (end >= at) own_end = written;
    if (at >= last) break;
    int columns[kInFlight];
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      const unsigned position = at + j * kWarp + lane_id();
      columns[j] = position < last ? __ldg(b.columns + position) : -1;
    }
#pragma unroll
    for (int j = 0; j < kInFlight; ++j, at += kWarp) {
      const unsigned word = columns[j] >> kWordShift;
      const bool differs = word != __shfl_up_sync(kAllLanes, word, 1) || lane_id() == 0;
      const unsigned heads = __ballot_sync(kAllLanes, differs) |
                             __reduce_or_sync(kAllLanes, __funnelshift_lc(0, 1, begin - at));
      const unsigned stored = heads & __ballot_sync(kAllLanes, columns[j] >= 0);
      // The bits of one word differ, so their sum is their union.
      const unsigned bit = 1u << (columns[j] & (kWordBits - 1));
      const unsigned through = warp_inclusive_sum(bit);
      const unsigned later = heads >> 1 >> lane_id();
      const int tail = later ? lane_id() + __ffs(later) - 1 : kWarp - 1;
      const unsigned mask = __shfl_sync(kAllLanes, through, tail) - through + bit;
      if (stored >> lane_id() & 1) {
        packed.pairs[written + Group<kWarp>::count_before(stored)] = {word, mask};
      }
      if (begin >= at) own_begin = written + __popc(stored & low_bits(begin - at));
      if (end >= at) own_end = written + __popc(stored & low_bits(end - at));
      written += __popc(stored);
    }
  }
  const bool repeats = repeats_row(b, begin, too_long ? 0 : end - begin);
  const uint16_t pairs = too_long ? 0 : own_end - own_begin;
  if (row < rows) packed.rows[row] = {own_begin, pairs, repeats, too_long};
  const int repeated = __syncthreads_count(repeats);
  if (thread_id() == 0 && repeated) atomicAdd(&tally->repeats_in_b, repeated);
}

}  // namespace spgemm
