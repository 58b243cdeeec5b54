// Set-up for spgemm_permute.cuh: gives each product a slot, and lists each tile's runs.
#pragma once

#include "spgemm_pattern.cuh"
#include "spgemm_permute_banks.cuh"

namespace spgemm::permute {

// Slots grow along a row of B, so an entry of A has at most one run in each tile.
struct ProductSlots {
  unsigned* slots;

  __device__ unsigned tile(unsigned product) const { return slots[product] / kTileSlots; }
  __device__ bool starts_run(const Product& p) const {
    return p.is_first || tile(p.index - 1) != tile(p.index);
  }
  __device__ int run_length(const Product& p) const {
    const unsigned last_slot = (tile(p.index) + 1) * kTileSlots - 1;
    return last_at_most(slots + p.index, p.b_end - p.b_position, last_slot) + 1;
  }
};

struct FindEntry {
  unsigned *entries, *counts;

  __device__ void operator()(const ProductPattern& pattern, const Product& p) const {
    atomicAdd(counts + (entries[p.index] = pattern.position_in_c(p)), 1u);
  }
};

struct TakeSlot {
  unsigned *entries_then_slots, *cursors;

  __device__ void operator()(int64_t product) const {
    entries_then_slots[product] = atomicAdd(cursors + entries_then_slots[product], 1u);
  }
};

struct CountRuns {
  ProductSlots slots;
  unsigned* counts;

  __device__ void operator()(const ProductPattern&, const Product& p) const {
    if (slots.starts_run(p)) atomicAdd(counts + slots.tile(p.index), 1u);
  }
};

// Until finish_tiles, a code is the product's slot above a bit that marks the first of a run.
struct RunWriter {
  Plan plan;
  const unsigned* first_runs;
  unsigned long long* filled;  // By tile: its runs so far, above its products so far.

  template <typename SlotOf>
  __device__ void write(unsigned tile, int a_position, int b_position, int length,
                        SlotOf slot_of) const {
    const unsigned long long before = atomicAdd(filled + tile, (1ull << 32) + length);
    const int run = first_runs[tile] + int(before >> 32), first = int(before);
    plan.runs[run] = {a_position, b_position - first};
    for (int i = 0; i < length; ++i) {
      const unsigned place = tile * kTileSlots + first + i, warp = place / kWarpSlots;
      if (place % kWarpSlots == 0) plan.starts[warp].run = run;
      uint16_t* codes = reinterpret_cast<uint16_t*>(plan.codes + warp * kWarp + place % kWarp);
      codes[place % kWarpSlots / kWarp] = slot_of(i) % kTileSlots << kRunBits | (i == 0);
    }
  }
};

struct WriteRun {
  RunWriter writer;
  ProductSlots slots;

  __device__ void operator()(const ProductPattern&, const Product& p) const {
    if (!slots.starts_run(p)) return;
    writer.write(slots.tile(p.index), p.a_position, p.b_position, slots.run_length(p),
                 [&](int i) { return slots.slots[p.index + i]; });
  }
};

// The last tile is filled up with products that belong to no entry of C.
struct WritePadding {
  RunWriter writer;
  unsigned first_slot;

  __device__ void operator()(int64_t i) const {
    writer.write(writer.plan.tiles - 1, 0, 0, 1, [&](int) { return unsigned(first_slot + i); });
  }
};

struct MarkEntry {
  Plan plan;
  CutEntry* cuts;
  const unsigned* ends;  // The slot after each entry's last.

  __device__ void operator()(int64_t entry) const {
    const unsigned first = entry ? ends[entry - 1] : 0, last = ends[entry] - 1;
    atomicOr(reinterpret_cast<unsigned*>(plan.ends) + last / 32, 1u << last % 32);
    for (unsigned warp = ceil_div(first, kWarpSlots); warp <= last / kWarpSlots; ++warp)
      plan.starts[warp].entry = entry;
    const int first_tile = first / kTileSlots, last_tile = last / kTileSlots;
    if (last_tile > first_tile) cuts[last_tile] = {int(entry), first_tile, last_tile};
  }
};

// Whether the tile's warps would together take few turns of the loop in store_short_entries.
__device__ inline bool has_short_entries(const WarpEnds& ends) {
  constexpr int kMostTurns = 250;
  unsigned turns = 0;
  for (int step = 0; step < kSteps; ++step) {
    const int longest = __reduce_max_sync(kAllLanes, ends.earlier_slots(step));
    turns += longest < kWarp ? longest : kMostTurns + 1;
  }
  return block_scan(lane_id() == 0 ? turns : 0).total <= kMostTurns;
}

__global__ void __launch_bounds__(kThreads) finish_tiles(Plan plan) {
  const unsigned thread = blockIdx.x * kThreads + threadIdx.x;
  auto codes = bit_cast<Pack<uint16_t, kSteps>>(plan.codes[thread]);
  unsigned slots[kSteps];
  for (int step = 0; step < kSteps; ++step) slots[step] = codes.at[step] >> kRunBits;
  const bool is_short = has_short_entries(WarpEnds(plan.ends, thread / kWarp));
  if (!is_short) plan.banks[thread] = assign_banks(slots);

  Pack<uint8_t, kSteps> step_runs;
  const unsigned second_to_own = (kAllLanes >> (kWarp - 1 - lane_id())) - 1;
  unsigned run = 0;
  for (int step = 0; step < kSteps; ++step) {
    const unsigned starts = __ballot_sync(kAllLanes, codes.at[step] & 1);
    step_runs.at[byte_of(step)] = run += step > 0 && starts & 1;
    codes.at[step] = slots[step] << kRunBits | __popc(starts & second_to_own);
    run += __popc(starts >> 1);
  }
  plan.codes[thread] = bit_cast<Codes>(codes);
  if (lane_id() > 0) return;
  WarpStart& start = plan.starts[thread / kWarp];
  memcpy(start.step_runs, &step_runs, sizeof step_runs);
  if (is_short) start.entry = ~start.entry;
}

class Permute {
 public:
  // `workspace` has room for an unsigned for each entry of C.
  void set_up(kw_context* ctx, const ProductPattern& pattern, unsigned* workspace) {
    plan_.tiles = ceil_div(pattern.products, kTileSlots);
    plan_.ahead = kTilesAhead * ctx->processors;
    const ProductSlots slots{kw_scratch<unsigned>(ctx, pattern.products)};
    cudaMemsetAsync(workspace, 0, pattern.c.nnz * sizeof(unsigned), kw_stream(ctx));
    for_products(ctx, pattern, FindEntry{slots.slots, workspace});
    exclusive_sums(ctx, workspace, pattern.c.nnz);
    for_indices(ctx, pattern.products, TakeSlot{slots.slots, workspace});
    list_runs(ctx, pattern, slots);
    plan_.ends = zeroed_scratch<uint8_t>(ctx, threads());
    cuts_ = zeroed_scratch<CutEntry>(ctx, plan_.tiles);
    for_indices(ctx, pattern.c.nnz, MarkEntry{plan_, cuts_, workspace});
    plan_.banks = kw_scratch<unsigned>(ctx, threads());
    launch(ctx, finish_tiles, plan_.tiles, kThreads, 0, plan_);
  }

  void run(kw_context* ctx, kw_value* c) const {
    kw_value* carries = kw_scratch<kw_value>(ctx, plan_.tiles);
    launch(ctx, permute_values, plan_.tiles, kThreads, 0, plan_, kw_a(ctx).values, kw_b(ctx).values,
           c, carries);
    launch(ctx, add_carries, ceil_div(plan_.tiles, kThreads), kThreads, 0, cuts_, plan_.tiles,
           carries, c);
  }

 private:
  static constexpr int kTilesAhead = 2;  // For each multiprocessor.

  int64_t threads() const { return int64_t{plan_.tiles} * kThreads; }

  void list_runs(kw_context* ctx, const ProductPattern& pattern, ProductSlots slots) {
    const int padding = threads() * kSteps - pattern.products;
    unsigned* first_runs = zeroed_scratch<unsigned>(ctx, plan_.tiles + 1);
    for_products(ctx, pattern, CountRuns{slots, first_runs});
    exclusive_sums(ctx, first_runs, plan_.tiles + 1);
    const int64_t runs = read_back(ctx, first_runs + plan_.tiles);
    plan_.runs = kw_scratch<Run>(ctx, runs + padding);
    plan_.codes = kw_scratch<Codes>(ctx, threads());
    plan_.starts = zeroed_scratch<WarpStart>(ctx, threads() / kWarp);
    const RunWriter writer{plan_, first_runs, zeroed_scratch<unsigned long long>(ctx, plan_.tiles)};
    for_products(ctx, pattern, WriteRun{writer, slots});
    if (padding) for_indices(ctx, padding, WritePadding{writer, unsigned(pattern.products)});
  }

  Plan plan_ = {};
  CutEntry* cuts_ = nullptr;
};

}  // namespace spgemm::permute
