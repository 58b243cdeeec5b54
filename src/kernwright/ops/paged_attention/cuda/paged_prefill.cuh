// Attention of many sequences' queries over paged or ragged keys, with grouped heads.
//
// One kernel lists the tiles, unless they are few, and a second works through them. Only the device
// reads the lengths, so a CUDA graph stays valid when they change.
#pragma once

#include "prefill_hopper.cuh"
#include "prefill_portable.cuh"

namespace paged {

constexpr int64_t kMostRows = int64_t{1} << 29;  // Sums of positions then fit in 32 bits.

template <typename Form>
int prefill(kw_context* ctx) {
  const int64_t queries = ctx->inputs[Form::kQ].count / Form::kSize;
  const int64_t cached = ctx->inputs[Form::kK].count / (Form::kKeyHeads * Form::kSize);
  int64_t slots = cached;
  if constexpr (Form::kPages != kAbsent) slots = ctx->inputs[Form::kPages].count * Form::kPageSize;
  const int64_t runs = ctx->inputs[Form::kQueryOffsets].count * Form::kKeyHeads;
  if (std::max({queries, cached, slots * kGroup<Form>, runs}) > kMostRows)
    return kw_fail(ctx, "Paged prefill takes at most 2^29 queries or keys over all heads.");
  PrefillCall call = read_prefill<Form>(ctx);
  if (call.tokens == 0) return 0;
  const int64_t blocks = int64_t{call.most_tiles} * Form::kKeyHeads;
  if (blocks > ctx->processors * kw_knob(ctx, "unlisted_waves", 1)) {
    if (const int status = check_cuda(ctx, launch_listing<Form>(ctx, call))) return status;
  }
  return check_cuda(ctx, runs_on_hopper<Form>() ? launch_hopper<Form>(ctx, call)
                                                : launch_portable<Form>(ctx, call));
}

}  // namespace paged
