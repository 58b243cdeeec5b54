// Softmax attention, causal or not, with grouped heads and any numbers of queries and keys.
#pragma once

#include "attention_hopper.cuh"
#include "attention_portable.cuh"

namespace attention {

constexpr int64_t kMostRows = int64_t{1} << 29;  // Sums of positions then fit in 32 bits.

template <typename Form>
int run(kw_context* ctx) {
  using Tiling = pipeline::Tiling<Form::kSize, Form::kFloat16, CONSUMERS, KEYS>;
  const int64_t q_count = ctx->inputs[Form::kQ].count, k_count = ctx->inputs[Form::kK].count;
  if (std::max(q_count, k_count) / Form::kSize > kMostRows) {
    return kw_fail(ctx, "Attention takes at most 2^29 queries or keys over all heads.");
  }
  auto* output = kw_output<ptx::bf16>(ctx, 0, q_count);
  if (q_count == 0 || k_count == 0) {
    return check_cuda(ctx, cudaMemsetAsync(output, 0, q_count * sizeof *output, kw_stream(ctx)));
  }
  const AttentionCall call = read_call<Form>(ctx, output);
  return runs_on_hopper<Tiling>() ? launch_hopper<Tiling>(ctx, call, Form::kSize)
                                  : launch_portable<Form>(ctx, call);
}

}  // namespace attention
