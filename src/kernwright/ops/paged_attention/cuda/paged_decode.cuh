// Attention of one query token for each sequence over a paged cache: grouped-query, or MLA.
//
// One kernel attends to the pieces of all sequences, and a second merges them. Only the device
// reads the lengths, so a CUDA graph stays valid when they change.
#pragma once

#include <climits>

#include "decode_block.cuh"
#include "decode_merge.cuh"

namespace paged {

// Asks for the tables at once, which a block would otherwise wait for one after another.
template <typename Form>
__device__ void prefetch_tables(const DecodeCall& call) {
  const int64_t thread = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int64_t entry = thread * (kPrefetchBytes / sizeof(int));
  if (entry < call.page_count) prefetch(call.pages + entry);
  if (Form::kLastLengths != kAbsent && entry < call.sequences) prefetch(call.last_lengths + entry);
}

template <typename Form>
__global__ void __launch_bounds__(DecodeBlock<Form>::kThreads, 2)
    attend_pieces(const DecodeCall call) {
  using Block = DecodeBlock<Form>;
  prefetch_tables<Form>(call);
  await_predecessor();
  const PiecePlan<Form> plan(call);
  const int piece = blockIdx.x / Block::kPerPiece;
  const int sequence = plan.template owner_of<Block::kThreads>(piece);
  const SequencePieces pieces = plan.pieces_of(sequence);
  const int turn = piece - pieces.first_piece;
  if (turn < 0 || turn >= pieces.count) return;

  const int share = ceil_div<int>(ceil_div<int>(pieces.keys, kTileKeys), pieces.count) * kTileKeys;
  const int begin = pieces.first_slot + turn * share;
  const Block block{call};
  block.attend(sequence, begin, min(begin + share, pieces.first_slot + pieces.keys));
  __syncthreads();
  Results to = call.output;
  if (pieces.count > 1) to = call.partial;
  block.combine_teams(to, pieces.count > 1 ? piece : sequence);
}

constexpr int64_t kMaxCount = INT_MAX / 2;  // Leaves room for reading ahead.
constexpr int kMergeThreadsPerProcessor = 512;

template <typename Form>
DecodeCall read_call(kw_context* ctx) {
  const kw_input& q = ctx->inputs[Form::kQ];
  DecodeCall call{};
  call.q = input<bf16>(ctx, Form::kQ), call.q_rope = input<bf16>(ctx, Form::kQRope);
  call.k = input<bf16>(ctx, Form::kK), call.k_rope = input<bf16>(ctx, Form::kKRope);
  call.v = input<bf16>(ctx, Form::kV);
  call.offsets = input<int>(ctx, Form::kKeyOffsets), call.pages = input<int>(ctx, Form::kPages);
  call.last_lengths = input<int>(ctx, Form::kLastLengths);
  call.output = {kw_output<bf16>(ctx, 0, q.count), kw_output<float>(ctx, 1, q.count / Form::kSize)};
  if (!Form::kBaseTwo) call.output.lse_unit = static_cast<float>(M_LN2);
  call.scale = static_cast<float>(ctx->inputs[Form::kScale].real * M_LOG2E);
  call.sequences = static_cast<int>(q.shape[0]);
  call.page_count = static_cast<int>(ctx->inputs[Form::kPages].count);
  return call;
}

template <typename Form>
cudaError_t launch_merge(kw_context* ctx, DecodeCall call) {
  const int64_t vectors = int64_t{call.sequences} * kSequenceVectors<Form>;
  const int64_t room = int64_t{ctx->processors} * kMergeThreadsPerProcessor;
  call.merge_ways = 1;
  while (call.merge_ways < kMaxMergeWays && call.merge_ways * kMergeLoads <= call.splits &&
         2 * call.merge_ways * vectors <= room)
    call.merge_ways *= 2;
  const int blocks = static_cast<int>(ceil_div(vectors * call.merge_ways, kMergeThreads));
  return launch_dependent(merge_pieces<Form>, blocks, kMergeThreads,
                          kMergeThreads * sizeof(WeightedVector), kw_stream(ctx), call);
}

// Each sequence may add a piece to the splits. All of them should just fill whole waves of blocks,
// since one multiprocessor can draw only a little more than its share of the bandwidth.
template <typename Form>
void choose_splits(kw_context* ctx, DecodeCall& call, int64_t slots) {
  const int64_t blocks = ctx->processors * kw_knob(ctx, "blocks_per_processor", 2);
  const int64_t wave = std::max<int64_t>(blocks / DecodeBlock<Form>::kPerPiece, 1);
  const int64_t sequences = call.sequences;
  const int64_t wanted = sequences * kw_knob(ctx, "splits_per_sequence", 2);
  const int64_t filling = ceil_div(wanted + sequences, wave) * wave - sequences;
  const int64_t merged_at_once = sequences * kMaxMergeWays * kMergeLoads;
  // Where the sequences alone fill a wave, short pieces only add to the merge.
  call.least_keys = static_cast<int>(kw_knob(ctx, "least_keys", 128)) * (sequences > wave ? 2 : 1);
  const int64_t splits = std::min({filling, merged_at_once, ceil_div(slots, call.least_keys)});
  call.splits = std::max(static_cast<int>(splits), 1);
}

template <typename Form>
int decode(kw_context* ctx) {
  using Block = DecodeBlock<Form>;
  const int64_t slots = ctx->inputs[Form::kPages].count * Form::kPageSize;
  const int64_t rows = ctx->inputs[Form::kK].count / (Form::kKeyHeads * Form::kSize);
  if (std::max({slots, rows, ctx->inputs[Form::kQ].count}) > kMaxCount)
    return kw_fail(ctx, "Paged decode takes under 2^30 keys, and as many elements of queries.");
  DecodeCall call = read_call<Form>(ctx);
  if (call.sequences == 0) return 0;

  choose_splits<Form>(ctx, call, slots);
  const bool splits = call.splits > 1;
  const int pieces = call.sequences + (splits ? call.splits : 0);
  if (splits) {
    const int64_t heads = int64_t{pieces} * Form::kHeads;
    call.partial = {kw_scratch<bf16>(ctx, heads * Form::kSize), kw_scratch<float>(ctx, heads)};
  } else {
    call.least_keys = static_cast<int>(slots) + 1;  // So that piece s is sequence s.
  }
  const cudaError_t error =
      launch_dependent(attend_pieces<Form>, pieces * Block::kPerPiece, Block::kThreads,
                       sizeof(typename Block::Shared), kw_stream(ctx), call);
  return check_cuda(ctx, error == cudaSuccess && splits ? launch_merge<Form>(ctx, call) : error);
}

}  // namespace paged
