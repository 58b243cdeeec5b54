// A block's attention over one piece of a sequence, for up to 16 query heads that share a key head.
//
// Each warp streams its own keys through its own ring of asynchronous copies, so the main loop has
// no block-wide barrier. Where a head is too large for one warp's registers, a team of warps takes
// the same keys, each a slice of the head, and adds up its scores in shared memory.
#pragma once

#include <algorithm>

#include "decode_warp.cuh"

namespace paged {

constexpr int kMaxSlice = 128;
// More of either gained nothing on Hopper, and these fit the shared memory of every card.
constexpr int kWarps = 4, kStages = 2;

template <typename Form>
struct DecodeBlock {
  static constexpr int kSlice = std::min(Form::kSize, kMaxSlice), kTeamWarps = Form::kSize / kSlice;
  static constexpr int kRopeSlice = Form::kRopeSize / kTeamWarps;
  static constexpr int kThreads = kWarps * kWarp, kTeams = kWarps / kTeamWarps;
  // A stage holds two tiles: keys and values, or twice the keys where they are the values too.
  static constexpr int kValuesAt = Form::kV == kAbsent ? 0 : 1, kKeyTiles = 2 - kValuesAt;
  static constexpr int kTeamKeys = kKeyTiles * kTileKeys, kStepKeys = kTeams * kTeamKeys;
  static constexpr int kGroup = Form::kHeads / Form::kKeyHeads;
  static constexpr int kHeadTiles = kGroup > kMmaHeads ? 2 : 1, kHeads = kHeadTiles * kMmaHeads;
  static constexpr int kGroupBlocks = ceil_div<int>(kGroup, kHeads);
  static constexpr int kPerPiece = Form::kKeyHeads * kGroupBlocks;
  static_assert(kSlice % 64 == 0 && Form::kSize % kSlice == 0 && kRopeSlice % kMmaDepth == 0);
  static_assert(kWarps % kTeamWarps == 0 && kTeamKeys <= kWarp);
  using Softmax = OnlineSoftmax<kSlice, kHeadTiles, kKeyTiles>;

  struct Stage {
    KeyTile<kSlice> tiles[1 + kValuesAt][kKeyTiles];
    KeyTile<kRopeSlice> rope[kKeyTiles];
  };
  struct Shared {
    union {
      Stage ring[kStages];
      WarpSums<kSlice, kHeads> result;
    } warps[kWarps];
    // Two buffers take turns, so that one barrier for each step is enough.
    float4 scores[2][kTeamWarps == 1 ? 1 : kKeyTiles * kHeadTiles * kThreads];
  };

  const DecodeCall& call;
  Shared& shared = ptx::dynamic_shared<Shared>();
  const int warp = uniform_warp_id(), team = warp / kTeamWarps, slice = warp % kTeamWarps;
  const int key_head = blockIdx.x % kPerPiece / kGroupBlocks;
  const int in_group = blockIdx.x % kGroupBlocks * kHeads;
  const int first_head = key_head * kGroup + in_group, heads = min(kHeads, kGroup - in_group);

  // Leaves this warp's share of the slots from `begin` to `end` in shared memory.
  __device__ void attend(int sequence, int begin, int end) const {
    Stage(&ring)[kStages] = shared.warps[warp].ring;
    int slot = begin + team * kTeamKeys, pages[kStages + 1];
#pragma unroll
    for (int i = 0; i <= kStages; ++i) pages[i] = page_at(slot + i * kStepKeys, end);
    // The queries pass through the stage that is filled last.
    start_queries(ring[kStages - 1], sequence);
    unsigned present[kStages];  // For each step under way, the oldest first.
#pragma unroll
    for (int i = 0; i < kStages - 1; ++i)
      present[i] = start_keys(ring[i], slot + i * kStepKeys, pages[i]);
    await_oldest();
    const QueryFragments<kSlice, kHeadTiles> q(ring[kStages - 1].tiles[0][0]);
    const QueryFragments<kRopeSlice, kHeadTiles> q_rope(ring[kStages - 1].rope[0]);

    Softmax softmax;
    int page = pages[kStages - 1], next_page = pages[kStages], buffer = 0;
    for (int stage = kStages - 1; slot < end; slot += kStepKeys) {
      __syncwarp();
      present[kStages - 1] = start_keys(ring[stage], slot + (kStages - 1) * kStepKeys, page);
      page = next_page, next_page = page_at(slot + (kStages + 1) * kStepKeys, end);
      stage = stage == kStages - 1 ? 0 : stage + 1;
      await_oldest();
      if (present[0]) {
        typename Softmax::Scores scores = {};
#pragma unroll
        for (int i = 0; i < kKeyTiles; ++i) {
          q.add_scores(scores[i], ring[stage].tiles[0][i]);
          q_rope.add_scores(scores[i], ring[stage].rope[i]);
        }
        if constexpr (kTeamWarps > 1) sum_over_team(scores, shared.scores[buffer ^= 1]);
        softmax.add(scores, call.scale, present[0], ring[stage].tiles[kValuesAt]);
      }
#pragma unroll
      for (int i = 1; i < kStages; ++i) present[i - 1] = present[i];
    }
    __syncwarp();
    softmax.store(shared.warps[warp].result);
  }

  // After a barrier of the block. `place` is a sequence of the output, or a piece.
  __device__ void combine_teams(const Results& to, int place) const {
    constexpr int kHeadVectors = Form::kSize / kVector;
    for (int i = threadIdx.x; i < heads * kHeadVectors; i += kThreads) {
      const int head = i / kHeadVectors, column = i % kHeadVectors * kVector;
      const auto result_of = [&](int other) -> const auto& {
        return shared.warps[other * kTeamWarps + column / kSlice].result;
      };
      WeightedVector total;
#pragma unroll
      for (int other = 0; other < kTeams; ++other)
        total.top = fmaxf(total.top, result_of(other).row_max[head]);
#pragma unroll
      for (int other = 0; other < kTeams; ++other) {
        const auto& result = result_of(other);
        total.add(result.row_max[head], result.row_sum[head], result.sums[head] + column % kSlice);
      }
      total.store(to, int64_t{place} * Form::kHeads + first_head + head, Form::kSize, column);
    }
  }

  // The page of this lane's key in the step that starts at `slot`, or -1.
  __device__ int page_at(int slot, int end) const {
    const unsigned own = slot + lane_id();
    return lane_id() < kTeamKeys && own < end ? call.pages[own / Form::kPageSize] : -1;
  }

  __device__ void start_queries(Stage& stage, int sequence) const {
    const int row = sequence * Form::kHeads + first_head + min(lane_id(), heads - 1);
    stage.tiles[0][0].start_copy(call.q + slice * kSlice, Form::kSize, row, 0);
    stage.rope[0].start_copy(call.q_rope + slice * kRopeSlice, Form::kRopeSize, row, 0);
    ptx::commit_copies();
  }

  // Returns a bit for each key that is there.
  __device__ unsigned start_keys(Stage& stage, int slot, int page) const {
    constexpr int kStride = Form::kKeyHeads * Form::kSize;
    const unsigned present = __ballot_sync(kAllLanes, page >= 0);
    if (present) {
      // A key that is not there copies one that is, since an unused slot may hold NaN.
      const int own = page * Form::kPageSize + int(unsigned(slot + lane_id()) % Form::kPageSize);
      const int row = __shfl_sync(kAllLanes, own, page >= 0 ? lane_id() : __ffs(present) - 1);
      const int part = key_head * kTeamWarps + slice;
#pragma unroll
      for (int i = 0; i < kKeyTiles; ++i) {
        stage.tiles[0][i].start_copy(call.k + part * kSlice, kStride, row, i * kTileKeys);
        if constexpr (kValuesAt > 0)
          stage.tiles[1][i].start_copy(call.v + part * kSlice, kStride, row, i * kTileKeys);
        stage.rope[i].start_copy(call.k_rope + part * kRopeSlice, Form::kRopeSize, row,
                                 i * kTileKeys);
      }
    }
    ptx::commit_copies();
    return present;
  }

  __device__ static void await_oldest() {
    ptx::await_copy_groups<kStages - 1>();
    __syncwarp();
  }

  __device__ void sum_over_team(typename Softmax::Scores& scores, float4* buffer) const {
    constexpr int kBlocks = kKeyTiles * kHeadTiles;
#pragma unroll
    for (int i = 0; i < kBlocks; ++i) {
      const float* own = scores[i / kHeadTiles][i % kHeadTiles];
      buffer[i * kThreads + threadIdx.x] = {own[0], own[1], own[2], own[3]};
    }
    ptx::barrier_wait(kTeams == 1 ? 1 : 1 + team, kTeamWarps * kWarp);
#pragma unroll
    for (int i = 0; i < kBlocks; ++i) {
      const float4* parts = buffer + i * kThreads + team * kTeamWarps * kWarp + lane_id();
      float4 sum = parts[0];
#pragma unroll
      for (int member = 1; member < kTeamWarps; ++member) {
        const float4 part = parts[member * kWarp];
        sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
      }
      float* own = scores[i / kHeadTiles][i % kHeadTiles];
      own[0] = sum.x, own[1] = sum.y, own[2] = sum.z, own[3] = sum.w;
    }
  }
};

}  // namespace paged
