// SpMV for regular matrices: sliced ELL, with one thread for a row and one warp for a slice.
//
// Columns are stored as distances from the row, and slices with the same distances share one
// table. A structured grid has few tables, which stay in cache, so little but values is read.
#pragma once

#include "spmm_host.cuh"

namespace {

// A thread loads this many entries at once, and slices are padded to a multiple of it.
constexpr int kBatchSizes[] = {9, 8, 7, 5, 4, 3};
// Sliced ELL may take this many places for each entry and row of A.
constexpr double kMaxSliceGrowth = 1.5;
constexpr double kTileIndexBytes = 2.5;  // About what tiles add to each value.

// A step is one entry of each of the slice's rows.
struct alignas(kWordBytes) Slice {
  unsigned value_step, table_step;
  int steps;
};

struct Slices {
  const Slice* slices;
  const kw_value* values;
  const kw_index* tables;
  unsigned rows, prefetch_bytes;
};

template <int kEntries>
__global__ void __launch_bounds__(kMaxBlockThreads, 1)
    multiply_slices(Slices a, const kw_value* __restrict__ x, kw_value* __restrict__ y) {
  const unsigned row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row - row % kWarp >= a.rows) return;
  const auto slice = load_cached<Slice>(a.slices + row / kWarp);
  if (row < a.prefetch_bytes) prefetch(x, a.prefetch_bytes, row, a.rows);
  const kw_value* values = a.values + size_t{slice.value_step} * kWarp + row % kWarp;
  const kw_index* table = a.tables + size_t{slice.table_step} * kWarp + row % kWarp;

  kw_value sum = 0;
#pragma unroll 1
  for (int left = slice.steps; left > 0; left -= kEntries) {
    kw_index distances[kEntries];
    kw_value entries[kEntries], factors[kEntries];
#pragma unroll
    for (int i = 0; i < kEntries; ++i) distances[i] = __ldg(table + i * kWarp);
#pragma unroll
    for (int i = 0; i < kEntries; ++i) entries[i] = load_streaming<kw_value>(values + i * kWarp);
    finish_issuing_loads();
#pragma unroll
    for (int i = 0; i < kEntries; ++i) factors[i] = load_cached<kw_value>(x + (row + distances[i]));
#pragma unroll
    for (int i = 0; i < kEntries; ++i) {
      if (!is_padding(entries[i])) sum = fma(entries[i], factors[i], sum);
    }
    values += kEntries * kWarp;
    table += kEntries * kWarp;
  }
  if (row < a.rows) __stcs(y + row, sum);
}

// The rows of A in slices, for set-up. A warp takes a slice, and a lane a row.
struct SliceRow {
  int64_t row;
  kw_index first = 0, length = 0;

  __device__ SliceRow(const kw_csr& a, unsigned slice) : row(int64_t{slice} * kWarp + lane_id()) {
    if (row < a.rows) first = a.offsets[row], length = a.offsets[row + 1] - first;
  }

  // Padding repeats the row's last column, which is in cache.
  __device__ kw_index distance(const kw_csr& a, int step) const {
    return (length ? a.columns[first + min(step, length - 1)] : min(row, int64_t{a.cols - 1})) -
           row;
  }
};

// The slice whose table this one uses: itself, or an earlier one with the same distances.
struct SliceSurvey {
  int longest_row;
  unsigned owner;
};

constexpr int kSetupWarps = 8;

__device__ inline unsigned slice_of_warp() { return blockIdx.x * kSetupWarps + warp_id(); }

// Leaves the first slice with each hash in `firsts`, which has an element for each slice.
__global__ void hash_slices(kw_csr a, unsigned slices, SliceSurvey* surveys, unsigned* firsts) {
  constexpr unsigned kGoldenRatio = 0x9e3779b9;
  const unsigned slice = slice_of_warp();
  if (slice >= slices) return;
  const SliceRow own(a, slice);
  const int longest = __reduce_max_sync(kAllLanes, own.length);
  unsigned hash = lane_id();
  for (int step = 0; step < longest; ++step) {
    hash = (hash + own.distance(a, step)) * kGoldenRatio;
    hash ^= hash >> 15;
  }
  hash = __reduce_add_sync(kAllLanes, hash) % slices;
  if (lane_id() > 0) return;
  surveys[slice] = {longest, hash};
  atomicMin(firsts + hash, slice);
}

__global__ void find_owners(kw_csr a, unsigned slices, SliceSurvey* surveys,
                            const unsigned* firsts) {
  const unsigned slice = slice_of_warp();
  if (slice >= slices) return;
  const SliceSurvey survey = surveys[slice];
  const unsigned first = firsts[survey.owner];
  const SliceRow own(a, slice), other(a, first);
  bool is_equal = __reduce_max_sync(kAllLanes, other.length) == survey.longest_row;
  for (int step = 0; is_equal && step < survey.longest_row; ++step)
    is_equal = own.distance(a, step) == other.distance(a, step);
  is_equal = __all_sync(kAllLanes, is_equal);
  if (lane_id() == 0) surveys[slice].owner = is_equal ? first : slice;
}

__global__ void write_slices(kw_csr a, unsigned count, const Slice* slices,
                             const SliceSurvey* surveys, kw_value* values, kw_index* tables) {
  const unsigned number = slice_of_warp();
  if (number >= count) return;
  const Slice slice = slices[number];
  const SliceRow own(a, number);
  const bool owns_table = surveys[number].owner == number;
  values += size_t{slice.value_step} * kWarp + lane_id();
  tables += size_t{slice.table_step} * kWarp + lane_id();
  for (int step = 0; step < slice.steps; ++step, values += kWarp, tables += kWarp) {
    *values = step < own.length ? without_negative_zero(a.values[own.first + step]) : kPadding;
    if (owns_table) *tables = own.distance(a, step);
  }
}

// The largest batch that pads about as little as any, or 0 if A does not suit sliced ELL.
inline int choose_batch(const HostCsr& a, double most_places) {
  constexpr double kWorthASmallerBatch = 0.95;
  std::vector<int> lengths(ceil_div(a.rows, kWarp));
  for (kw_index row = 0; row < a.rows; ++row)
    lengths[row / kWarp] = std::max(lengths[row / kWarp], a.length(row));
  int best = 0;
  for (const int batch : kBatchSizes) {
    int64_t places = 0;
    for (const int length : lengths)
      places += ceil_div<unsigned>(length, batch) * int64_t{batch} * kWarp;
    if (places > most_places) continue;
    best = batch;
    most_places = kWorthASmallerBatch * places;
  }
  return best;
}

class SlicePlan : public MultiplyPlan {
 public:
  // None if A does not suit slices. With `must_save`, they must take fewer bytes than tiles would.
  static std::unique_ptr<MultiplyPlan> make(kw_context* ctx, const HostCsr& a, int threads,
                                            bool must_save) {
    const double tile_bytes = (sizeof(kw_value) + kTileIndexBytes) * a.nnz;
    const int batch = choose_batch(
        a, must_save ? tile_bytes / sizeof(kw_value) : kMaxSliceGrowth * (double(a.nnz) + a.rows));
    if (batch == 0) return nullptr;
    const unsigned count = ceil_div(a.rows, kWarp), blocks = ceil_div(count, kSetupWarps);
    SliceSurvey* surveyed = kw_scratch<SliceSurvey>(ctx, count);
    unsigned* firsts = kw_scratch<unsigned>(ctx, count);
    throw_on_error(cudaMemsetAsync(firsts, 0xff, count * sizeof(unsigned), kw_stream(ctx)));
    launch(ctx, hash_slices, blocks, kSetupWarps * kWarp, kw_a(ctx), count, surveyed, firsts);
    launch(ctx, find_owners, blocks, kSetupWarps * kWarp, kw_a(ctx), count, surveyed, firsts);
    const Buffer<SliceSurvey> surveys = download(ctx, surveyed, count);

    std::vector<Slice> slices(count);
    unsigned value_steps = 0, table_steps = 0;
    for (unsigned i = 0; i < count; ++i) {
      const auto [longest_row, owner] = surveys[i];
      const int steps = ceil_div(longest_row, batch) * batch;
      slices[i] = {value_steps, owner == i ? table_steps : slices[owner].table_step, steps};
      value_steps += steps;
      if (owner == i) table_steps += steps;
    }
    const size_t value_count = size_t{value_steps} * kWarp, distances = size_t{table_steps} * kWarp;
    if (must_save && value_count * sizeof(kw_value) + distances * sizeof(kw_index) > tile_bytes)
      return nullptr;

    kw_value* values = kw_scratch<kw_value>(ctx, value_count);
    kw_index* tables = kw_scratch<kw_index>(ctx, distances);
    auto plan = std::make_unique<SlicePlan>();
    plan->threads_ = threads;
    plan->batch_ = batch;
    plan->device_ = {upload(ctx, slices.data(), count), values, tables,
                     static_cast<unsigned>(a.rows), prefetch_bytes(ctx, a)};
    launch(ctx, write_slices, blocks, kSetupWarps * kWarp, kw_a(ctx), count, plan->device_.slices,
           surveyed, values, tables);
    return plan;
  }

  cudaError_t multiply(const kw_value* x, kw_value* y, cudaStream_t stream) const override {
    const cudaLaunchConfig_t launch{dim3(ceil_div(device_.rows, threads_)), dim3(threads_), 0,
                                    stream};
    return cudaLaunchKernelEx(&launch, kernel_for<0>(), device_, x, y);
  }

 private:
  using Kernel = void (*)(Slices, const kw_value*, kw_value*);

  template <size_t kIndex>
  Kernel kernel_for() const {
    if constexpr (kIndex + 1 < std::size(kBatchSizes)) {
      if (batch_ != kBatchSizes[kIndex]) return kernel_for<kIndex + 1>();
    }
    return multiply_slices<kBatchSizes[kIndex]>;
  }

  int threads_, batch_;
  Slices device_;
};

}  // namespace
