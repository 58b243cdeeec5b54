// SpMV by row panels, for large matrices with scattered columns, whose gather is bound by L2.
//
// A block takes a panel of thousands of rows, with their sums in shared memory, and walks its
// entries in the order of their columns, so that neighbouring threads share lines of x. Set-up
// sees to it that no two entries of a step add to one sum, so a barrier does the work of atomics
// and the order of the additions is fixed. A long row has several sums, which are added last.
#pragma once

#include <atomic>
#include <numeric>

#include "spmv_rows.cuh"
#include "spmv_upload.cuh"

namespace {

constexpr int kPanelThreads = kMaxBlockThreads, kSumsPerThread = 8;
constexpr int kSumBits = 13, kPanelSums = kPanelThreads * kSumsPerThread;
static_assert(kPanelSums == 1 << kSumBits);
constexpr int kStepsPerRound = 2;  // A step has one entry for each thread.
constexpr int kRoundEntries = kStepsPerRound * kPanelThreads;

// A panel's densest window of columns, mostly its diagonal block, is spread over all of its steps.
// Left in order, those entries would meet their own rows' others in every step.
constexpr int kNearColumns = 2 * kPanelSums;

// For each step of a round: the column's distance, above the sum's number. Distances below
// kNearColumns count from the window, and the others go on from the round's least column.
using RoundCodes = Pack<unsigned, kStepsPerRound>;

struct alignas(8) RoundBases {
  kw_index near, far;
};

struct Panels {
  const WarpHeader* headers;
  const uint8_t* ends;
  const ValuePair* values;
  const RoundCodes* codes;
  const RoundBases* bases;
  int rounds;  // Of every panel.
};

constexpr int kStages = 3;

// One thread's share of a round, with a function for each stage.
struct Round {
  RoundCodes codes;
  RoundBases bases;
  ValuePair values;
  kw_value factors[kStepsPerRound];

  __device__ void load_codes(const Panels& a, unsigned round) {
    codes = load_past_l1<RoundCodes>(a.codes + (size_t{round} * kPanelThreads + threadIdx.x));
    bases = load_cached<RoundBases>(a.bases + round);
  }

  __device__ void gather(const Panels& a, unsigned round, const kw_value* x) {
    values = load_past_l1<ValuePair>(a.values + (size_t{round} * kPanelThreads + threadIdx.x));
#pragma unroll
    for (int step = 0; step < kStepsPerRound; ++step) {
      const int distance = codes.at[step] >> kSumBits;
      const kw_index base = distance < kNearColumns ? bases.near : bases.far;
      factors[step] = load_cached<kw_value>(x + (base + distance));
    }
  }

  __device__ void add_to(kw_value* sums) const {
#pragma unroll
    for (int step = 0; step < kStepsPerRound; ++step) {
      kw_value& sum = sums[codes.at[step] % kPanelSums];
      __syncthreads();
      if (!is_padding(values.at[step])) sum = fma(values.at[step], factors[step], sum);
    }
  }
};

__global__ void __launch_bounds__(kPanelThreads, 1)
    multiply_panels(Panels a, const kw_value* __restrict__ x, kw_value* __restrict__ y) {
  kw_value* sums = reinterpret_cast<kw_value*>(dynamic_shared);
  const unsigned thread = blockIdx.x * kPanelThreads + threadIdx.x;
  unsigned to_load = blockIdx.x * a.rounds, to_gather = to_load;
  Round rounds[kStages] = {};
#pragma unroll
  for (int i = 0; i < kStages - 1; ++i) {
    if (i < a.rounds) rounds[i].load_codes(a, to_load++);
  }
  const auto header = load_cached<WarpHeader>(a.headers + thread / kWarp);
  const unsigned ends = __ldcs(a.ends + thread);
#pragma unroll
  for (int i = 0; i < kStages - 2; ++i) {
    if (i < a.rounds) rounds[i].gather(a, to_gather++, x);
  }
#pragma unroll
  for (int i = 0; i < kSumsPerThread; ++i) sums[i * kPanelThreads + threadIdx.x] = 0;

  // Unrolled, so that the rounds swap roles by name: moving a register would wait for its load.
#pragma unroll 1
  for (int left = a.rounds; left > 0;) {
#pragma unroll
    for (int now = 0; now < kStages; ++now) {
      Round &latest = rounds[(now + kStages - 1) % kStages],
            &later = rounds[(now + kStages - 2) % kStages];
      latest = {};
      if (left > kStages - 1) latest.load_codes(a, to_load++);
      if (left > kStages - 2) later.gather(a, to_gather++, x);
      rounds[now].add_to(sums);
      if (--left == 0) break;
    }
  }

  __syncthreads();
  const kw_value* of_warp = sums + threadIdx.x / kWarp * kWarp * kSumsPerThread;
  kw_value own[kSumsPerThread];
#pragma unroll
  for (int i = 0; i < kSumsPerThread; ++i) own[i] = of_warp[i * kWarp + threadIdx.x % kWarp];
  __syncwarp();
  RowSums<kSumsPerThread>(header, ends)
      .store_staged([&](int i, kw_value sum) { return sum + own[i]; }, y, nullptr, sums);
}

// The rows of each panel, for a given number of rounds.
struct PanelDivision {
  int rounds = 0;
  std::vector<kw_index> first_rows;  // And the end of the last. Empty if a row is too long.

  PanelDivision() = default;
  PanelDivision(const HostCsr& a, int rounds) : rounds(rounds), first_rows{0} {
    const int capacity = static_cast<int>(kFill * rounds * kRoundEntries);
    int entries = 0, sums = 0;
    for (kw_index row = 0; row < a.rows; ++row) {
      if (a.length(row) > capacity || sums_of(a, row) > kPanelSums) {
        first_rows.clear();
        return;
      }
      if (entries + a.length(row) > capacity || sums + sums_of(a, row) > kPanelSums) {
        first_rows.push_back(row);
        entries = sums = 0;
      }
      entries += a.length(row);
      sums += sums_of(a, row);
    }
    first_rows.push_back(a.rows);
  }

  // An entry that meets another of its sum moves to a later step, so steps need spare room, and
  // a sum must leave most steps free.
  static constexpr double kFill = 0.99;
  int sums_of(const HostCsr& a, kw_index row) const {
    const int share = std::max(1, rounds * kStepsPerRound / 3);
    return a.length(row) <= share ? 1 : static_cast<int>(ceil_div(a.length(row), share));
  }

  size_t panels() const { return first_rows.empty() ? 0 : first_rows.size() - 1; }
};

// The division whose waves of panels end soonest, among those that are mostly entries.
inline PanelDivision divide_into_panels(const HostCsr& a, int processors) {
  constexpr int kWavesTried = 3, kRoundsForTheEnds = 2, kMaxRounds = 1 << 10;
  constexpr double kMaxGrowth = 1.5;
  const auto cost = [&](const PanelDivision& each) {
    return ceil_div(each.panels(), processors) * (each.rounds + kRoundsForTheEnds);
  };
  const int64_t fewest_waves =
      std::max(ceil_div(a.rows, int64_t{processors} * kPanelSums),
               ceil_div(a.nnz, int64_t{processors} * kMaxRounds * kRoundEntries));
  PanelDivision best;
  for (int64_t waves = fewest_waves; waves < fewest_waves + kWavesTried; ++waves) {
    const int64_t rounds =
        ceil_div(a.nnz / PanelDivision::kFill, waves * processors * kRoundEntries);
    for (const int64_t spare : {0, 1}) {
      PanelDivision each(a, static_cast<int>(rounds + spare));
      const double places = double(each.panels()) * each.rounds * kRoundEntries;
      const bool fits = each.panels() > 0 && places <= kMaxGrowth * a.nnz;
      if (fits && (best.panels() == 0 || cost(each) < cost(best))) best = std::move(each);
    }
  }
  return best;
}

// One panel's entries, assigned to its steps.
class PanelSchedule {
 public:
  PanelSchedule(const HostCsr& a, const PanelDivision& division, size_t panel, WarpHeader* headers,
                uint8_t* ends)
      : steps_(division.rounds * kStepsPerRound) {
    std::fill_n(headers, kPanelThreads / kWarp, WarpHeader{});
    std::fill_n(ends, kPanelThreads, 0);
    entries_.reserve(a.offsets[division.first_rows[panel + 1]] -
                     a.offsets[division.first_rows[panel]]);
    for (std::vector<Entry>& step : steps_) step.reserve(kPanelThreads);
    int first_sum = 0;
    for (kw_index row = division.first_rows[panel]; row < division.first_rows[panel + 1]; ++row) {
      const int sums = division.sums_of(a, row);
      for (kw_index i = 0, at = a.offsets[row]; i < a.length(row); ++i, ++at)
        entries_.push_back({a.columns[at], sum_position(first_sum + i % sums), a.values[at]});
      mark_row(headers, ends, kSumsPerThread, row, first_sum, first_sum + sums);
      first_sum += sums;
    }
    sort_by_column(a.cols);
  }

  // False if an entry finds no step, or a round spans too many columns.
  bool write(ValuePair* values, RoundCodes* codes, RoundBases* bases) {
    if (!assign_steps()) return false;
    for (size_t round = 0; round < steps_.size() / kStepsPerRound; ++round) {
      const size_t first = round * kPanelThreads;
      if (!write_round(&steps_[round * kStepsPerRound], values + first, codes + first,
                       bases[round]))
        return false;
    }
    return true;
  }

 private:
  struct Entry {
    kw_index column;
    int sum;
    kw_value value;
  };

  // A radix sort, which takes a fraction of the time of std::sort.
  void sort_by_column(kw_index cols) {
    constexpr int kDigitBits = 11, kDigits = 1 << kDigitBits;
    std::vector<Entry> sorted(entries_.size());
    for (int shift = 0; (cols - int64_t{1}) >> shift; shift += kDigitBits) {
      const auto digit = [shift](const Entry& entry) { return (entry.column >> shift) % kDigits; };
      std::vector<int> starts(kDigits);
      for (const Entry& entry : entries_) ++starts[digit(entry)];
      std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0);
      for (const Entry& entry : entries_) sorted[starts[digit(entry)]++] = entry;
      entries_.swap(sorted);
    }
  }

  // A thread's sums lie a warp apart, so that reading them causes no bank conflicts.
  static int sum_position(int sum) {
    const int thread = sum / kSumsPerThread;
    return (thread / kWarp * kSumsPerThread + sum % kSumsPerThread) * kWarp + thread % kWarp;
  }

  // The range of the entries that lie in the densest window.
  std::pair<size_t, size_t> find_near_entries() {
    std::pair<size_t, size_t> best;
    for (size_t first = 0, end = 0; first < entries_.size(); ++first) {
      while (end < entries_.size() && entries_[end].column - entries_[first].column < kNearColumns)
        ++end;
      if (end - first > best.second - best.first)
        best = {first, end}, near_ = entries_[first].column;
    }
    return best;
  }

  bool is_near(const Entry& entry) const {
    return entry.column >= near_ && entry.column - near_ < kNearColumns;
  }

  // Far entries keep their order. Near ones may lie anywhere, and are dealt out a warp at a time.
  bool assign_steps() {
    const auto [first, end] = find_near_entries();
    const size_t steps = steps_.size(), far = entries_.size() - (end - first);
    std::vector<bool> is_taken(kPanelSums * steps);
    // Takes the nearest step that has room, and no other entry of that sum.
    const auto assign = [&](const Entry& entry, size_t wanted) {
      for (size_t attempt = 1; attempt <= 2 * steps; ++attempt) {
        const size_t step = attempt % 2 ? wanted + attempt / 2 : wanted - attempt / 2;
        if (step >= steps || steps_[step].size() == kPanelThreads) continue;
        if (auto taken = is_taken[step * kPanelSums + entry.sum]; !taken) {
          taken = true;
          steps_[step].push_back(entry);
          return true;
        }
      }
      return false;
    };
    for (size_t i = 0; i < far; ++i) {
      if (!assign(entries_[i < first ? i : i + (end - first)], i * steps / far)) return false;
    }
    for (size_t i = first; i < end; ++i) {
      if (!assign(entries_[i], (i - first) / kWarp % steps)) return false;
    }
    return true;
  }

  bool write_round(const std::vector<Entry>* steps, ValuePair* values, RoundCodes* codes,
                   RoundBases& bases) const {
    ColumnRange far;
    for (int step = 0; step < kStepsPerRound; ++step) {
      for (const Entry& entry : steps[step]) {
        if (!is_near(entry)) far.cover(entry.column, entry.column);
      }
    }
    if (!far.is_empty() && far.most - far.least >= (1 << (32 - kSumBits)) - kNearColumns)
      return false;
    bases = {near_, far.is_empty() ? 0 : far.least - kNearColumns};
    std::fill_n(values, kPanelThreads, ValuePair{kPadding, kPadding});
    std::fill_n(codes, kPanelThreads, RoundCodes{});
    for (int step = 0; step < kStepsPerRound; ++step) {
      for (size_t thread = 0; thread < steps[step].size(); ++thread) {
        const Entry& entry = steps[step][thread];
        const unsigned distance = entry.column - (is_near(entry) ? bases.near : bases.far);
        values[thread].at[step] = without_negative_zero(entry.value);
        codes[thread].at[step] = distance << kSumBits | entry.sum;
      }
    }
    return true;
  }

  kw_index near_ = 0;  // The first column of the densest window.
  std::vector<Entry> entries_;
  std::vector<std::vector<Entry>> steps_;
};

class PanelPlan : public MultiplyPlan {
 public:
  // None if A does not suit panels.
  static std::unique_ptr<MultiplyPlan> make(kw_context* ctx, const HostCsr& a) {
    const PanelDivision division = divide_into_panels(a, ctx->processors);
    const size_t panels = division.panels(), rounds = division.rounds;
    if (panels == 0) return nullptr;
    UploadBuffer buffer;
    const auto values = buffer.reserve<ValuePair>(panels * rounds * kPanelThreads);
    const auto codes = buffer.reserve<RoundCodes>(panels * rounds * kPanelThreads);
    const auto bases = buffer.reserve<RoundBases>(panels * rounds);
    const auto headers = buffer.reserve<WarpHeader>(panels * kPanelThreads / kWarp);
    const auto ends = buffer.reserve<uint8_t>(panels * kPanelThreads);
    buffer.allocate();
    std::atomic<bool> fits = true;
    for_each_index(a, panels, [&](size_t i) {
      if (!fits) return;
      PanelSchedule schedule(a, division, i, buffer.on_host(headers) + i * kPanelThreads / kWarp,
                             buffer.on_host(ends) + i * kPanelThreads);
      const size_t first = i * rounds * kPanelThreads;
      if (!schedule.write(buffer.on_host(values) + first, buffer.on_host(codes) + first,
                          buffer.on_host(bases) + i * rounds))
        fits = false;
    });
    if (!fits) return nullptr;
    buffer.send(ctx);
    allow_shared_bytes(multiply_panels, kSharedBytes);
    auto plan = std::make_unique<PanelPlan>();
    plan->panels_ = panels;
    plan->device_ = {buffer.on_device(headers), buffer.on_device(ends),  buffer.on_device(values),
                     buffer.on_device(codes),   buffer.on_device(bases), division.rounds};
    return plan;
  }

  cudaError_t multiply(const kw_value* x, kw_value* y, cudaStream_t stream) const override {
    const cudaLaunchConfig_t launch{dim3(panels_), dim3(kPanelThreads), kSharedBytes, stream};
    return cudaLaunchKernelEx(&launch, multiply_panels, device_, x, y);
  }

 private:
  static constexpr size_t kSharedBytes = kPanelSums * sizeof(kw_value);

  size_t panels_;
  Panels device_;
};

}  // namespace
