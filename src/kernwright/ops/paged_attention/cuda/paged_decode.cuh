// Attention of one query token for each sequence over a paged cache: grouped-query, or MLA.
//
// A block takes one piece of a sequence for one key head. Each warp streams its own tiles through
// its own ring of asynchronous copies, so the main loop has no block-wide barrier.
#pragma once

#include <algorithm>
#include <climits>

#include "paged_merge.cuh"
#include "paged_warp.cuh"

#ifndef WARPS
#define WARPS 4
#endif
#ifndef STAGES
#define STAGES 2
#endif

namespace paged {

template <typename Form, int Warps, int Stages, int Hint, int BlockHeads>
struct DecodeBlock {
  using Slice = Slicing<Form>;
  static constexpr int kThreads = Warps * kWarp, kTeams = Warps / Slice::kTeamWarps / BlockHeads;
  static constexpr int kGroupBlocks = ceil_div<int>(Slice::kGroup, Slice::kHeads);
  static constexpr int kPerPiece = Form::kKeyHeads / BlockHeads * kGroupBlocks;
  static constexpr bool kHasValues = Form::kV != kAbsent, kHasRope = Slice::kRopeSize > 0;
  static constexpr int kValuesAt = kHasValues ? 1 : 0;
  static constexpr int kStepKeys = kTeams * kTileKeys;
  static_assert(Warps % Slice::kTeamWarps == 0 && Stages * kTileKeys <= 64);
  static constexpr int kStages = Stages;
  using Scores = float[Slice::kHeadTiles][4];
  using Softmax = OnlineSoftmax<Slice::kSize, Slice::kHeadTiles>;

  struct Ring {
    KeyTile<Slice::kSize> tiles[Stages][1 + kValuesAt];
    KeyTile<Slice::kRopeSize> rope[Stages];
  };
  struct Shared {
    union {
      Ring ring;
      WarpSums<Slice::kSize, Slice::kHeads> result;
    } warps[Warps];
    // Two buffers take turns, so that one barrier for each tile is enough.
    float4 scores[2][Slice::kTeamWarps == 1 ? 1 : Warps * Slice::kHeadTiles * kWarp];
  };

  const DecodeCall& call;
  Shared& shared = ptx::dynamic_shared<Shared>();
  const int warp = uniform_warp_id();
  const int team = warp / Slice::kTeamWarps, slice = warp % Slice::kTeamWarps;
  const int block_head = blockIdx.x % kPerPiece / kGroupBlocks * BlockHeads;
  const int key_head = block_head + team / kTeams;
  const int in_group = blockIdx.x % kGroupBlocks * Slice::kHeads;
  const int heads = min(Slice::kHeads, Slice::kGroup - in_group);

  // The page of this lane's key in the tile that starts at `slot`, or -1.
  __device__ int page_at(int slot, int end) const {
    const unsigned own = slot + lane_id() % kTileKeys;
    return own < end ? call.pages[own / Form::kPageSize] : -1;
  }

  // Returns a bit for each key that is there.
  __device__ unsigned start_copies(int stage, int slot, int page) const {
    const unsigned present = __ballot_sync(kAllLanes, page >= 0) % (1u << kTileKeys);
    const unsigned in_page = unsigned(slot + lane_id() % kTileKeys) % Form::kPageSize;
    const int row = page * Form::kPageSize + int(in_page);
    if (present) {
      Ring& ring = shared.warps[warp].ring;
      const int part = key_head * Slice::kTeamWarps + slice, stride = Form::kKeyHeads * Form::kSize;
      ring.tiles[stage][0].template start_copy<Hint>(call.k + part * Slice::kSize, stride, row);
      if constexpr (kHasValues)
        ring.tiles[stage][1].template start_copy<Hint>(call.v + part * Slice::kSize, stride, row);
      if constexpr (kHasRope) {
        ring.rope[stage].template start_copy<Hint == 3 ? 1 : Hint>(call.k_rope + part * Slice::kRopeSize,
                                    Form::kKeyHeads * Form::kRopeSize, row);
      }
    }
    ptx::commit_copies();
    return present;
  }

  __device__ void sum_over_team(Scores& scores, int buffer) const {
    const auto place = [&](int member, int tile) -> float4& {
      const int owner = team * Slice::kTeamWarps + member;
      return shared.scores[buffer][(owner * Slice::kHeadTiles + tile) * kWarp + lane_id()];
    };
#pragma unroll
    for (int tile = 0; tile < Slice::kHeadTiles; ++tile)
      place(slice, tile) = {scores[tile][0], scores[tile][1], scores[tile][2], scores[tile][3]};
    ptx::barrier_wait(Warps == Slice::kTeamWarps ? 1 : 1 + team, Slice::kTeamWarps * kWarp);
#pragma unroll
    for (int tile = 0; tile < Slice::kHeadTiles; ++tile) {
      float(&sum)[4] = scores[tile];
      sum[0] = sum[1] = sum[2] = sum[3] = 0.0f;
#pragma unroll
      for (int member = 0; member < Slice::kTeamWarps; ++member) {
        const float4 part = place(member, tile);
        sum[0] += part.x, sum[1] += part.y, sum[2] += part.z, sum[3] += part.w;
      }
    }
  }

  // Leaves this warp's share of the slots from `begin` to `end` in shared memory.
  __device__ void attend(int sequence, int begin, int end) const {
    int slot = begin + team % kTeams * kTileKeys, pages[Stages + 1];
#pragma unroll
    for (int i = 0; i <= Stages; ++i) pages[i] = page_at(slot + i * kStepKeys, end);
    const int64_t head = int64_t{sequence} * Form::kHeads + key_head * Slice::kGroup + in_group;
    const QueryFragments<Slice::kSize, Slice::kHeadTiles> q(
        call.q + head * Form::kSize + slice * Slice::kSize, Form::kSize, heads);
    const QueryFragments<Slice::kRopeSize, Slice::kHeadTiles> q_rope(
        call.q_rope + head * Form::kRopeSize + slice * Slice::kRopeSize, Form::kRopeSize, heads);
    uint64_t present = 0;  // 16 bits for each tile under way, the oldest lowest.
#pragma unroll
    for (int i = 0; i < Stages; ++i)
      present |= uint64_t{start_copies(i, slot + i * kStepKeys, pages[i])} << i * kTileKeys;

    Softmax softmax;
    const Ring& ring = shared.warps[warp].ring;
    int page = pages[Stages], buffer = 0;
    for (int stage = 0; slot < end; slot += kStepKeys, stage = (stage + 1) % Stages) {
      const int next_page = page_at(slot + (Stages + 1) * kStepKeys, end);
      ptx::await_copy_groups<Stages - 1>();
      __syncwarp();
      if (const unsigned keys = present % (1u << kTileKeys)) {
        Scores scores = {};
        q.add_scores(scores, ring.tiles[stage][0]);
        q_rope.add_scores(scores, ring.rope[stage]);
        if constexpr (Slice::kTeamWarps > 1) sum_over_team(scores, buffer ^= 1);
        softmax.add(scores, call.scale, keys, ring.tiles[stage][kValuesAt]);
      }
      __syncwarp();
      const uint64_t started = start_copies(stage, slot + Stages * kStepKeys, page);
      present = present >> kTileKeys | started << (Stages - 1) * kTileKeys;
      page = next_page;
    }
    softmax.store(shared.warps[warp].result);
  }

  __device__ void combine_teams(const Results& to, int place) const {
    constexpr int kHeadVectors = Form::kSize / kVector;
    for (int b = 0; b < BlockHeads; ++b)
    for (int i = threadIdx.x; i < heads * kHeadVectors; i += kThreads) {
      const int head = i / kHeadVectors, column = i % kHeadVectors * kVector;
      const auto result_of = [&](int other) -> const auto& {
        return shared.warps[(b * kTeams + other) * Slice::kTeamWarps + column / Slice::kSize].result;
      };
      WeightedVector total;
#pragma unroll
      for (int other = 0; other < kTeams; ++other)
        total.top = fmaxf(total.top, result_of(other).row_max[head]);
#pragma unroll
      for (int other = 0; other < kTeams; ++other) {
        const auto& result = result_of(other);
        const float weight = weight_below(result.row_max[head], total.top);
        total.weight += weight * result.row_sum[head];
#pragma unroll
        for (int j = 0; j < kVector; ++j)
          total.sums[j] += weight * result.sums[head][column % Slice::kSize + j];
      }
      const int first_head = (block_head + b) * Slice::kGroup + in_group;
      total.store(to, int64_t{place} * Form::kHeads + first_head + head, Form::kSize, column);
    }
  }
};

// Asks for the tables at once, which a block would otherwise wait for one after another.
template <typename Form>
__device__ void prefetch_tables(const DecodeCall& call) {
  const int64_t thread = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int64_t entry = thread * (kPrefetchBytes / sizeof(int));
  if (entry < call.page_count) prefetch(call.pages + entry);
  if (Form::kLastLengths != kAbsent && entry < call.sequences) prefetch(call.last_lengths + entry);
}

template <typename Form, typename Block>
__global__ void __launch_bounds__(Block::kThreads, Block::kThreads <= 128 ? (Block::kStages==4?2:3) : 1) attend_pieces(const DecodeCall call) {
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
constexpr int kMergeThreadsPerProcessor = 1024;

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
  const int64_t room = int64_t{ctx->processors} * kw_knob(ctx, "merge_threads", kMergeThreadsPerProcessor);
  call.merge_lanes = 1;
  while (call.merge_lanes < kWarp && call.merge_lanes * kMergeLoads <= call.splits &&
         2 * call.merge_lanes * vectors <= room)
    call.merge_lanes *= 2;
  const int blocks = static_cast<int>(ceil_div(vectors * call.merge_lanes, kMergeThreads));
  return launch_dependent(merge_pieces<Form>, blocks, kMergeThreads, 0, kw_stream(ctx), call);
}

template <typename Form, int Warps = WARPS, int Stages = STAGES, int Hint = 0, int BlockHeads = 1>
int decode(kw_context* ctx) {
  using Block = DecodeBlock<Form, Warps, Stages, Hint, BlockHeads>;
  const int64_t slots = ctx->inputs[Form::kPages].count * Form::kPageSize;
  const int64_t rows = ctx->inputs[Form::kK].count / (Form::kKeyHeads * Form::kSize);
  if (std::max({slots, rows, ctx->inputs[Form::kQ].count}) > kMaxCount)
    return kw_fail(ctx, "Paged decode takes at most 2^30 keys, and as many elements of queries.");
  DecodeCall call = read_call<Form>(ctx);
  if (call.sequences == 0) return 0;

  const int64_t blocks = ctx->processors * kw_knob(ctx, "blocks_per_processor", 3);
  call.least_keys = static_cast<int>(kw_knob(ctx, "least_keys", 128));
  call.splits = static_cast<int>(
      std::max<int64_t>(std::min(blocks / Block::kPerPiece, ceil_div(slots, call.least_keys)), 1));
  const int pieces = call.sequences + (call.splits > 1 ? call.splits : 0);
  if (call.splits > 1) {
    const int64_t heads = int64_t{pieces} * Form::kHeads;
    call.partial = {kw_scratch<bf16>(ctx, heads * Form::kSize), kw_scratch<float>(ctx, heads)};
  } else {
    call.least_keys = static_cast<int>(slots) + 1;  // So that piece s is sequence s.
  }
  const cudaError_t error =
      launch_dependent(attend_pieces<Form, Block>, pieces * Block::kPerPiece, Block::kThreads,
                       sizeof(typename Block::Shared), kw_stream(ctx), call);
  return check_cuda(ctx, error == cudaSuccess && call.splits > 1 ? launch_merge<Form>(ctx, call)
                                                                 : error);
}

}  // namespace paged
