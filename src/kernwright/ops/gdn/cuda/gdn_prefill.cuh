// Gated delta net prefill: sequences of any lengths, with no host synchronisation.
//
// A block takes a slice of one head's state through a sequence, or through a segment of a long one.
#pragma once

#include "gdn_pipeline.cuh"

namespace gdn {

// A thread's registers. A thick block starts with 168 for each of its three warpgroups.
constexpr int kConsumerRegisters = 216, kProducerRegisters = 144;
constexpr int kSummaryConsumerRegisters = 184, kSummaryProducerRegisters = 136;

// Warps w and w + 4 share a scheduler, so the first chunks go to those far from consumer 0. Through
// many chunks, a thin slice's consumers gain more from having theirs to themselves.
template <typename Roles>
__device__ inline int producer_number(int warp, const StateSlice& slice) {
  constexpr int kSchedulers = 4, kManyChunks = 7, kIdle = Roles::kStages;
  if (Roles::kSplits || slice.chunks() < kManyChunks) return Roles::kWarps - 1 - warp;
  const int scheduler = warp % kSchedulers;
  if (scheduler < slice.bands) return kIdle;
  return (warp < kSchedulers ? kSchedulers - slice.bands : 0) + kSchedulers - 1 - scheduler;
}

template <typename Form, typename Roles>
__global__ void __launch_bounds__(Roles::kWarps* kWarp, 1)
    prefill_kernel(const __grid_constant__ PrefillPlan<Form, Roles> plan) {
  SharedStorage<Roles>& shared = ptx::dynamic_shared<SharedStorage<Roles>>();
  if (Roles::kSplits && plan.schedule.is_first) admit_successor();
  shared.loader.set_up(plan.sources);
  SliceQueue<Form> queue(plan.call, plan.schedule, shared.tasks);
  const StateSlice& slice = queue.slice;
  if (Roles::kSplits) prefetch_tokens(plan.call, slice);
  const int warp = uniform_warp_id(), lane = lane_id();
  StageRing<Roles::kStages> ring{shared.stages, uniform((slice.bands + 1) * kWarp),
                                 shared.releases};
  shared.releases.set_up(ring.threads);
  if (kHasTma) __syncthreads();  // For the mbarriers.
  const int producer = uniform(producer_number<Roles>(warp, slice));
  if (Roles::kSplits && uniform(slice.sequence < 0)) {
    // The host could only bound the number of tasks.
  } else if (!Roles::kSplits || uniform(slice.job == Job::kOutputs)) {
    if (warp >= (Roles::kSplits ? kSliceBands : slice.bands)) {
      Roles::Mma::template lower_registers<kProducerRegisters>();
      produce<true>(plan, queue, ring, shared, producer, lane);
    } else {
      Roles::Mma::template raise_registers<kConsumerRegisters>();
      do consume(plan, slice, ring, warp, lane);
      while (Roles::kSplits && queue.advance(plan.schedule, shared.tasks));
    }
  } else if (warp >= kBands) {
    Roles::Mma::template lower_registers<kSummaryProducerRegisters>();
    produce<false>(plan, queue, ring, shared, producer, lane);
  } else {
    Roles::Mma::template raise_registers<kSummaryConsumerRegisters>();
    summarize(plan, slice, ring, warp, lane);
  }
  // The call must not seem over while its first pass runs.
  if (Roles::kSplits && blockIdx.x == gridDim.x - 1) await_predecessor_only();
}

template <bool Thick, typename Form>
int launch(kw_context* ctx, const Arguments<Form>& call, const Schedule& schedule) {
  using Plan = PrefillPlan<Form, Roles<Thick>>;
  Plan plan{{}, call, schedule, nullptr};
  if (!plan.sources.describe(call)) return kw_fail(ctx, "The driver refused a tensor map.");
  const auto start = [&](auto launcher, int teams) {
    const int blocks = teams * Form::kValueHeads * kBands / schedule.bands;
    return check_cuda(
        ctx, launcher(prefill_kernel<Form, Roles<Thick>>, blocks, Roles<Thick>::kWarps * kWarp,
                      sizeof(SharedStorage<Roles<Thick>>), kw_stream(ctx), plan));
  };
  if (schedule.most_cuts == 0) return start(ptx::launch<Plan>, schedule.teams);
  plan.cuts = kw_scratch<Cut>(ctx, schedule.most_cuts * Form::kValueHeads);
  plan.schedule.is_first = true;
  if (const int status = start(ptx::launch<Plan>, schedule.first_pass)) return status;
  plan.schedule.is_first = false;
  return start(launch_dependent<Plan>, schedule.teams);
}

template <typename Form>
int prefill(kw_context* ctx) {
  const Arguments<Form> call = read_call<Form>(ctx);
  if (call.sequences <= 0) return 0;
  const Schedule schedule = make_schedule(ctx, call);
  // A tensor map cannot describe an empty tensor.
  const bool thick = schedule.bands == kSliceBands && call.tokens > 0;
  return thick ? launch<true>(ctx, call, schedule) : launch<false>(ctx, call, schedule);
}

}  // namespace gdn
