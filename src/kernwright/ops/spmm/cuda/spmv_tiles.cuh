// SpMV for any matrix: tiles of equally many entries, summed by a segmented scan.
//
// A block takes one tile, and a thread a few consecutive entries of it. The addresses of all but
// x follow from the thread's number. Columns are 16-bit distances from the warp's least; tiles that
// span more come first. There a warp lists the pages of x that it uses, or else has one or two more
// bytes for each column. Where columns scatter within a band, a tile can first copy its window of x
// to shared memory.
#pragma once

#include "spmv_rows.cuh"
#include "spmv_upload.cuh"

namespace {

constexpr int kLowBits = 16, kMiddleBits = 8;
constexpr int kPageBits = 11;  // The rest of the low bits choose among 32 pages.

// In whole words of x. A tile without one has no words.
struct alignas(8) XWindow {
  kw_index first_column, words;
};

struct Tiles {
  WarpHeader* headers;
  uint8_t* ends;
  kw_value* values;
  uint16_t *low_columns, *pages;
  uint8_t *middle_columns, *high_columns;
  // The first `high_tiles` have all three parts of a column, and the first `middle_tiles` two. The
  // others of the first `wide_tiles` have pages.
  unsigned high_tiles, middle_tiles, wide_tiles, prefetch_lines;
  const XWindow* windows;
  ValueBits* slots;  // One for each tile.

  __device__ bool is_paged(unsigned tile) const {
    return tile >= middle_tiles && tile < wide_tiles;
  }
};

template <int kEntries, bool kAnyWide>
struct TileColumns {
  using Bytes = Pack<uint8_t, kEntries>;
  Pack<uint16_t, kEntries> low;
  Bytes middle = {}, high = {};
  unsigned page = 0;  // Each lane holds one of the warp's.
  bool is_paged;

  __device__ TileColumns(const Tiles& a, unsigned thread)
      : low(load_streaming<decltype(low)>(a.low_columns + size_t{thread} * kEntries)),
        is_paged(kAnyWide && a.is_paged(blockIdx.x)) {
    const size_t first = size_t{thread} * kEntries;
    if (is_paged) page = __ldcs(a.pages + (thread - a.middle_tiles * blockDim.x));
    if (kAnyWide && blockIdx.x < a.middle_tiles)
      middle = load_streaming<Bytes>(a.middle_columns + first);
    if (kAnyWide && blockIdx.x < a.high_tiles) high = load_streaming<Bytes>(a.high_columns + first);
  }

  __device__ void find_distances(kw_index (&distances)[kEntries]) const {
    if (is_paged) {
#pragma unroll
      for (int i = 0; i < kEntries; ++i) {
        const unsigned own = __shfl_sync(kAllLanes, page, low.at[i] >> kPageBits);
        distances[i] = own << kPageBits | low.at[i] % (1 << kPageBits);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kEntries; ++i)
        distances[i] = (high.at[i] << kMiddleBits | middle.at[i]) << kLowBits | low.at[i];
    }
  }
};

__device__ __forceinline__ void copy_window(kw_value* to, const kw_value* x, XWindow window) {
#pragma unroll 4
  for (int i = threadIdx.x; i < window.words; i += blockDim.x)
    copy_async(reinterpret_cast<int4*>(to) + i, x + window.first_column + i * kValuesPerWord);
  await_copies();
  __syncthreads();
}

enum class GatherMode { kAtOnce, kStaggered, kWindows };

// Asking for two such blocks caps the registers at 32 and at 48.
constexpr int most_tile_threads(int entries) { return entries == 4 ? kMaxBlockThreads : 640; }
constexpr int fewest_blocks(int entries, GatherMode gather) {
  return entries == 4 || gather == GatherMode::kStaggered ? 2 : 1;
}

template <int kEntries, bool kAnyWide, GatherMode kGather>
__global__ void __launch_bounds__(most_tile_threads(kEntries), fewest_blocks(kEntries, kGather))
    multiply_tiles(Tiles a, const kw_value* __restrict__ x, kw_value* __restrict__ y) {
  constexpr bool kWindows = kGather == GatherMode::kWindows;
  const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x, warp = thread / kWarp;
  const auto header = load_cached<WarpHeader>(a.headers + warp);
  const auto window = kWindows ? load_cached<XWindow>(a.windows + blockIdx.x) : XWindow{};
  const TileColumns<kEntries, kAnyWide> columns(a, thread);
  const unsigned ends = __ldcs(a.ends + thread);

  kw_index distances[kEntries];
  const auto column_of = [&](int i) {
    if (i == 0) columns.find_distances(distances);  // Not earlier, since it waits for the loads.
    return header.least_column + distances[i];
  };
  const kw_value* of_warp = a.values + size_t{warp} * kWarp * kEntries;
  const auto* values = reinterpret_cast<const ValuePair*>(of_warp) + thread % kWarp;
  kw_value* staged = reinterpret_cast<kw_value*>(dynamic_shared);
  Terms<kEntries> terms;
  if (kWindows) terms.load_values(values);
  if (window.words > 0) {
    copy_window(staged, x, window);
    const kw_value* near = staged + (header.least_column - window.first_column);
#pragma unroll
    for (int i = 0; i < kEntries; ++i) terms.factors[i] = near[columns.low.at[i]];
    __syncthreads();  // The sums will take the window's place.
  } else if (kWindows) {
    terms.gather(x, column_of);
  } else {
    constexpr bool kStaggered = kGather == GatherMode::kStaggered;
    terms.template load<kStaggered>(values, x, column_of, thread, a.prefetch_lines);
  }

  if (header.piece_index > 0 && thread % kWarp == 0) prefetch(a.slots + blockIdx.x);
  const RowSums<kEntries> sums(header, ends);
  const auto add = [&](int i, kw_value sum) { return terms.add(i, sum); };
  if (kWindows) {
    sums.store_staged(add, y, a.slots + blockIdx.x, staged);
  } else {
    sums.store(add, y, a.slots + blockIdx.x);
  }
}

}  // namespace
