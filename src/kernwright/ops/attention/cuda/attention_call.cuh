// The arguments of an attention call, and the order in which its tiles of queries are taken.
//
// `Form` comes from the entry file. It gives each argument's slot (or kAbsent), and:
//   kSize        the elements in a head, a multiple of 8
//   kFixedScale  the scale of the scores, where it is no argument
//   kFloat16     the type of all tensors, or else bf16
//   kHeadsFirst  whether they are [batch, heads, tokens, size] or [batch, tokens, heads, size]
//   kCausal      query i sees the keys up to i; with kFromEnd, the last query sees the last key
#pragma once

#include <algorithm>

#include "launch.cuh"
#include "online_softmax.cuh"

namespace attention {

struct HeadTensor {
  ptx::bf16* data;
  int batch, heads, tokens;
  int64_t batch_stride, head_stride, token_stride;

  __device__ ptx::bf16* row(int sequence, int head, int token) const {
    return data + sequence * batch_stride + head * head_stride + token * token_stride;
  }
};

struct QueryTile {
  int sequence, head, first_query;
};

// Consecutive queries of one head.
struct HeadQueries {
  ptx::bf16* output;
  int64_t stride;
  int rows, keys, first_row_keys;

  __device__ int keys_seen_by(int row) const { return min(keys, first_row_keys + row); }
  __device__ ptx::bf16* output_row(int row) const { return output + row * stride; }
  __device__ float blind_result() const { return 0; }
  __device__ void store_lse(int, float) const {}
};

struct AttentionCall {
  HeadTensor q, k, v, output;
  softmax::Scale scale;
  int first_query_keys;  // Each later query sees one more, up to all.
  int section_heads;     // Of all sequences' heads, those whose tiles are taken side by side.

  __device__ int key_head(int head) const { return head / (q.heads / k.heads); }

  // The tile's queries from `first_row` on.
  __device__ HeadQueries queries(const QueryTile& tile, int first_row = 0) const {
    const int query = tile.first_query + first_row;
    return {output.row(tile.sequence, tile.head, query), output.token_stride, q.tokens - query,
            k.tokens, first_query_keys + query};
  }

  __host__ __device__ int tile_count(int tile_queries) const {
    return q.batch * q.heads * ceil_div<int>(q.tokens, tile_queries);
  }

  // Causal tiles differ in length. Sections take them rising and falling by turns, so that
  // neighbours are alike and the shortest come last.
  __device__ QueryTile tile(unsigned number, int tile_queries) const {
    const unsigned heads = q.batch * q.heads, ranks = ceil_div<int>(q.tokens, tile_queries);
    const unsigned section = number / (section_heads * ranks), first_head = section * section_heads;
    const unsigned place = number - first_head * ranks;
    const unsigned width = min(section_heads, int(heads - first_head));
    const unsigned rank = place / width, head = first_head + place % width;
    const bool rises = ((heads - 1) / section_heads - section) % 2;
    return {int(head / q.heads), int(head % q.heads),
            int(rises ? rank : ranks - 1 - rank) * tile_queries};
  }
};

template <typename Form>
HeadTensor read_tensor(const kw_input& input) {
  const int64_t* last = input.shape + input.rank - 1;
  const int64_t outer = last[-2], inner = last[-1];
  const int64_t outer_stride = inner * Form::kSize;
  HeadTensor tensor{static_cast<ptx::bf16*>(input.data), input.rank == 4 ? int(last[-3]) : 1};
  tensor.batch_stride = outer * outer_stride;
  tensor.heads = int(Form::kHeadsFirst ? outer : inner);
  tensor.tokens = int(Form::kHeadsFirst ? inner : outer);
  tensor.head_stride = Form::kHeadsFirst ? outer_stride : Form::kSize;
  tensor.token_stride = Form::kHeadsFirst ? Form::kSize : outer_stride;
  return tensor;
}

// No tensor may be empty.
template <typename Form>
AttentionCall read_call(kw_context* ctx, ptx::bf16* output) {
  constexpr int64_t kSectionBytes = 24 << 20;  // Keys and values that stay in L2.
  AttentionCall call{};
  call.q = call.output = read_tensor<Form>(ctx->inputs[Form::kQ]);
  call.k = read_tensor<Form>(ctx->inputs[Form::kK]);
  call.v = read_tensor<Form>(ctx->inputs[Form::kV]);
  call.output.data = output;
  double scale = Form::kFixedScale;
  if constexpr (Form::kScale != kAbsent) scale = ctx->inputs[Form::kScale].real;
  call.scale = softmax::Scale::of(scale);
  call.first_query_keys = call.k.tokens;
  call.section_heads = 1;
  if constexpr (Form::kCausal) {
    call.first_query_keys = 1 + (Form::kFromEnd ? call.k.tokens - call.q.tokens : 0);
    const int64_t key_heads = kSectionBytes / (2 * sizeof(ptx::bf16) * Form::kSize) / call.k.tokens;
    const int64_t most = std::max<int64_t>(key_heads, 1) * (call.q.heads / call.k.heads);
    const int heads = call.q.batch * call.q.heads;
    call.section_heads = int(ceil_div(heads, ceil_div(heads, most)));
  }
  return call;
}

}  // namespace attention
