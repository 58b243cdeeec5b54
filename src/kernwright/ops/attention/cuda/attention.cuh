// Softmax attention, causal or not, with grouped heads and any numbers of queries and keys.
#pragma once

#include "attention_fallback.cuh"
#include "attention_hopper.cuh"

namespace attention {

constexpr int64_t kMostRows = int64_t{1} << 29;  // Sums of positions then fit in 32 bits.

// Tiles for three consumers are half as large again, and take 1.2 times as long.
inline bool prefers_three_consumers(kw_context* ctx, const AttentionCall& call) {
  const auto waves = [&](int consumers) {
    return ceil_div(call.tile_count(consumers * warpgroup::kRows), ctx->processors);
  };
  const int64_t forced = kw_knob(ctx, "consumers", 0);
  return forced ? forced == 3 : 6 * waves(3) < 5 * waves(2);
}

template <typename Form>
int run(kw_context* ctx) {
  using Two = pipeline::Tiling<HeadQueries, Form::kSize, Form::kFloat16, 2>;
  const int64_t q_count = ctx->inputs[Form::kQ].count, k_count = ctx->inputs[Form::kK].count;
  if (std::max(q_count, k_count) / Form::kSize > kMostRows) {
    return kw_fail(ctx, "Attention takes at most 2^29 queries or keys over all heads.");
  }
  auto* output = kw_output<ptx::bf16>(ctx, 0, q_count);
  if (q_count == 0 || k_count == 0) {
    return check_cuda(ctx, cudaMemsetAsync(output, 0, q_count * sizeof *output, kw_stream(ctx)));
  }
  const AttentionCall call = read_call<Form>(ctx, output);
  if (!pipeline::is_built(hopper<Two>)) return launch_portable<Form>(ctx, call);
  // A third consumer leaves each 160 registers, too few for wider heads.
  if constexpr (Two::kPanels == 1) {
    using Three = pipeline::Tiling<HeadQueries, Form::kSize, Form::kFloat16, 3>;
    if (prefers_three_consumers(ctx, call)) return launch_hopper<Three>(ctx, call);
  }
  return launch_hopper<Two>(ctx, call);
}

}  // namespace attention
