// Attention for sm_90a: a persistent kernel whose producer warps feed the pipeline by TMA.
#pragma once

#include "attention_call.cuh"
#include "attention_pipeline.cuh"
#include "dependent_launch.cuh"

namespace attention {

using warpgroup::kPanelColumns;

struct MappedCall {
  CUtensorMap q, k, v, output;
  AttentionCall call;
};

// The work of one thread in each of the first warps.
template <typename T>
struct Producer {
  const MappedCall& maps;
  pipeline::Storage<T>& storage;

  // Blocks take tiles back and forth, which evens out lengths that rise or fall.
  __device__ bool find_tile(int turn, QueryTile& tile) const {
    const int number = turn * gridDim.x + (turn % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    if (number >= maps.call.tile_count(T::kQueries)) return false;
    tile = maps.call.tile(number, T::kQueries);
    return true;
  }

  __device__ int steps(const QueryTile& tile) const {
    const int end = min(tile.first_query + T::kQueries, maps.call.q.tokens);
    return maps.call.steps(end - 1, T::kKeys);
  }

  template <typename Panels>
  __device__ static void load(Panels& panels, const CUtensorMap& map, int4 at, tma::Barrier& full) {
    full.arrive_expecting(sizeof panels);
#pragma unroll
    for (int i = 0; i < T::kPanels; ++i, at.x += kPanelColumns) tma::load(panels[i], map, at, full);
  }

  __device__ void feed_ring() const {
    pipeline::RingCursor<T::kSlots> cursor;
    const auto fill = [&](const CUtensorMap& map, int4 at) {
      storage.empty[cursor.slot].wait(cursor.parity ^ 1);
      load(storage.ring[cursor.slot].panels, map, at, storage.full[cursor.slot]);
      cursor.advance();
    };
    QueryTile tile;
    int4 earlier{};
    for (int turn = 0; find_tile(turn, tile); ++turn) {
      const int count = steps(tile), head = maps.call.key_head(tile.head);
#pragma unroll 1
      for (int step = 0; step < count; ++step) {
        const int4 at{0, step * T::kKeys, head, tile.sequence};
        fill(maps.k, at);
        if (turn > 0 || step > 0) fill(maps.v, earlier);
        earlier = at;
      }
    }
    fill(maps.v, earlier);
  }

  __device__ void serve(int consumer) const {
    load_queries(consumer, 0);
    // Until the first queries are in, the next would only take their bandwidth.
    storage.handovers[consumer][0].queries_ready.wait(0);
    QueryTile tile;
#pragma unroll 1
    for (int turn = 0; find_tile(turn, tile); ++turn) {
      load_queries(consumer, turn + 1);
      storage.handovers[consumer][turn % 2].output_ready.wait(turn / 2 % 2);
      int4 at = corner(tile, consumer);
      for (int i = 0; i < T::kPanels; ++i, at.x += kPanelColumns) {
        tma::store(storage.buffers[consumer][turn % 2].panels[i], maps.output, at);
      }
      tma::await_stores();
    }
  }

  __device__ static int4 corner(const QueryTile& tile, int consumer) {
    return {0, tile.first_query + consumer * warpgroup::kRows, tile.head, tile.sequence};
  }

  __device__ void load_queries(int consumer, int turn) const {
    auto& handover = storage.handovers[consumer][turn % 2];
    if (QueryTile tile; find_tile(turn, tile)) {
      const int4 at = corner(tile, consumer);
      handover.extent = {steps(tile), maps.call.k.tokens, maps.call.keys_seen_by(at.y)};
      load(storage.buffers[consumer][turn % 2].panels, maps.q, at, handover.queries_ready);
    } else {
      handover.extent = {};
      handover.queries_ready.arrive();
    }
  }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <typename T>
__global__ void __launch_bounds__(T::kThreads, 1) hopper(const __grid_constant__ MappedCall maps) {
  auto& storage = ptx::dynamic_shared<pipeline::Storage<T>>();
  const int warp = uniform_warp_id();
  if (threadIdx.x == 0) storage.init();
  if (threadIdx.x == kWarp) {
    for (const CUtensorMap* map : {&maps.q, &maps.k, &maps.v, &maps.output}) tma::prefetch(*map);
  }
  __syncthreads();
  await_predecessor();
  if (warp < warpgroup::kWarps) {
    warpgroup::lower_registers<T::kProducerRegisters>();
    const Producer<T> producer{maps, storage};
    if (lane_id() == 0 && warp == 0) producer.feed_ring();
    if (lane_id() == 0 && warp > 0 && warp <= T::kConsumers) producer.serve(warp - 1);
  } else {
    warpgroup::raise_registers<T::kConsumerRegisters>();
    pipeline::Consumer<T>(storage, maps.call.scale, warp - warpgroup::kWarps).run();
  }
}
#else
// The host cannot see which architectures were built, so this bound tells it.
template <typename T>
__global__ void __launch_bounds__(1) hopper(const __grid_constant__ MappedCall) {}
#endif

template <typename T>
bool runs_on_hopper() {
  cudaFuncAttributes attributes{};
  cudaFuncGetAttributes(&attributes, hopper<T>);
  return attributes.maxThreadsPerBlock >= T::kThreads;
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
int launch_hopper(kw_context* ctx, const AttentionCall& call, int size) {
  MappedCall maps;
  maps.call = call;
  if (!describe(maps.q, call.q, size, warpgroup::kRows) ||
      !describe(maps.output, call.output, size, warpgroup::kRows) ||
      !describe(maps.k, call.k, size, T::kKeys) || !describe(maps.v, call.v, size, T::kKeys)) {
    return kw_fail(ctx, "The driver cannot describe these tensors to TMA.");
  }
  const int blocks = std::min(call.tile_count(T::kQueries), ctx->processors);
  return check_cuda(ctx, launch_dependent(hopper<T>, blocks, T::kThreads,
                                          sizeof(pipeline::Storage<T>), kw_stream(ctx), maps));
}

}  // namespace attention
