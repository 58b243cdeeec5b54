// Attention for sm_90a: a persistent kernel in which one thread feeds the pipeline by TMA.
#pragma once

#include "attention_call.cuh"
#include "attention_pipeline.cuh"
#include "dependent_launch.cuh"

namespace attention {

using warpgroup::kPanelColumns;

struct MappedCall {
  CUtensorMap q, k, v;
  AttentionCall call;
};

template <typename T>
class Producer {
 public:
  __device__ Producer(const MappedCall& maps, pipeline::Storage<T>& storage)
      : maps_(maps), call_(maps.call), storage_(storage) {}

  __device__ void run() {
    // The first consumer can start on its own queries and the first keys.
    Turn turn = find(0);
    assign(turn, 0, 1);
    int4 earlier{};
    while (turn.steps > 0) {
      const int head = call_.key_head(turn.tile.head);
      Turn next;
#pragma unroll 1
      for (int step = 0; step < turn.steps; ++step) {
        const int4 at{0, step * T::kKeys, head, turn.tile.sequence};
        fill(maps_.k, at);
        if (turn.number + step == 0) {
          assign(turn, 1, T::kConsumers);
        } else {
          fill(maps_.v, earlier);
        }
        earlier = at;
        if (step == min(turn.steps - 1, kRingSteps)) {
          assign(next = find(turn.number + 1), 0, T::kConsumers);
        }
      }
      turn = next;
    }
    fill(maps_.v, earlier);
  }

 private:
  // By this step of a tile, the consumers have surely stored the tile before.
  static constexpr int kRingSteps = T::kSlots / 2 + 2;

  struct Turn {
    int number, steps;
    QueryTile tile;
  };

  // Blocks take tiles back and forth, which evens out lengths that rise or fall.
  __device__ Turn find(int number) const {
    const int place = number * gridDim.x + (number % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    if (place >= call_.tile_count(T::kQueries)) return {number, 0};
    const QueryTile tile = call_.tile(place, T::kQueries);
    const HeadQueries queries = call_.queries(tile);
    const int keys = queries.keys_seen_by(min(T::kQueries, queries.rows) - 1);
    return {number, ceil_div<int>(max(keys, 1), T::kKeys), tile};
  }

  template <typename Panels>
  __device__ static void load(Panels& panels, const CUtensorMap& map, int4 at, tma::Barrier& full) {
    full.arrive_expecting(sizeof panels);
#pragma unroll
    for (int i = 0; i < T::kPanels; ++i, at.x += kPanelColumns) tma::load(panels[i], map, at, full);
  }

  __device__ void fill(const CUtensorMap& map, int4 at) {
    storage_.empty[cursor_.slot].wait(cursor_.parity ^ 1);
    load(storage_.ring[cursor_.slot].panels, map, at, storage_.full[cursor_.slot]);
    cursor_.advance();
  }

  __device__ void assign(const Turn& turn, int first_consumer, int end) {
    const QueryTile& tile = turn.tile;
#pragma unroll 1
    for (int consumer = first_consumer; consumer < end; ++consumer) {
      auto& handover = storage_.handovers[consumer][turn.number % 2];
      const int row = consumer * warpgroup::kRows;
      handover.empty.wait(turn.number / 2 % 2 ^ 1);
      handover.queries = call_.queries(tile, row);
      handover.steps = turn.steps;
      if (turn.steps == 0) {
        handover.full.arrive();
      } else {
        load(storage_.buffers[consumer][turn.number % 2].panels, maps_.q,
             {0, tile.first_query + row, tile.head, tile.sequence}, handover.full);
      }
    }
  }

  const MappedCall& maps_;
  const AttentionCall& call_;
  pipeline::Storage<T>& storage_;
  pipeline::RingCursor<T::kSlots> cursor_;
};

template <typename T>
__global__ void PIPELINE_BOUNDS(T) hopper(const __grid_constant__ MappedCall maps) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  auto& storage = ptx::dynamic_shared<pipeline::Storage<T>>();
  if (threadIdx.x == 0) storage.init();
  if (threadIdx.x == kWarp) {
    for (const CUtensorMap* map : {&maps.q, &maps.k, &maps.v}) tma::prefetch(*map);
  }
  __syncthreads();
  await_predecessor();
  pipeline::run_block(storage, maps.call.scale, [&](int) {
    if (threadIdx.x == 0) Producer<T>(maps, storage).run();
  });
#endif
}

inline bool describe(CUtensorMap& map, const HeadTensor& x, unsigned size, unsigned box_rows) {
  const auto bytes = [](int64_t elements) { return cuuint64_t(elements * sizeof(ptx::bf16)); };
  return tma::describe(map, x.data,
                       {size, cuuint64_t(x.tokens), cuuint64_t(x.heads), cuuint64_t(x.batch)},
                       {bytes(x.token_stride), bytes(x.head_stride), bytes(x.batch_stride)},
                       {kPanelColumns, box_rows, 1, 1});
}

// The tensor maps travel as arguments, so a CUDA graph keeps its own copies.
template <typename T>
int launch_hopper(kw_context* ctx, const AttentionCall& call) {
  MappedCall maps;
  maps.call = call;
  if (!describe(maps.q, call.q, T::kSize, warpgroup::kRows) ||
      !describe(maps.k, call.k, T::kSize, T::kKeys) ||
      !describe(maps.v, call.v, T::kSize, T::kKeys)) {
    return kw_fail(ctx, "The driver cannot describe these tensors to TMA.");
  }
  const int blocks = std::min(call.tile_count(T::kQueries), ctx->processors);
  return check_cuda(ctx, launch_dependent(hopper<T>, blocks, T::kThreads,
                                          sizeof(pipeline::Storage<T>), kw_stream(ctx), maps));
}

}  // namespace attention
