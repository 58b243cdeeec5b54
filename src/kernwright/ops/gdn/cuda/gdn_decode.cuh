// Gated delta net decode: one token for each sequence.
//
// Each value's part of the state is independent of the others, and stays in registers.
#pragma once

#include "gdn_call.cuh"

namespace gdn {

__device__ inline uint2 load_four(const bf16* source) {
  return *reinterpret_cast<const uint2*>(source);
}

__device__ inline float4 widen(uint2 x) {
  return {low_half(x.x), high_half(x.x), low_half(x.y), high_half(x.y)};
}

__device__ inline float4& four(float* first) { return *reinterpret_cast<float4*>(first); }

// Which matrix of the state belongs to a sequence and head. Negative for a batch's padding.
template <typename Form>
__device__ inline int64_t matrix_of(const Arguments<Form>& call, unsigned pair) {
  int64_t slot = pair / Form::kValueHeads;
  if constexpr (Arguments<Form>::kPooled) slot = call.indices[slot];
  return slot * Form::kValueHeads + pair % Form::kValueHeads;
}

// The rule, in terms of sums over the old state and the raw q and k. The output is
// α S q + (k · q) u, so its sums need not wait for the new state.
template <typename Form>
struct Step {
  float decay, beta, key_scale, query_scale;

  __device__ Step(Gates gates, float scale, float key_square, float query_square)
      : decay(ptx::exp2(gates.log2_decay)),
        beta(gates.beta),
        key_scale(Form::kNormalize ? rsqrtf(key_square + kNormEpsilon) : 1.0f),
        query_scale(Form::kNormalize ? scale * rsqrtf(query_square + kNormEpsilon) : scale) {}

  __device__ float update(float v, float recalled) const {
    return beta * key_scale * (v - decay * key_scale * recalled);
  }
  __device__ float output(float read, float k_dot_q, float update) const {
    return query_scale * (decay * read + k_dot_q * update);
  }
};

template <int Parts>
__device__ inline float dot(const float4 (&a)[Parts], const float4 (&b)[Parts]) {
  float sum = 0.0f;
#pragma unroll
  for (int i = 0; i < Parts; ++i) {
    sum += (a[i].x * b[i].x + a[i].y * b[i].y) + (a[i].z * b[i].z + a[i].w * b[i].w);
  }
  return sum;
}

template <int Rows>
struct alignas(Rows * sizeof(bf16)) RowValues {
  bf16 at[Rows];
};

// Takes rows of the state, which `Lanes` lanes share, through a token, and returns their outputs.
template <int Lanes, typename Form, int Rows, int Parts>
__device__ inline RowValues<Rows> step_rows(const Arguments<Form>& call, float4 (&s)[Rows][Parts],
                                            const uint2 (&stored_k)[Parts],
                                            const uint2 (&stored_q)[Parts], RowValues<Rows> v,
                                            const StoredGates<Form>& gates) {
  float4 k[Parts], q[Parts];
#pragma unroll
  for (int i = 0; i < Parts; ++i) {
    k[i] = widen(stored_k[i]);
    q[i] = widen(stored_q[i]);
  }
  const Step<Form> step(gates.activate(), call.scale,
                        Form::kNormalize ? warp_sum<Lanes>(dot(k, k)) : 1.0f,
                        Form::kNormalize ? warp_sum<Lanes>(dot(q, q)) : 1.0f);
  const float k_dot_q = warp_sum<Lanes>(dot(k, q));
  RowValues<Rows> output;
#pragma unroll
  for (int r = 0; r < Rows; ++r) {
    const float u = step.update(static_cast<float>(v.at[r]), warp_sum<Lanes>(dot(s[r], k)));
    output.at[r] = static_cast<bf16>(step.output(warp_sum<Lanes>(dot(s[r], q)), k_dot_q, u));
#pragma unroll
    for (int i = 0; i < Parts; ++i) {
      const float4 old = s[r][i];
      s[r][i] = {step.decay * old.x + u * k[i].x, step.decay * old.y + u * k[i].y,
                 step.decay * old.z + u * k[i].z, step.decay * old.w + u * k[i].w};
    }
  }
  return output;
}

// With the key axis last, a few lanes take a few rows of the state.
template <typename Form, int Lanes, int Rows, bool AtOnce>
__global__ void decode_kernel(const Arguments<Form> call) {
  constexpr int kParts = kDim / 4 / Lanes;
  const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
  const unsigned lane = thread % Lanes, row = thread / Lanes * Rows, pair = row / kDim;
  const int64_t matrix = matrix_of(call, pair), at = (matrix * kDim + row % kDim) * kDim + lane * 4;
  const int64_t key = int64_t{pair / (Form::kValueHeads / Form::kKeyHeads)} * kDim + lane * 4;

  float4 s[Rows][kParts];
  uint2 stored_k[kParts], stored_q[kParts];
#pragma unroll
  for (int i = 0; i < kParts; ++i) {
#pragma unroll
    for (int r = 0; r < Rows; ++r) {
      const float* from = call.state + at + r * kDim + i * Lanes * 4;
      s[r][i] = matrix < 0 ? float4{} : *reinterpret_cast<const float4*>(from);
    }
    stored_k[i] = load_four(call.k + key + i * Lanes * 4);
    stored_q[i] = load_four(call.q + key + i * Lanes * 4);
  }
  const auto v = *reinterpret_cast<const RowValues<Rows>*>(call.v + row);
  const StoredGates<Form> gates(call, pair);
  if constexpr (AtOnce) keep_order();

  const RowValues<Rows> output = step_rows<Lanes>(call, s, stored_k, stored_q, v, gates);
#pragma unroll
  for (int i = 0; i < Rows * kParts && matrix >= 0; ++i) {
    four(call.new_state + at + i * Lanes * 4) = s[i / kParts][i % kParts];
  }
  if (lane == 0) *reinterpret_cast<RowValues<Rows>*>(call.output + row) = output;
}

// With the key axis first, a block takes 32 columns of the state. A thread holds four of them for
// eight keys, and the sums over the keys go through shared memory.
constexpr int kColumnLanes = 8, kOwnKeys = 8;
constexpr int kColumnThreads = kColumnLanes * kDim / kOwnKeys;

struct alignas(16) ColumnSums {
  float recalled[4], read[4], key_square, query_square, k_dot_q;
};

__device__ inline ColumnSums sum_over_keys(ColumnSums own) {
  constexpr int kWarps = kColumnThreads / kWarp, kSums = 11;
  __shared__ ColumnSums of_warp[kWarps][kColumnLanes];
  float* sums = reinterpret_cast<float*>(&own);
#pragma unroll
  for (int i = 0; i < 2 * kSums; ++i) {
    sums[i % kSums] += __shfl_xor_sync(kAllLanes, sums[i % kSums], kColumnLanes << i / kSums);
  }
  if (threadIdx.x % kWarp < kColumnLanes) of_warp[threadIdx.x / kWarp][threadIdx.x % kWarp] = own;
  __syncthreads();
  own = {};
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    const ColumnSums part = of_warp[warp][threadIdx.x % kColumnLanes];
#pragma unroll
    for (int i = 0; i < kSums; ++i) sums[i] += reinterpret_cast<const float*>(&part)[i];
  }
  return own;
}

template <typename Form>
__global__ void key_first_decode_kernel(const Arguments<Form> call) {
  constexpr int kSlabs = kDim / 4 / kColumnLanes;
  const unsigned pair = blockIdx.x / kSlabs;
  const unsigned column = (blockIdx.x % kSlabs * kColumnLanes + threadIdx.x % kColumnLanes) * 4;
  const unsigned first_key = threadIdx.x / kColumnLanes * kOwnKeys;
  const int64_t matrix = matrix_of(call, pair), at = (matrix * kDim + first_key) * kDim + column;
  const int64_t key = int64_t{pair / (Form::kValueHeads / Form::kKeyHeads)} * kDim + first_key;

  alignas(16) float s[kOwnKeys][4], k[kOwnKeys], q[kOwnKeys], v[4];
#pragma unroll
  for (int i = 0; i < kOwnKeys; ++i) {
    four(s[i]) =
        matrix < 0 ? float4{} : *reinterpret_cast<const float4*>(call.state + at + i * kDim);
  }
  const uint4 stored_k = *reinterpret_cast<const uint4*>(call.k + key);
  const uint4 stored_q = *reinterpret_cast<const uint4*>(call.q + key);
  const uint2 stored_v = load_four(call.v + int64_t{pair} * kDim + column);
  const StoredGates<Form> stored_gates(call, pair);
  keep_order();

  four(k) = widen({stored_k.x, stored_k.y});
  four(k + 4) = widen({stored_k.z, stored_k.w});
  four(q) = widen({stored_q.x, stored_q.y});
  four(q + 4) = widen({stored_q.z, stored_q.w});
  four(v) = widen(stored_v);
  const Gates gates = stored_gates.activate();
  ColumnSums sums{};
#pragma unroll
  for (int i = 0; i < kOwnKeys; ++i) {
    sums.key_square += k[i] * k[i];
    sums.query_square += q[i] * q[i];
    sums.k_dot_q += k[i] * q[i];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      sums.recalled[j] += s[i][j] * k[i];
      sums.read[j] += s[i][j] * q[i];
    }
  }
  sums = sum_over_keys(sums);
  const Step<Form> step(gates, call.scale, sums.key_square, sums.query_square);
  float output[4];
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const float u = step.update(v[j], sums.recalled[j]);
    output[j] = step.output(sums.read[j], sums.k_dot_q, u);
#pragma unroll
    for (int i = 0; i < kOwnKeys; ++i) s[i][j] = step.decay * s[i][j] + u * k[i];
  }
#pragma unroll
  for (int i = 0; i < kOwnKeys; ++i) {
    if (matrix >= 0) four(call.new_state + at + i * kDim) = four(s[i]);
  }
  if (first_key == 0) {
    *reinterpret_cast<uint2*>(call.output + int64_t{pair} * kDim + column) = {
        ptx::pack(output[0], output[1]), ptx::pack(output[2], output[3])};
  }
}

template <typename Form>
int launch_decode(kw_context* ctx, void (*kernel)(Arguments<Form>), const Arguments<Form>& call,
                  int64_t blocks, int threads) {
  const int grid = static_cast<int>(blocks);
  return check_cuda(ctx, ptx::launch(kernel, grid, threads, 0, kw_stream(ctx), call));
}

// A small batch waits for memory once. In a larger one the gates are better loaded late, as the
// assembler would have them, and the largest share k, q and the gates among more rows.
template <typename Form, int Lanes>
int decode_rows(kw_context* ctx, const Arguments<Form>& call, int64_t rows) {
  constexpr int kFewRows = 40, kManyRows = 160;  // For each multiprocessor.
  const int threads = static_cast<int>(kw_knob(ctx, "threads", 128));
  const auto launch = [&](auto kernel, int each) {
    return launch_decode(ctx, kernel, call, rows * Lanes / each / threads, threads);
  };
  if (rows <= kFewRows * ctx->processors) return launch(decode_kernel<Form, Lanes, 2, true>, 2);
  if (rows <= kManyRows * ctx->processors) return launch(decode_kernel<Form, Lanes, 1, false>, 1);
  return launch(decode_kernel<Form, Lanes, 4, false>, 4);
}

template <typename Form>
int decode(kw_context* ctx) {
  const Arguments<Form> call = read_call<Form>(ctx);
  const int64_t rows = int64_t{call.tokens} * Form::kValueHeads * kDim;
  if (rows == 0) return 0;
  if (rows * kWarp > INT32_MAX) return kw_fail(ctx, "The batch needs more than 2^31 threads.");
  if constexpr (Form::kKeyLast) {
    const int64_t lanes = kw_knob(ctx, "lanes", 16);
    return lanes == 8    ? decode_rows<Form, 8>(ctx, call, rows)
           : lanes == 16 ? decode_rows<Form, 16>(ctx, call, rows)
                         : decode_rows<Form, 32>(ctx, call, rows);
  } else {
    return launch_decode(ctx, key_first_decode_kernel<Form>, call, rows / (4 * kColumnLanes),
                         kColumnThreads);
  }
}

}  // namespace gdn
