// Set-up of SpMV's tiles. Only A's offsets and a few words for each tile pass through the host.
#pragma once

#include <climits>
#include <numeric>

#include "spmm_places.cuh"
#include "spmv_tiles.cuh"

namespace {

constexpr int kSectorBytes = 32;           // The least that L2 delivers.
constexpr int kMaxWindowBytes = 96 << 10;  // Every card since Ampere allows this.

// How a tile stores its columns. Tiles lie in this order.
enum Coding { kThreeParts, kTwoParts, kPaged, kLowPart };

struct TileSurvey {
  kw_index least, most;  // Of its columns.
  int coding;
};

// The places of a warp that will multiply them, and the pages of their columns.
template <int kEntries>
struct WarpPlaces {
  TilePlace own[kEntries];
  kw_index columns[kEntries], least = INT_MAX, most = -1;

  __device__ WarpPlaces(const RowPlaces& places, const TileRange& tile) {
    for (int i = 0; i < kEntries; ++i) {
      own[i] = places.at(tile, threadIdx.x * kEntries + i);
      columns[i] = own[i].entry < 0 ? -1 : places.a.columns[own[i].entry];
      if (columns[i] >= 0) least = min(least, columns[i]);
      most = max(most, columns[i]);
    }
    least = __reduce_min_sync(kAllLanes, least);
    most = __reduce_max_sync(kAllLanes, most);
  }

  __device__ unsigned distance(int i) const { return columns[i] < 0 ? 0 : columns[i] - least; }

  // Calls visit(number, page) for the first 32 pages in order. False if there are more.
  template <typename Visit>
  __device__ bool for_each_page(Visit visit) const {
    unsigned page = 0;
    for (int number = 0; number < kWarp && page != UINT_MAX; ++number) {
      visit(number, page);
      unsigned next = UINT_MAX;
      for (int i = 0; i < kEntries; ++i) {
        if (distance(i) >> kPageBits > page) next = min(next, distance(i) >> kPageBits);
      }
      page = __reduce_min_sync(kAllLanes, next);
    }
    return page == UINT_MAX;
  }

  __device__ Coding coding() const {
    const unsigned span = most < 0 ? 0 : most - least;
    if (span >> kLowBits == 0) return kLowPart;
    if (span >> kPageBits <= UINT16_MAX && for_each_page([](int, unsigned) {})) return kPaged;
    return span >> (kLowBits + kMiddleBits) ? kThreeParts : kTwoParts;
  }

  // Describes the first row that ends in the warp. Only one lane has the result.
  __device__ bool describe(const TileRange& tile, WarpHeader& header) const {
    int first = kEntries;
    TilePlace ending = {};
    for (int i = kEntries - 1; i >= 0; --i) {
      if (own[i].ends_row) first = i, ending = own[i];
    }
    const unsigned lanes = __ballot_sync(kAllLanes, first < kEntries);
    if (lanes == 0) return lane_id() == 0;
    const Piece piece = ending.row == tile.first_row ? tile.piece : Piece{0, 1};
    header.first_row = ending.row;
    header.earlier_warps = warp_id() - ending.row_start / (kWarp * kEntries);
    header.piece_index = piece.index;
    header.piece_count = piece.count;
    return lane_id() == __ffs(lanes) - 1;
  }
};

template <int kEntries>
__global__ void __launch_bounds__(kMaxBlockThreads)
    survey_tiles(RowPlaces places, const TileRange* tiles, TileSurvey* surveys) {
  __shared__ TileSurvey of_warps[kMaxWarps];
  const WarpPlaces<kEntries> warp(places, tiles[blockIdx.x]);
  TileSurvey all{warp.least, warp.most, warp.coding()};
  if (lane_id() == 0) of_warps[warp_id()] = all;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (unsigned i = 1; i < blockDim.x / kWarp; ++i) {
    const TileSurvey other = of_warps[i];
    all = {min(all.least, other.least), max(all.most, other.most), min(all.coding, other.coding)};
  }
  surveys[blockIdx.x] = all;
}

// `order` holds the number of each block's tile among `tiles` and `surveys`.
template <int kEntries>
__global__ void __launch_bounds__(kMaxBlockThreads)
    write_tiles(RowPlaces places, const TileRange* tiles, const TileSurvey* surveys,
                const unsigned* order, Tiles to) {
  const TileRange tile = tiles[order[blockIdx.x]];
  const TileSurvey survey = surveys[order[blockIdx.x]];
  const WarpPlaces<kEntries> warp(places, tile);
  const size_t thread = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  // Padding reads the least column, which must lie in the tile's window.
  WarpHeader header{0, warp.most >= 0 ? warp.least : survey.most >= 0 ? survey.least : 0};
  if (warp.describe(tile, header)) to.headers[thread / kWarp] = header;

  unsigned codes[kEntries], ends = 0;
  for (int i = 0; i < kEntries; ++i) codes[i] = warp.distance(i);
  if (to.is_paged(blockIdx.x)) {
    unsigned own_page = 0;
    warp.for_each_page([&](int number, unsigned page) {
      if (number == lane_id()) own_page = page;
      for (int i = 0; i < kEntries; ++i) {
        if (warp.distance(i) >> kPageBits == page)
          codes[i] = number << kPageBits | warp.distance(i) % (1 << kPageBits);
      }
    });
    to.pages[thread - size_t{to.middle_tiles} * blockDim.x] = own_page;
  }
  for (int i = 0; i < kEntries; ++i) {
    const kw_index entry = warp.own[i].entry;
    to.values[(thread - threadIdx.x) * kEntries +
              value_position(threadIdx.x * kEntries + i, kEntries)] =
        entry < 0 ? kPadding : without_negative_zero(places.a.values[entry]);
    const size_t place = thread * kEntries + i;
    to.low_columns[place] = codes[i];
    if (blockIdx.x < to.middle_tiles) to.middle_columns[place] = codes[i] >> kLowBits;
    if (blockIdx.x < to.high_tiles) to.high_columns[place] = codes[i] >> (kLowBits + kMiddleBits);
    ends |= warp.own[i].ends_row << i;
  }
  to.ends[thread] = ends;
}

class TilePlan : public MultiplyPlan {
 public:
  TilePlan(kw_context* ctx, const HostCsr& a, int threads, int entries, bool staggered,
           bool windows)
      : threads_(std::min(threads, most_tile_threads(entries))),
        entries_(entries),
        capacity_(threads_ * entries) {
    const TileDivision division(ctx, a, capacity_, /*pieces_share_tiles=*/true);
    count_ = division.tiles.size();
    const TileRange* tiles = upload(ctx, division.tiles.data(), count_);
    TileSurvey* surveyed = kw_scratch<TileSurvey>(ctx, count_);
    launch(ctx, entries == 4 ? survey_tiles<4> : survey_tiles<8>, count_, threads_, division.places,
           tiles, surveyed);
    const Buffer<TileSurvey> surveys = download(ctx, surveyed, count_);
    const std::vector<unsigned> order = order_by_coding(division.tiles, surveys.get());
    allocate(ctx);
    launch(ctx, entries == 4 ? write_tiles<4> : write_tiles<8>, count_, threads_, division.places,
           tiles, surveyed, upload(ctx, order.data(), count_), device_);
    if (windows) add_windows(ctx, a, order, surveys.get());
    device_.prefetch_lines = prefetch_lines(ctx, a);
    device_.slots = empty_slots(ctx, count_);
    kernel_ = staggered ? kernel_for<GatherMode::kStaggered>() : kernel_for<GatherMode::kAtOnce>();
  }

  cudaError_t multiply(const kw_value* x, kw_value* y, cudaStream_t stream) const override {
    const bool windows = window_bytes_ && reinterpret_cast<uintptr_t>(x) % kWordBytes == 0;
    const size_t shared = windows ? std::max(window_bytes_, capacity_ * sizeof(kw_value)) : 0;
    const cudaLaunchConfig_t config{dim3(count_), dim3(threads_), shared, stream};
    const Kernel kernel = windows ? kernel_for<GatherMode::kWindows>() : kernel_;
    return cudaLaunchKernelEx(&config, kernel, device_, x, y);
  }

 private:
  using Kernel = void (*)(Tiles, const kw_value*, kw_value*);

  template <GatherMode kGather>
  Kernel kernel_for() const {
    const bool wide = device_.wide_tiles > 0;
    if (entries_ == 4)
      return wide ? multiply_tiles<4, true, kGather> : multiply_tiles<4, false, kGather>;
    return wide ? multiply_tiles<8, true, kGather> : multiply_tiles<8, false, kGather>;
  }

  // Also counts the tiles of each coding. The pieces of a row must stay side by side.
  std::vector<unsigned> order_by_coding(const std::vector<TileRange>& tiles, TileSurvey* surveys) {
    std::vector<unsigned> by_coding[kLowPart + 1], order;
    for (size_t first = 0, end; first < count_; first = end) {
      end = first + tiles[first].piece.count;
      int coding = kLowPart;
      for (size_t i = first; i < end; ++i) coding = std::min(coding, surveys[i].coding);
      for (size_t i = first; i < end; ++i) by_coding[coding].push_back(i);
    }
    for (const auto& some : by_coding) order.insert(order.end(), some.begin(), some.end());
    device_.high_tiles = by_coding[kThreeParts].size();
    device_.middle_tiles = device_.high_tiles + by_coding[kTwoParts].size();
    device_.wide_tiles = device_.middle_tiles + by_coding[kPaged].size();
    return order;
  }

  void allocate(kw_context* ctx) {
    ArrayLayout layout;
    const auto values = layout.reserve<kw_value>(count_ * capacity_);
    const auto low = layout.reserve<uint16_t>(count_ * capacity_);
    const auto middle = layout.reserve<uint8_t>(size_t{device_.middle_tiles} * capacity_);
    const auto high = layout.reserve<uint8_t>(size_t{device_.high_tiles} * capacity_);
    const auto pages =
        layout.reserve<uint16_t>(size_t{device_.wide_tiles - device_.middle_tiles} * threads_);
    const auto ends = layout.reserve<uint8_t>(count_ * threads_);
    const auto headers = layout.reserve<WarpHeader>(count_ * threads_ / kWarp);
    int4* words = kw_scratch<int4>(ctx, layout.words());
    device_.values = values.in(words);
    device_.low_columns = low.in(words);
    device_.middle_columns = middle.in(words);
    device_.high_columns = high.in(words);
    device_.pages = pages.in(words);
    device_.ends = ends.in(words);
    device_.headers = headers.in(words);
  }

  void add_windows(kw_context* ctx, const HostCsr& a, const std::vector<unsigned>& order,
                   const TileSurvey* surveys) {
    std::vector<XWindow> windows(count_);
    for (size_t i = device_.wide_tiles; i < count_; ++i) {
      windows[i] = window_over(a, surveys[order[i]]);
      window_bytes_ = std::max<size_t>(window_bytes_, windows[i].words * kWordBytes);
    }
    device_.windows = upload(ctx, windows.data(), count_);
    allow_shared_bytes(kernel_for<GatherMode::kWindows>(), kMaxWindowBytes);
  }

  // A tile gets a window where that moves fewer bytes than a sector for each of its entries.
  XWindow window_over(const HostCsr& a, const TileSurvey& tile) const {
    if (tile.most < 0) return {};
    constexpr int kValuesPerLine = kPrefetchBytes / sizeof(kw_value);  // Or L2 sends some twice.
    const kw_index first = tile.least / kValuesPerLine * kValuesPerLine;
    const int64_t words = (tile.most - first) / kValuesPerWord + 1;
    const bool pays = words * kWordBytes <= std::min(kMaxWindowBytes, capacity_ * kSectorBytes);
    const bool is_inside = first + words * kValuesPerWord <= a.cols;
    return pays && is_inside ? XWindow{first, static_cast<kw_index>(words)} : XWindow{};
  }

  int threads_, entries_, capacity_;
  size_t count_, window_bytes_ = 0;
  Kernel kernel_;
  Tiles device_{};
};

}  // namespace
