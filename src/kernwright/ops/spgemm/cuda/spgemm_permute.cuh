// The numeric phase as expand, permute and compress, in under 3 bytes a product.
//
// In C's order, each product has a slot, and a block takes a tile of equally many slots. It forms
// the tile's products in B's order, so that its loads are coalesced, and writes each to its slot in
// shared memory. A segmented sum over the slots then gives the entries of C.
//
// The kernel is bound by the wavefronts of L1, which loads, shuffles and bank conflicts all take.
#pragma once

#include "spgemm_gather.cuh"

namespace spgemm::permute {

constexpr int kWarps = 8, kThreads = kWarps * kWarp;
constexpr int kSteps = 8;  // A thread forms one product, and sums one slot, in each.
constexpr int kWarpSlots = kWarp * kSteps, kTileSlots = kWarps * kWarpSlots;
constexpr int kBankBits = 4, kBanks = 1 << kBankBits;  // Of 8 bytes, for half a warp at a time.

// A 16-bit code for each step: where the product's slot lies in shared memory, above the number of
// runs that began since the warp's first product of the step.
using Codes = Pack<unsigned, kSteps / 2>;
constexpr int kRunBits = 5;
static_assert(kTileSlots << kRunBits == 1 << 16);

// Consecutive products of one entry of A. Adding a product's number in the tile to `b_base` gives
// its position in B.
struct alignas(8) Run {
  int a_position, b_base;
};

struct alignas(16) WarpStart {
  int run;                // Of the first product.
  int entry;              // Of C, at the first slot. Its complement in a tile of short entries.
  unsigned step_runs[2];  // A byte for each step: the run of its first product, less `run`.
};

// The order in which the halves of two codes interleave.
__device__ constexpr int byte_of(int step) { return step / 4 * 4 + step % 2 * 2 + step / 2 % 2; }

struct Plan {
  Codes* codes;
  uint8_t* ends;    // A bit for each slot that is the last of an entry of C.
  unsigned* banks;  // By thread: the bank of each of its slots. Short entries lie in plain order.
  Run* runs;
  WarpStart* starts;
  unsigned tiles;
  unsigned ahead;  // How many tiles later a plan is prefetched.
};

__device__ inline void expand(const Codes& codes, const WarpStart& start, const Run* runs,
                              const kw_value* a, const kw_value* b, kw_value* slots) {
  runs = keep_in_registers(runs + start.run);
  Run own[kSteps];
#pragma unroll
  for (int half = 0; half < 2; ++half) {  // Four steps at a time, one in each byte.
    constexpr unsigned kRunMask = ((1 << kRunBits) - 1) * 0x10001;
    const unsigned numbers = (codes.at[2 * half] & kRunMask) +
                             ((codes.at[2 * half + 1] & kRunMask) << 8) + start.step_runs[half];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int2* run = reinterpret_cast<const int2*>(runs) + (numbers >> 8 * byte_of(i) & 0xff);
      own[4 * half + i] = bit_cast<Run>(__ldg(run));
    }
  }
  b = keep_in_registers(b + (warp_id() * kWarpSlots + lane_id()));
  kw_value of_a[kSteps], of_b[kSteps];
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
    of_b[i] = __ldg(b + own[i].b_base + i * kWarp);
    of_a[i] = __ldg(a + own[i].a_position);
  }
  keep_order();
#pragma unroll
  for (int i = 0; i < kSteps; ++i)
    slots[(codes.at[i / 2] >> (i % 2 * 16 + kRunBits)) % kTileSlots] = of_a[i] * of_b[i];
}

// The sum that a warp's slots hold after the last end of an entry, and how many entries end.
struct alignas(16) WarpTail {
  kw_value sum;
  int entries;
};

// Where a finished sum waits, by its offset in bytes: lanes do not conflict if each has eight.
__device__ inline kw_value& finished_sum(kw_value* slots, unsigned offset) {
  offset ^= offset >> 4 & 7 * sizeof(kw_value);
  return *reinterpret_cast<kw_value*>(reinterpret_cast<char*>(slots) + offset);
}

// The sum of the `tail`s of the lanes back to the last one in which an entry ends.
__device__ inline kw_value scan_tails(kw_value tail, unsigned ends) {
  const unsigned ending_lanes = __ballot_sync(kAllLanes, ends) << (kWarp - 1 - lane_id());
  const int reach = min(__clz(ending_lanes), lane_id());
  const int longest_reach = __reduce_max_sync(kAllLanes, reach);
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    if (distance > longest_reach) break;
    const kw_value other = __shfl_up_sync(kAllLanes, tail, distance);
    if (distance <= reach) tail += other;
  }
  return tail;
}

// By votes, which unlike shuffles do not pass through L1.
__device__ inline unsigned ends_in_earlier_lanes(unsigned ends) {
  unsigned count = 0;
#pragma unroll
  for (int bit = 1; bit <= kSteps; bit *= 2)
    count += bit * __popc(__ballot_sync(kAllLanes, __popc(ends) & bit) & ((1u << lane_id()) - 1));
  return count;
}

// Replaces the warp's slots by the sums of the entries that end in them. The last lane returns the
// warp's tail.
__device__ inline WarpTail compress(unsigned ends, unsigned banks, kw_value* slots) {
  const unsigned first = warp_id() * kWarpSlots;
  const kw_value* of_half = slots + first + (lane_id() & kBanks);
  kw_value sums[kSteps], tail = 0;
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
    sums[i] = of_half[i * kWarp + (banks >> i * kBankBits) % kBanks];
    if (ends >> i == 0) tail += sums[i];
  }
  const unsigned earlier = ends_in_earlier_lanes(ends);
  tail = scan_tails(tail, ends);
  const kw_value carried = __shfl_up_sync(kAllLanes, tail, 1);
  if (lane_id() > 0) sums[0] += carried;
  __syncwarp();
  unsigned offset = (first + earlier) * sizeof(kw_value);
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
    const bool is_last = ends & 1 << i;
    if (is_last) finished_sum(slots, offset) = sums[i], offset += sizeof(kw_value);
    if (!is_last && i + 1 < kSteps) sums[i + 1] += sums[i];
  }
  return {tail, int(earlier) + __popc(ends)};
}

// The sum of the tails that run into `warp`.
__device__ inline kw_value carried_into(const WarpTail* tails, int warp) {
  kw_value sum = 0;
#pragma unroll 1
  while (--warp >= 0) {
    const WarpTail tail = tails[warp];
    sum += tail.sum;
    if (tail.entries) break;
  }
  return sum;
}

// A thread sums eight consecutive slots.
__device__ inline void store_entries(unsigned ends, unsigned banks, kw_value* slots, kw_value* c,
                                     kw_value* carry) {
  __shared__ WarpTail tails[kWarps];
  const WarpTail tail = compress(ends, banks, slots);
  if (lane_id() == kWarp - 1) tails[warp_id()] = tail;
  const int left = __reduce_max_sync(kAllLanes, tail.entries) - lane_id();
  __syncthreads();
  const kw_value carried = lane_id() == 0 ? carried_into(tails, warp_id()) : 0;
  const unsigned offset = (warp_id() * kWarpSlots + lane_id()) * sizeof(kw_value);
  c = keep_in_registers(c + lane_id());
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
    if (left <= i * kWarp) break;
    const kw_value sum = finished_sum(slots, offset + i * kWarp * sizeof(kw_value));
    __stcs(c + i * kWarp, i == 0 ? sum + carried : sum);
  }
  if (threadIdx.x == kThreads - 1) *carry = carried_into(tails, kWarps);
}

// The bits of `ends` for a warp's slots, a word for each 32 of them.
struct WarpEnds {
  unsigned words[kSteps], before;

  __device__ WarpEnds(const uint8_t* ends, unsigned warp) {
    const uint4* own = reinterpret_cast<const uint4*>(ends) + 2 * warp;
    const uint4 halves[] = {__ldg(own), __ldg(own + 1)};
    memcpy(words, halves, sizeof words);
    before = warp % kWarps ? __ldg(&own[-1].w) : kAllLanes;
  }

  // How many of the tile's slots before the lane's belong to the same entry, up to 32.
  __device__ int earlier_slots(int step) const {
    return __clz(__funnelshift_lc(step ? words[step - 1] : before, words[step], kWarp - lane_id()));
  }
};

// Where products rarely collide, lanes take neighbouring slots, and the lane of an entry's last
// slot adds up the others by itself.
__device__ inline void store_short_entries(const WarpEnds& ends, const kw_value* slots, kw_value* c,
                                           kw_value* carry) {
  const unsigned own_bit = 1u << lane_id();
  slots += warp_id() * kWarpSlots + lane_id();
  c = keep_in_registers(c);
  kw_value sums[kSteps];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) sums[step] = slots[step * kWarp];
  unsigned entries = 0;
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const unsigned word = ends.words[step];
    const bool ends_tile = step == kSteps - 1 && threadIdx.x == kThreads - 1;
#pragma unroll 1
    for (int back = word & own_bit || ends_tile ? ends.earlier_slots(step) : 0; back > 0; --back)
      sums[step] += slots[step * kWarp - back];
    if (word & own_bit) __stcs(c + (entries + __popc(word & (own_bit - 1))), sums[step]);
    if (ends_tile) *carry = sums[step];
    entries += __popc(word);
  }
}

// One warp asks L2 for the plan of a later tile, which saves that tile two trips to memory. The
// tile's starts were asked for as much earlier again.
__device__ inline void prefetch_plan(const Plan& plan) {
  const size_t tile = blockIdx.x + plan.ahead;
  if (tile + 1 >= plan.tiles) return;
  const WarpStart* starts = plan.starts + tile * kWarps;
  const int2 start = __ldg(reinterpret_cast<const int2*>(starts));
  const int end_run = __ldg(&starts[kWarps].run);
  if (tile + plan.ahead < plan.tiles) prefetch(starts + plan.ahead * kWarps);
  prefetch(plan.codes + tile * kThreads, kThreads * sizeof(Codes), lane_id(), kWarp);
  prefetch(plan.ends + tile * kThreads, kThreads, lane_id(), kWarp);
  prefetch(plan.runs + start.x, (end_run - start.x) * sizeof(Run), lane_id(), kWarp);
  if (start.y >= 0)
    prefetch(plan.banks + tile * kThreads, kThreads * sizeof(unsigned), lane_id(), kWarp);
}

// `carries` gets each tile's part of an entry that goes on in the next.
__global__ void __launch_bounds__(kThreads, 5)
    permute_values(const Plan plan, const kw_value* a, const kw_value* b, kw_value* c,
                   kw_value* carries) {
  __shared__ __align__(128) kw_value slots[kTileSlots];
  const unsigned thread = blockIdx.x * kThreads + threadIdx.x;
  const auto codes = load_streaming<Codes>(plan.codes + thread);
  const auto start = load_cached<WarpStart>(plan.starts + thread / kWarp);
  if (warp_id() == 0) prefetch_plan(plan);
  expand(codes, start, plan.runs, a, b, slots);
  if (start.entry >= 0) {
    const unsigned ends = __ldcs(plan.ends + thread), banks = __ldcs(plan.banks + thread);
    __syncthreads();
    store_entries(ends, banks, slots, c + start.entry, carries + blockIdx.x);
  } else {
    const WarpEnds warp_ends(plan.ends, thread / kWarp);
    __syncthreads();
    store_short_entries(warp_ends, slots, c + ~start.entry, carries + blockIdx.x);
  }
}

// An entry of C that began in earlier tiles, mostly in just one.
struct alignas(16) CutEntry {
  int entry, first_tile, end_tile;
};

__global__ void add_carries(const CutEntry* cuts, int count, const kw_value* carries, kw_value* c) {
  const int index = blockIdx.x * kThreads + thread_id();
  const CutEntry cut = index < count ? cuts[index] : CutEntry{};
  const kw_value sum = sum_runs(carries, cut.first_tile, cut.end_tile);
  if (cut.end_tile > cut.first_tile) c[cut.entry] += sum;
}

}  // namespace spgemm::permute
