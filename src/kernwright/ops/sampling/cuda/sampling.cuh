// Top-k, then top-p, then a draw, with no sort. One launch reads the probabilities on the whole GPU
// and keeps each segment's maximum and sum. In a second, a block for each row reads only the
// segments that those leave in doubt.
#pragma once

#include <random>

#include "dependent_launch.cuh"
#include "shortlist.cuh"
#include "top_k.cuh"
#include "top_p.cuh"

namespace ops {

constexpr int kSummaryThreads = 128;
constexpr int kSummarySegments = kSummaryThreads / kWarp * kSegmentsInFlight;  // Of one block.
constexpr int64_t kMostTokens = 1 << 28;

// It counts on the device, so that each replay of a CUDA graph draws new numbers too.
static __device__ unsigned long long sampling_calls;

// A value for each row, or one for all.
template <typename T>
struct RowLimit {
  const T* values;
  T common;

  __device__ T operator[](int row) const { return values ? values[row] : common; }
};

template <typename Form>
struct SamplingArguments {
  const float* probs;
  RowShape shape;
  RowLimit<typename Form::TopK> top_k;
  RowLimit<float> top_p;
  SegmentSummary* summaries;
  uint64_t seed, *call_seed;
  typename Form::Token* samples;
};

template <typename Form, bool kAligned>
__global__ void __launch_bounds__(kSummaryThreads)
    summarize_segments(const SamplingArguments<Form> call) {
  await_predecessor();
  const unsigned row_blocks = ceil_div<unsigned>(call.shape.segments, kSummarySegments);
  const int64_t index = blockIdx.x / row_blocks;
  const TokenRow<kAligned> row{call.probs + index * call.shape.tokens, call.shape};
  const int first = blockIdx.x % row_blocks * kSummarySegments + warp_id() * kSegmentsInFlight;
  int segments[kSegmentsInFlight];
  SegmentSummary parts[kSegmentsInFlight] = {};
#pragma unroll
  for (int n = 0; n < kSegmentsInFlight; ++n) segments[n] = first + n;
  row.visit(segments, [&](int n, float value, TokenKey) {
    parts[n] = {fmaxf(parts[n].max, value), parts[n].sum + value};
  });
#pragma unroll
  for (int n = 0; n < kSegmentsInFlight; ++n) {
    const int largest = __reduce_max_sync(kAllLanes, bit_cast<int>(parts[n].max));
    const SegmentSummary whole{bit_cast<float>(largest), warp_sum(parts[n].sum)};
    if (lane_id() == n && first + n < call.shape.segments) {
      call.summaries[index * call.shape.segments + first + n] = whole;
    }
  }
  if (blockIdx.x == 0 && threadIdx.x == kSummaryThreads - 1) {
    *call.call_seed = RandomStream{call.seed + atomicAdd(&sampling_calls, 1ull)}.next();
  }
}

template <typename Row>
__device__ inline int sample_row(const Row& row, SegmentSummary own, int64_t k, float p,
                                 RandomStream& random) {
  TokenKey cut = kLeastPositiveKey, drawn[1];
  if (0 < k && k < row.shape.tokens) {
    const KeyRange range = top_k_range(own, k);
    if (2 * k <= row.shape.segments) {  // With more, the segments' maxima bound too little.
      const int token = draw_from_shortlist(range.low, k, p, row, own, random);
      if (token != kNoToken) return token;
    }
    cut = top_k_cut(range, row, own);
    own.sum = mass_from(cut, row, own);
  }
  if (p < 1) return row.token(draw_top_p(p, cut, row, own, random));
  draw_tokens(drawn, cut, row, own, random);
  return row.token(drawn[0]);
}

template <typename Form, bool kAligned>
__global__ void __launch_bounds__(kRowThreads) sample_rows(const SamplingArguments<Form> call) {
  await_predecessor();
  const int64_t index = gridDim.x - 1 - blockIdx.x;  // The last rows are still in L2.
  const TokenRow<kAligned> row{call.probs + index * call.shape.tokens, call.shape};
  const int segment = segment_of(lane_id());
  SegmentSummary own{};
  if (segment < call.shape.segments) own = call.summaries[index * call.shape.segments + segment];
  RandomStream random{RandomStream{*call.call_seed + index * kRowThreads + threadIdx.x}.next()};
  const float p = Form::kTopP == kAbsent ? 1 : call.top_p[index];
  const int64_t k = p <= 0 ? 1 : call.top_k[index];
  const int token = sample_row(row, own, k, p <= 0 ? 1 : p, random);
  if (threadIdx.x == 0) call.samples[index] = token;
}

template <typename Form, bool kAligned>
int launch_sampling(kw_context* ctx, int64_t rows, const SamplingArguments<Form>& call) {
  const int64_t blocks = rows * ceil_div(call.shape.segments, kSummarySegments);
  if (blocks > INT32_MAX) return kw_fail(ctx, "The input needs more than 2^31 blocks.");
  const cudaStream_t stream = kw_stream(ctx);
  const auto first = summarize_segments<Form, kAligned>, second = sample_rows<Form, kAligned>;
  cudaError_t error = launch_dependent(first, blocks, kSummaryThreads, 0, stream, call);
  if (error == cudaSuccess) error = launch_dependent(second, rows, kRowThreads, 0, stream, call);
  return check_cuda(ctx, error);
}

template <typename T>
RowLimit<T> row_limit(kw_context* ctx, int slot, T none) {
  if (slot == kAbsent) return {nullptr, none};
  const kw_input& given = ctx->inputs[slot];
  const T common = std::is_integral_v<T> ? T(given.integer) : T(given.real);
  return {static_cast<const T*>(given.data), common};
}

template <typename Form>
int sampling(kw_context* ctx) {
  static const uint64_t seed = uint64_t{std::random_device{}()} << 32 | std::random_device{}();
  const int64_t rows = ctx->inputs[Form::kProbs].shape[0];
  const int64_t tokens = ctx->inputs[Form::kProbs].shape[1];
  auto* samples = kw_output<typename Form::Token>(ctx, 0, rows);
  if (rows == 0) return 0;
  if (tokens < 1 || tokens > kMostTokens) return kw_fail(ctx, "A row needs 1 to 2^28 tokens.");
  const RowShape shape(tokens);
  auto* scratch = kw_scratch<SegmentSummary>(ctx, rows * shape.segments + 1);
  const SamplingArguments<Form> call{input<float>(ctx, Form::kProbs),
                                     shape,
                                     row_limit<typename Form::TopK>(ctx, Form::kTopK, 0),
                                     row_limit(ctx, Form::kTopP, 1.0f),
                                     scratch + 1,
                                     seed,
                                     reinterpret_cast<uint64_t*>(scratch),
                                     samples};
  return tokens % kLaneTokens ? launch_sampling<Form, false>(ctx, rows, call)
                              : launch_sampling<Form, true>(ctx, rows, call);
}

}  // namespace ops
