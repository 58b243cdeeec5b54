// Prefill for sm_90a: a persistent kernel whose producer warps gather rows into the attention
// pipeline. They use cp.async, because a page may be a single row, too small for TMA to pay.
#pragma once

#include "attention_pipeline.cuh"
#include "memory_access.cuh"
#include "prefill_call.cuh"

namespace paged {

template <typename Form>
using PrefillTiling = pipeline::Tiling<GroupedRows<Form>, Form::kSize, false, 2, true>;

// Arrives once all copies that this thread has started are in.
__device__ inline void arrive_after_copies(tma::Barrier& barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier.address())
               : "memory");
}

// Two warps fill the ring, and each consumer has one for its queries.
template <typename Form, typename T>
struct GatheringProducer {
  static constexpr int kRingWarps = warpgroup::kWarps - T::kConsumers;
  static constexpr int kWarpKeys = T::kKeys / kRingWarps, kLaneKeys = kWarpKeys / kWarp;
  // In one access, a warp moves one panel of four rows.
  static constexpr int kRowLanes = warpgroup::kPanelVectors, kRowsAtOnce = kWarp / kRowLanes;
  using CacheRows = Pack<int, kLaneKeys>;

  const PrefillCall& call;
  pipeline::Storage<T>& storage;
  const int items;  // A tile for a key head.

  // Blocks take items back and forth, which evens out their falling lengths.
  __device__ int item_of(int turn) const {
    return turn * gridDim.x + (turn % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
  }

  __device__ PrefillTile tile_of(int item) const {
    return tile_at<Form>(call, item / Form::kKeyHeads);
  }

  // Lane i names row `first` + i of the panels. A negative one gives zeros.
  template <int kStride, typename Panels>
  __device__ static void gather(Panels& panels, int first, const bf16* source, int own_row) {
    source += lane_id() % kRowLanes * warpgroup::kVector;
#pragma unroll
    for (int i = 0; i < kWarp; i += kRowsAtOnce) {
      const int own = i % 8 + lane_id() / kRowLanes, eights = i / 8 * 8;
      const int row = __shfl_sync(kAllLanes, own_row, eights + own);
      const bf16* from = source + int64_t{row} * kStride;
      const int place =
          (first + eights) * warpgroup::kPanelRowBytes + warpgroup::swizzled(own, lane_id());
#pragma unroll
      for (int panel = 0; panel < T::kPanels; ++panel)
        ptx::copy_async(panels[panel] + place, from + panel * warpgroup::kPanelColumns, row >= 0);
    }
  }

  __device__ void feed_ring(int warp) const {
    pipeline::RingCursor<T::kSlots> cursor;
    const auto fill = [&](const bf16* cache, const CacheRows& rows) {
      storage.empty[cursor.slot].wait(cursor.parity ^ 1);
#pragma unroll
      for (int i = 0; i < kLaneKeys; ++i) {
        gather<Form::kKeyHeads * Form::kSize>(storage.ring[cursor.slot].panels,
                                              warp * kWarpKeys + i * kWarp, cache, rows.at[i]);
      }
      arrive_after_copies(storage.full[cursor.slot]);
      cursor.advance();
    };
    CacheRows earlier{};
    int earlier_column = -1;
    for (int turn = 0, item; (item = item_of(turn)) < items; ++turn) {
      const PrefillTile tile = tile_of(item);
      const int column = item % Form::kKeyHeads * Form::kSize;
#pragma unroll 1
      for (int step = 0; step < tile.steps(T::kKeys); ++step) {
        const int key = step * T::kKeys + warp * kWarpKeys + lane_id();
        CacheRows rows;
#pragma unroll
        for (int i = 0; i < kLaneKeys; ++i)
          rows.at[i] = cache_row<Form>(call, tile, key + i * kWarp);
        fill(call.k + column, rows);
        if (earlier_column >= 0) fill(call.v + earlier_column, earlier);
        earlier = rows, earlier_column = column;
      }
    }
    fill(call.v + earlier_column, earlier);
    ptx::await_copies();
  }

  __device__ void feed_queries(int consumer) const {
    const int first = consumer * warpgroup::kRows;
#pragma unroll 1
    for (int turn = 0, item = 0; item < items; ++turn) {
      auto& handover = storage.handovers[consumer][turn % 2];
      GroupedRows<Form> to{};
      int steps = 0;
      handover.empty.wait(turn / 2 % 2 ^ 1);
      if ((item = item_of(turn)) < items) {
        const PrefillTile tile = tile_of(item);
        to = GroupedRows<Form>::of(call, tile, item % Form::kKeyHeads, first);
        steps = tile.steps(T::kKeys);
#pragma unroll 1
        for (int i = 0; i < warpgroup::kRows; i += kWarp) {
          const int row = i + lane_id(), head = row < to.rows ? to.head(row) : -1;
          gather<Form::kSize>(storage.buffers[consumer][turn % 2].panels, i, call.q, head);
        }
      }
      arrive_after_copies(handover.full);
      if (lane_id() == 0) handover.queries = to, handover.steps = steps, handover.full.arrive();
    }
    ptx::await_copies();
  }
};

template <typename Form, typename T>
__global__ void PIPELINE_BOUNDS(T) prefill_hopper(const PrefillCall call) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  using Producer = GatheringProducer<Form, T>;
  auto& storage = ptx::dynamic_shared<pipeline::Storage<T>>();
  if (threadIdx.x == 0) storage.init(Producer::kRingWarps * kWarp, kWarp + 1);
  __syncthreads();
  await_predecessor();
  const int items = places_of(call) * Form::kKeyHeads;
  if (blockIdx.x >= items) return;
  if (!call.tiles && tile_at<Form>(call, blockIdx.x / Form::kKeyHeads).rows <= 0) return;
  pipeline::run_block(storage, call.scale, [&](int warp) {
    const Producer producer{call, storage, items};
    warp < T::kConsumers ? producer.feed_queries(warp) : producer.feed_ring(warp - T::kConsumers);
  });
#endif
}

template <typename Form>
bool runs_on_hopper() {
  return pipeline::is_built(prefill_hopper<Form, PrefillTiling<Form>>);
}

template <typename Form>
cudaError_t launch_hopper(kw_context* ctx, const PrefillCall& call) {
  using T = PrefillTiling<Form>;
  static_assert(T::kQueries == kPrefillRows && Form::kSize % warpgroup::kPanelColumns == 0);
  const int most_items = call.most_tiles * Form::kKeyHeads;
  const int blocks = call.tiles ? std::min(most_items, ctx->processors) : most_items;
  return launch_dependent(prefill_hopper<Form, T>, blocks, T::kThreads,
                          sizeof(pipeline::Storage<T>), kw_stream(ctx), call);
}

}  // namespace paged
