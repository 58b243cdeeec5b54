// Gated delta net over a few drafted tokens for each sequence (multi-token prediction).
//
// The pool is only read, and returned as a copy. The state after each token goes into kHistory,
// [slots, tokens, value heads, 128, 128], from which the caller takes the last accepted one.
#pragma once

#include "gdn_decode.cuh"

namespace gdn {

constexpr int kDraftLanes = 16, kDraftRows = 2;  // So many lanes hold so many rows of a state.
constexpr int kDraftParts = kDim / 4 / kDraftLanes;
constexpr int kDraftThreads = 128;
constexpr int kCopiedVectors = 4;  // By each thread that copies the pool.

template <typename Form>
struct DraftPlan {
  Arguments<Form> call;
  float* history;
  int slots, length, state_blocks;

  // A negative index counts from the pool's end, as it does in the reference.
  __device__ int64_t slot_of(int sequence) const {
    const int64_t index = call.indices[sequence];
    return index < 0 ? index + slots : index;
  }
};

// Several sequences may start from one slot, whose history is then the last one's.
template <typename Form>
__device__ inline bool owns_slot(const DraftPlan<Form>& plan, int sequence, int64_t slot) {
  bool taken = false;
  for (int later = sequence + 1 + lane_id(); later < plan.call.sequences; later += kWarp) {
    taken |= plan.slot_of(later) == slot;
  }
  return !__any_sync(kAllLanes, taken);
}

// A lane's share of a token, as it is stored. `pair` numbers the token and the value head.
template <typename Form>
struct DraftToken {
  StoredGates<Form> gates;
  RowValues<kDraftRows> v;
  uint2 k[kDraftParts], q[kDraftParts];

  __device__ DraftToken(const Arguments<Form>& call, unsigned pair, unsigned row, unsigned lane)
      : gates(call, pair),
        v(*reinterpret_cast<const RowValues<kDraftRows>*>(call.v + int64_t{pair} * kDim + row)) {
    const int64_t key = int64_t{pair / (Form::kValueHeads / Form::kKeyHeads)} * kDim + lane * 4;
#pragma unroll
    for (int i = 0; i < kDraftParts; ++i) {
      k[i] = load_four(call.k + key + i * kDraftLanes * 4);
      q[i] = load_four(call.q + key + i * kDraftLanes * 4);
    }
  }
};

template <typename Form>
__device__ inline void run_draft(const DraftPlan<Form>& plan, unsigned thread) {
  constexpr int kHeads = Form::kValueHeads, kMatrix = kDim * kDim;
  const Arguments<Form>& call = plan.call;
  const unsigned lane = thread % kDraftLanes, first = thread / kDraftLanes * kDraftRows;
  const unsigned row = first % kDim, head = first / kDim % kHeads, sequence = first / kDim / kHeads;
  const int own = head * kMatrix + row * kDim + lane * 4;
  const auto place = [](int i) { return i * kDraftLanes * 4; };  // Rows follow each other.

  unsigned pair = sequence * plan.length * kHeads + head;
  DraftToken<Form> next(call, pair, row, lane);
  const int64_t slot = plan.slot_of(sequence);
  float4 s[kDraftRows][kDraftParts];
#pragma unroll
  for (int i = 0; i < kDraftRows * kDraftParts; ++i) {
    const float* from = call.state + slot * kHeads * kMatrix + own + place(i);
    s[i / kDraftParts][i % kDraftParts] = *reinterpret_cast<const float4*>(from);
  }
  const bool records = owns_slot(plan, sequence, slot);
  float* history = plan.history + slot * plan.length * kHeads * kMatrix + own;
  for (int left = plan.length; left > 0; --left, pair += kHeads, history += kHeads * kMatrix) {
    const DraftToken<Form> token = next;
    if (left > 1) next = DraftToken<Form>(call, pair + kHeads, row, lane);
    const auto output = step_rows<kDraftLanes>(call, s, token.k, token.q, token.v, token.gates);
#pragma unroll
    for (int i = 0; i < kDraftRows * kDraftParts && records; ++i) {
      store_streaming(history + place(i), s[i / kDraftParts][i % kDraftParts]);
    }
    bf16* to = call.output + int64_t{pair} * kDim + row;
    if (lane == 0) *reinterpret_cast<RowValues<kDraftRows>*>(to) = output;
  }
}

template <typename Form>
__global__ void __launch_bounds__(kDraftThreads) mtp_kernel(const DraftPlan<Form> plan) {
  const int64_t copier = int64_t{blockIdx.x} - plan.state_blocks;
  if (copier < 0) return run_draft(plan, blockIdx.x * kDraftThreads + threadIdx.x);
  const int64_t first = (copier * kCopiedVectors * kDraftThreads + threadIdx.x) * 4;
  float4 vectors[kCopiedVectors];
#pragma unroll
  for (int i = 0; i < kCopiedVectors; ++i) {
    vectors[i] = load_streaming<float4>(plan.call.state + first + i * kDraftThreads * 4);
  }
#pragma unroll
  for (int i = 0; i < kCopiedVectors; ++i) {
    store_streaming(plan.call.new_state + first + i * kDraftThreads * 4, vectors[i]);
  }
}

template <typename Form>
int mtp(kw_context* ctx) {
  const kw_input& pool = ctx->inputs[Form::kState];
  DraftPlan<Form> plan{read_call<Form>(ctx), input<float>(ctx, Form::kHistory),
                       static_cast<int>(pool.shape[0]),
                       static_cast<int>(ctx->inputs[Form::kV].shape[1])};
  plan.call.new_state = kw_output<float>(ctx, 1, pool.count);
  const int64_t rows = plan.length ? int64_t{plan.call.sequences} * Form::kValueHeads * kDim : 0;
  if (rows * kWarp > INT32_MAX) return kw_fail(ctx, "The batch needs more than 2^31 threads.");
  plan.state_blocks = static_cast<int>(rows * kDraftLanes / kDraftRows / kDraftThreads);
  const int blocks = plan.state_blocks + pool.count / (4 * kCopiedVectors * kDraftThreads);
  if (blocks == 0) return 0;
  return check_cuda(ctx,
                    ptx::launch(mtp_kernel<Form>, blocks, kDraftThreads, 0, kw_stream(ctx), plan));
}

}  // namespace gdn
