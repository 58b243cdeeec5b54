// SiLU(gate) · up, where the two are the halves of each row, or arrays of their own.
#pragma once

#include <type_traits>

#include "vectors.cuh"

namespace ops {

template <typename Word>
struct SiluArguments {
  const Word *gate, *up;
  Word* output;
  int64_t words;
};

template <typename Form, typename Word, int Each>
__global__ void silu_mul_kernel(const SiluArguments<Word> call) {
  // With one word each, there are as many words as threads, and 32 bits count them.
  using Index = std::conditional_t<Each == 1, uint32_t, uint64_t>;
  constexpr int kRow = Form::kWidth / kValuesIn<Word>;
  const Index first = Index{blockIdx.x} * blockDim.x * Each + threadIdx.x, words = call.words;
  if (first >= words) return;
  Word gates[Each] = {}, ups[Each] = {};
#pragma unroll
  for (int i = 0; i < Each; ++i) {
    const Index at = first + i * blockDim.x;
    const Index source = Form::kUp == kAbsent ? at + at / kRow * kRow : at;
    if (at >= words) continue;
    gates[i] = call.gate[source];
    ups[i] = call.up[source];
  }
#pragma unroll
  for (int i = 0; i < Each; ++i) {
    const auto gate = widen(gates[i]);
    auto result = widen(ups[i]);
#pragma unroll
    for (int j = 0; j < kValuesIn<Word>; ++j) result.at[j] *= silu(gate.at[j]);
    if (first + i * blockDim.x < words) call.output[first + i * blockDim.x] = narrow(result);
  }
}

template <typename Form, typename Word, int Each>
int launch_silu_mul(kw_context* ctx, int64_t count) {
  const Word* gate = input<Word>(ctx, Form::kX);
  const Word* up =
      Form::kUp == kAbsent ? gate + Form::kWidth / kValuesIn<Word> : input<Word>(ctx, Form::kUp);
  const SiluArguments<Word> call{gate, up, output<Word>(ctx, 0, count), count / kValuesIn<Word>};
  return launch(ctx, silu_mul_kernel<Form, Word, Each>, (call.words + Each - 1) / Each,
                kw_knob(ctx, "threads", 128), call);
}

template <typename Form>
int silu_mul(kw_context* ctx) {
  const int64_t count = ctx->inputs[Form::kX].count / (Form::kUp == kAbsent ? 2 : 1);
  if (is_tiny(ctx, count)) return launch_silu_mul<Form, Pair, 1>(ctx, count);
  const int each = thickness(ctx, count / kVector);
  return each == 1   ? launch_silu_mul<Form, uint4, 1>(ctx, count)
         : each == 2 ? launch_silu_mul<Form, uint4, 2>(ctx, count)
                     : launch_silu_mul<Form, uint4, 4>(ctx, count);
}

}  // namespace ops
