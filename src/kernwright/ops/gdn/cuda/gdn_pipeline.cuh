// The warps of a prefill's block. Producers take turns to load a chunk and compute all that doesn't
// depend on the state, and consumers hold the state and run only the recurrence. The knob PREPARERS
// is the most chunks that are prepared ahead.
#pragma once

#include <type_traits>

#include "dependent_launch.cuh"
#include "gdn_loaders.cuh"
#include "wgmma.cuh"

namespace gdn {

// How consumers hand a stage back to its producer. `threads` counts them and that producer.
template <int Stages, bool Mbarriers = kHasTma>
struct Releases {
  __device__ void set_up(int) {}
  __device__ void arrive(int stage, int threads) { ptx::barrier_arrive(Stages + stage, threads); }
  __device__ void await(unsigned item, int threads) {
    ptx::barrier_wait(Stages + item % Stages, threads);
  }
};

// After a named barrier, racecheck now and then reports the producer's first writes as races.
template <int Stages>
struct Releases<Stages, true> {
  tma::Barrier barriers[Stages];

  __device__ void set_up(int threads) {
#pragma unroll
    for (int stage = 0; stage < Stages && threadIdx.x == 0; ++stage) {
      barriers[stage].init(threads - kWarp);
    }
  }
  __device__ void arrive(int stage, int) { barriers[stage].arrive(); }
  __device__ void await(unsigned item, int) {
    barriers[item % Stages].wait(item / Stages % 2);
    __syncwarp();
  }
};

// Thick slices have a whole warpgroup of consumers, which can use wgmma, and then need more
// producers to keep up. With fewer warps, each may have more registers.
template <bool Thick>
struct Roles {
  using Mma = std::conditional_t<Thick, wgmma::WarpgroupMma, tiles::WarpMma>;
  static constexpr bool kSplits = Thick;
  static constexpr int kStages = Thick || PREPARERS < 4 ? PREPARERS : 4;
  using Loader = std::conditional_t<Thick && kHasTma, TmaLoader<kStages>, AsyncLoader<Mma>>;
  static constexpr int kWarps = Thick ? kBands + 4 : kSliceBands + 4;

  // A summary has twice the consumers. Each stage must keep to one producer.
  template <bool Outputs>
  static constexpr int kProducers = Outputs || kStages <= 4 ? kStages : kStages / 2;
  static_assert(kStages >= 3);
};

template <typename Roles>
struct SharedStorage {
  Stage stages[Roles::kStages];
  TaskList tasks;
  typename Roles::Loader loader;
  Releases<Roles::kStages> releases;
};

template <typename Form, typename Roles>
struct PrefillPlan {
  typename Roles::Loader::Sources sources;
  Arguments<Form> call;
  Schedule schedule;
  Cut* cuts;

  __device__ Cut& cut(const StateSlice& slice, int segment) const {
    return cuts[(slice.first_cut + segment) * Form::kValueHeads + slice.head];
  }
};

// A ring of stages, each with two barriers that its producer shares with the consumers.
template <int Stages>
struct StageRing {
  Stage* stages;
  int threads;  // At a barrier.
  Releases<Stages>& releases;
  int at = 0;

  // Every item's release is claimed, if only by a producer that has no more to do.
  __device__ Stage& claim(unsigned item) const {
    if (item >= Stages) releases.await(item - Stages, threads);
    return stages[item % Stages];
  }
  __device__ void publish(unsigned item) const { ptx::barrier_arrive(item % Stages, threads); }

  __device__ int after(int ahead) const {
    return ahead && at + ahead >= Stages ? at + ahead - Stages : at + ahead;
  }
  __device__ Stage& acquire(int ahead = 0) const {
    ptx::barrier_wait(after(ahead), threads);
    return stages[after(ahead)];
  }
  __device__ void release() {
    releases.arrive(at, threads);
    at = at + 1 == Stages ? 0 : at + 1;
  }
};

template <typename Form>
__device__ inline void prefetch_state(const Arguments<Form>& call, const StateSlice& slice) {
  if (Form::kState == kAbsent || !Form::kKeyLast || slice.segment > 0) return;
  int64_t slot = slice.sequence;
  if constexpr (Arguments<Form>::kPooled) slot = call.indices[slot];
  const int64_t row = (slot * Form::kValueHeads + slice.head) * kDim + slice.first_row;
  if (slot >= 0)
    prefetch_bulk(call.state + row * kDim, kSliceBands * kBandRows * kDim * sizeof(float));
}

// The items that come before a slice's chunks: those of the inner segments before it.
__device__ inline int summary_parts(const StateSlice& slice) {
  return slice.job == Job::kOutputs ? max(slice.segment - 1, 0) * kSummaryParts : 0;
}

// Prepares this producer's items of a slice, whose own are numbered from `first`, and returns where
// they end.
template <bool Outputs, typename Form, typename Roles, typename Ring>
__device__ inline int produce_slice(const PrefillPlan<Form, Roles>& plan, const StateSlice& slice,
                                    const Ring& ring, typename Roles::Loader& loader, int first,
                                    int& item, unsigned lane) {
  constexpr int kProducers = Roles::template kProducers<Outputs>;
  const int first_chunk = first + uniform(Roles::kSplits && Outputs ? summary_parts(slice) : 0);
  const int end = first_chunk + uniform(slice.chunks());
  if (Outputs && first > 0 && item == first && lane == 0) prefetch_state(plan.call, slice);

  for (; item < end; item += kProducers) {
    const int skipped = (item - first_chunk) * kChunk, present = slice.length - skipped;
    const int token = slice.begin + max(0, skipped + min(int(lane), present - 1));
    const StoredGates<Form> stored(plan.call, token * Form::kValueHeads + slice.head);
    keep_order();
    Stage& stage = ring.claim(item);
    if (Outputs && Roles::kSplits && item < first_chunk) {
      await_predecessor_only();
      const int part = item - first;
      const SegmentSummary& summary = plan.cut(slice, 1 + part / kSummaryParts).summary;
      loader.start_part({summary, part % kSummaryParts, slice.first_row > 0}, item, stage, lane);
      loader.await_part(item);
    } else {
      loader.template start_chunk<Outputs>(plan, slice, item - first_chunk, item, stage, lane);
      keep_order();
      // Tokens past the slice's end change nothing.
      const Gates gates = int(lane) < present ? stored.activate() : Gates{0.0f, 0.0f};
      prepare_chunk<Form::kNormalize, Outputs>(stage, gates, plan.call.scale, lane, [&] {
        loader.await_chunk(item, end, present, stage, lane);
      });
    }
    ring.publish(item);
  }
  return end;
}

template <bool Outputs, typename Form, typename Roles, typename Ring>
__device__ inline void produce(const PrefillPlan<Form, Roles>& plan, SliceQueue<Form>& queue,
                               const Ring& ring, SharedStorage<Roles>& shared, int item,
                               unsigned lane) {
  constexpr int kProducers = Roles::template kProducers<Outputs>;
  if (item >= kProducers) return;
  int end = 0;
  do {
    end = produce_slice<Outputs>(plan, queue.slice, ring, shared.loader, end, item, lane);
  } while (Outputs && Roles::kSplits && queue.advance(plan.schedule, shared.tasks));
  for (; item < end + Roles::kStages; item += kProducers) ring.claim(item);
}

template <typename Form, typename Roles, typename Ring>
__device__ inline void summarize(const PrefillPlan<Form, Roles>& plan, const StateSlice& slice,
                                 Ring& ring, int consumer, unsigned lane) {
  const typename Roles::Mma mma{lane};
  Band<true> band;
  if (slice.job == Job::kTransition) replace_diagonal(band.blocks, 1.0f, consumer, lane);
  int left = uniform(slice.chunks());
  do {
    Stage& stage = ring.acquire();
    band.advance(mma, stage, consumer * kBandRows);
    ring.release();
  } while (--left > 0);
  SegmentSummary& summary = plan.cut(slice, slice.segment).summary;
  if (slice.job == Job::kTransition) {
    // Other consumers may still be reading the last stage, but no earlier one.
    Stage& spare = ring.stages[ring.after(consumer / kSliceBands)];
    store_transition(band.blocks, summary, consumer, spare.tokens, lane);
  } else {
    store_injection(band.blocks, summary, consumer, lane);
  }
}

template <typename Form, typename Roles, typename Ring>
__device__ inline void consume(const PrefillPlan<Form, Roles>& plan, const StateSlice& slice,
                               Ring& ring, int consumer, unsigned lane) {
  constexpr int kStride = Form::kValueHeads * kDim;
  const Arguments<Form>& call = plan.call;
  const typename Roles::Mma mma{lane};
  const int first_row = slice.first_row + consumer * kBandRows;
  int64_t slot = slice.sequence;
  if constexpr (Arguments<Form>::kPooled) slot = call.indices[slice.sequence];

  // An empty sequence leaves its slot in a pool alone, and otherwise has a state of zeros.
  Band<Form::kKeyLast> band;
  const int64_t origin =
      (slot * Form::kValueHeads + slice.head) * kDim * kDim + band.origin(first_row, lane);
  const bool live = slot >= 0 && slice.length > 0;
  if (Roles::kSplits && uniform(slice.segment > 0)) {
    await_predecessor_only();
    load_state(band.blocks, plan.cut(slice, 0), first_row / kBandRows, lane);
    for (int left = uniform(slice.segment - 1); left > 0; --left) {
      apply_summary(mma, band.blocks, consumer, ring);
    }
  } else if (Form::kState != kAbsent && live) {
    band.load(call.state + origin);
  }

  const int token = lane / 4;
  bf16* output = call.output + int64_t{slice.begin + token} * kStride + slice.head * kDim;
  OutputCursor<kStride> cursor{output + first_row + lane % 4 * 2, slice.length - token};
  for (int left = uniform(slice.chunks()); left > 0; --left) {
    Stage& stage = ring.acquire();
    band.advance(mma, stage, consumer * kBandRows, cursor);
    ring.release();
  }
  if (Roles::kSplits && slice.segment < slice.cuts) {
    if (slice.segment > 0) return;
    store_state(band.blocks, plan.cut(slice, 0), first_row / kBandRows, lane);
  } else if (call.new_state && (live || !Arguments<Form>::kPooled)) {
    band.store(call.new_state + origin);
  }
}

}  // namespace gdn
