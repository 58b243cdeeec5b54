// The arguments of a gated delta net call, whichever way a definition spells them.
//
// `Form` comes from the entry file. It gives each argument's slot (or kAbsent) and type:
//   kQ, kK, kV      [tokens, heads, 128] bf16, under any leading axes
//   kDecay, kBeta   [tokens, value heads]: raw gates if there is a kALog, else log α and β
//   kState          [sequences, value heads, 128, 128], or a pool that kIndices points into
//   kOffsets        where each sequence starts; without it the first axis counts sequences
#pragma once

#include "launch.cuh"
#include "memory_access.cuh"
#include "ptx.cuh"
#include "warp.cuh"

namespace gdn {

using ptx::bf16;

constexpr int kDim = 128;
constexpr float kLog2E = 1.4426950408889634f;
constexpr float kNormEpsilon = 1e-6f;

template <typename Form>
struct Arguments {
  static constexpr bool kRawGates = Form::kALog != kAbsent;
  static constexpr bool kPooled = Form::kIndices != kAbsent;
  static constexpr int kKeyStride = Form::kKeyHeads * kDim, kValueStride = Form::kValueHeads * kDim;

  const bf16 *q, *k, *v;
  const typename Form::Decay* decay;
  const typename Form::Beta* beta;
  const typename Form::ALog* a_log;
  const typename Form::DtBias* dt_bias;
  const typename Form::Offset* offsets;
  const typename Form::Index* indices;
  const float* state;
  float* new_state;
  bf16* output;
  float scale;
  int tokens, sequences;
};

template <typename Form>
Arguments<Form> read_call(kw_context* ctx) {
  const kw_input& v = ctx->inputs[Form::kV];
  Arguments<Form> call{};
  call.tokens = static_cast<int>(v.count / (Form::kValueHeads * kDim));
  call.sequences = static_cast<int>(v.shape[0]);
  if constexpr (Form::kOffsets != kAbsent) {
    call.sequences = static_cast<int>(ctx->inputs[Form::kOffsets].count) - 1;
  }
  if constexpr (Form::kScale != kAbsent) {
    call.scale = static_cast<float>(ctx->inputs[Form::kScale].real);
  }
  if (call.scale == 0.0f) call.scale = 1.0f / sqrtf(kDim);
  call.q = input<bf16>(ctx, Form::kQ);
  call.k = input<bf16>(ctx, Form::kK);
  call.v = input<bf16>(ctx, Form::kV);
  call.decay = input<typename Form::Decay>(ctx, Form::kDecay);
  call.beta = input<typename Form::Beta>(ctx, Form::kBeta);
  call.a_log = input<typename Form::ALog>(ctx, Form::kALog);
  call.dt_bias = input<typename Form::DtBias>(ctx, Form::kDtBias);
  call.offsets = input<typename Form::Offset>(ctx, Form::kOffsets);
  call.indices = input<typename Form::Index>(ctx, Form::kIndices);
  call.state = call.new_state = input<float>(ctx, Form::kState);
  call.output = kw_output<bf16>(ctx, 0, v.count);
  if constexpr (Form::kNewState != kAbsent) {
    const int64_t count = int64_t{call.sequences} * Form::kValueHeads * kDim * kDim;
    call.new_state = kw_output<float>(ctx, Form::kNewState, count);
  }
  return call;
}

// One token's gates.
struct Gates {
  float log2_decay, beta;
};

// A head's parameters for activating raw gates.
template <typename Form>
struct HeadGates {
  typename Form::ALog a_log{};
  typename Form::DtBias dt_bias{};

  __device__ HeadGates(const Arguments<Form>& call, int head) {
    if constexpr (Arguments<Form>::kRawGates) {
      a_log = call.a_log[head];
      dt_bias = call.dt_bias[head];
    }
  }

  __device__ Gates activate(float decay, float beta) const {
    if constexpr (!Arguments<Form>::kRawGates) return {decay * kLog2E, beta};
    const float x = decay + static_cast<float>(dt_bias);
    const float tail = ptx::exp2(-fabsf(x) * kLog2E);
    // 1 + tail would round a weak decay away, and over thousands of tokens that adds up.
    const float log1p = tail < 0.01f ? tail * (1.0f - 0.5f * tail) : __logf(1.0f + tail);
    const float rate = ptx::exp2(static_cast<float>(a_log) * kLog2E) * kLog2E;
    return {-rate * (fmaxf(x, 0.0f) + log1p), __fdividef(1.0f, 1.0f + ptx::exp2(-beta * kLog2E))};
  }
};

// A token's gates as they are stored: converting one would wait for its load.
template <typename Form>
struct StoredGates {
  HeadGates<Form> of_head;
  typename Form::Decay decay;
  typename Form::Beta beta;

  __device__ StoredGates(const Arguments<Form>& call, unsigned pair)
      : of_head(call, pair % Form::kValueHeads), decay(call.decay[pair]), beta(call.beta[pair]) {}

  __device__ Gates activate() const {
    return of_head.activate(static_cast<float>(decay), static_cast<float>(beta));
  }
};

__device__ inline float low_half(uint32_t pair) { return __uint_as_float(pair << 16); }
__device__ inline float high_half(uint32_t pair) { return __uint_as_float(pair & 0xffff0000u); }

}  // namespace gdn
