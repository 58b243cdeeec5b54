// A load-balanced iterator over the products of a run of A's entries: neighbouring lanes take
// neighbouring products. Every lane has work and loads coalesce, whatever the length of B's rows.
//
// Warps work in batches, with no branch inside a batch. Lanes beyond the last product repeat it,
// which is harmless until values are added.
#pragma once

#include "spgemm_task.cuh"

namespace spgemm {

constexpr int kBatch = 4;  // Products that a lane has in flight.
constexpr int kBatchProducts = kBatch * kWarp;

// Entries of A in shared memory, without those that meet an empty row of B.
template <bool kValues>
struct StagedEntries {
  unsigned* starts;  // The number of each entry's first product, then a warp's worth of UINT_MAX.
  int* shifts;       // From a product's number to its position in B.
  kw_value* scales;
  int count = 0;
  unsigned products = 0;

  __device__ StagedEntries(SharedArena& arena, int capacity)
      : starts(arena.take<unsigned>(capacity + kWarp)),
        shifts(arena.take<int>(capacity)),
        scales(arena.take<kw_value>(kValues ? capacity : 0)) {}

  // Takes up to kTileEntries entries a thread, and tells `kept` each one's old and new number.
  // Contains two barriers. Calls `meanwhile` before them, once its own loads are under way, then
  // `is_wanted` with old numbers, and `kept` between them.
  template <typename Meanwhile, typename IsWanted, typename Kept>
  __device__ void load(const Job& job, int first, int entries, Meanwhile meanwhile,
                       IsWanted is_wanted, Kept kept) {
    if (entries <= thread_count()) {
      load_share<1>(job, first, entries, meanwhile, is_wanted, kept);
    } else {
      load_share<kTileEntries>(job, first, entries, meanwhile, is_wanted, kept);
    }
    if (thread_id() < kWarp) starts[count + thread_id()] = UINT_MAX;
    __syncthreads();
  }

  __device__ void load(const Job& job, int first, int entries) {
    load(job, first, entries, [] {}, [](int) { return true; }, [](int, int) {});
  }

  // This warp's products: whole batches, except at the end. Several blocks can each take a part.
  __device__ uint2 warp_share(int part = 0, int parts = 1) const {
    const unsigned share = ceil_div<int>(per_thread(products), kBatch * parts) * kBatchProducts;
    const unsigned begin = (part * warp_count() + uniform_warp_id()) * share;
    return make_uint2(begin, min(begin + share, products));
  }

 private:
  template <int kEach, typename Meanwhile, typename IsWanted, typename Kept>
  __device__ void load_share(const Job& job, int first, int entries, Meanwhile meanwhile,
                             IsWanted is_wanted, Kept kept) {
    const int own = thread_id() * kEach;
    int begins[kEach] = {};
    unsigned lengths[kEach] = {}, sums[2] = {};
    kw_value values[kEach] = {};
    if (own < entries) {
#pragma unroll
      for (int j = 0; j < kEach; ++j) {
        const int position = first + min(own + j, entries - 1);
        const kw_index* row = job.b.offsets + __ldg(job.a.columns + position);
        if (kValues) values[j] = __ldg(job.a.values + position);
        begins[j] = __ldg(row);
        lengths[j] = __ldg(row + 1) - begins[j];
      }
    }
    meanwhile();
    if (own < entries) {
#pragma unroll
      for (int j = 0; j < kEach; ++j) {
        if (own + j >= entries || !is_wanted(own + j)) lengths[j] = 0;
        sums[0] += lengths[j] > 0;
        sums[1] += lengths[j];
      }
    }
    Scan scans[2];
    block_scan(sums, scans);
    count = scans[0].total;
    products = scans[1].total;
    int entry = scans[0].before;
    unsigned start = scans[1].before;
#pragma unroll
    for (int j = 0; j < kEach; ++j) {
      if (lengths[j] == 0) continue;
      starts[entry] = start;
      shifts[entry] = begins[j] - start;
      if (kValues) scales[entry] = values[j];
      kept(own + j, entry++);
      start += lengths[j];
    }
  }
};

// One lane's part of a batch.
struct Batch {
  unsigned first;  // The number of its first product; the others follow a warp apart.
  unsigned end;    // Of the stage's products.
  int entries[kBatch];
  int positions[kBatch];  // In B.

  __device__ unsigned number(int j) const { return min(first + j * kWarp, end - 1); }
  __device__ bool repeats(int j) const { return first + j * kWarp >= end; }
};

// Of 32 products, `heads` has a bit for each that starts an entry. Counts those up to this lane.
__device__ inline int heads_so_far(unsigned heads) {
  return __popc(heads << (kWarp - 1 - lane_id()));
}

// Gives a warp its batches one by one. Cheap to start, so it suits tiles.
template <bool kValues>
class BatchCursor {
 public:
  __device__ BatchCursor(const StagedEntries<kValues>& stage, unsigned first)
      : stage_(stage), next_(first) {
    int stride = stage.count > kWarp * kWarp ? kWarp * kWarp : stage.count > kWarp ? kWarp : 1;
#pragma unroll 1
    for (; stride; stride >>= 5) {
      const int probe = min(entry_ + (lane_id() + 1) * stride, stage.count);
      entry_ += stride * __popc(__ballot_sync(kAllLanes, stage.starts[probe] < first));
    }
  }

  __device__ Batch advance() {
    Batch batch{next_ + lane_id(), stage_.products};
#pragma unroll
    for (int j = 0; j < kBatch; ++j, next_ += kWarp) {
      const unsigned distance = stage_.starts[entry_ + 1 + lane_id()] - next_;
      const unsigned heads = __reduce_or_sync(kAllLanes, __funnelshift_lc(0, 1, distance));
      batch.entries[j] = entry_ + heads_so_far(heads);
      batch.positions[j] = batch.number(j) + stage_.shifts[batch.entries[j]];
      entry_ += __popc(heads);
    }
    return batch;
  }

 private:
  const StagedEntries<kValues>& stage_;
  unsigned next_;
  int entry_ = -1;  // The last that starts before `next_`.
};

// Calls visit(batch) for this warp's batches. Each lane finds the entries of 32 products, and
// the warp then goes through the lanes' findings: half the instructions of a cursor.
template <bool kValues, typename Visit>
__device__ inline void walk(const StagedEntries<kValues>& stage, Visit visit, int part = 0,
                            int parts = 1) {
  const uint2 share = stage.warp_share(part, parts);
#pragma unroll 1
  for (unsigned next = share.x; next < share.y;) {
    const unsigned own_first = next + lane_id() * kWarp;
    const int own_entry = last_at_most(stage.starts, stage.count, own_first);
    unsigned own_heads = 0;
#pragma unroll 1
    for (int entry = own_entry + 1; stage.starts[entry] - own_first < kWarp; ++entry) {
      own_heads |= 1u << (stage.starts[entry] - own_first);
    }
#pragma unroll 1
    for (int lane = 0; lane < kWarp && next < share.y; lane += kBatch, next += kBatchProducts) {
      Batch batch{next + lane_id(), stage.products};
#pragma unroll
      for (int j = 0; j < kBatch; ++j) {
        batch.entries[j] = __shfl_sync(kAllLanes, own_entry, lane + j) +
                           heads_so_far(__shfl_sync(kAllLanes, own_heads, lane + j));
        batch.positions[j] = batch.number(j) + stage.shifts[batch.entries[j]];
      }
      visit(batch);
    }
  }
}

}  // namespace spgemm
